package nettest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/internal/api"
)

// A level is what a node uses at one moment.
type level struct {
	goroutines, files int // less the tables of its store, which grow with the ledger
	heap, resident    int // bytes; the heap is what the last collection left
}

func (l level) String() string {
	return fmt.Sprintf("%d goroutines, %d files, %.1f MiB of heap, %.1f MiB resident", l.goroutines, l.files, float64(l.heap)/(1<<20), float64(l.resident)/(1<<20))
}

func highest(levels []level) (top level) {
	for _, l := range levels {
		top = level{max(top.goroutines, l.goroutines), max(top.files, l.files), max(top.heap, l.heap), max(top.resident, l.resident)}
	}
	return top
}

func (s *soak) spared() []*trader {
	return slices.DeleteFunc(slices.Clone(s.traders), func(n *trader) bool { return !n.isSpared() })
}

func (s *soak) levels() (levels []level) {
	for _, n := range s.spared() {
		levels = append(levels, n.level())
	}
	return levels
}

func (n *trader) level() level {
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	defer cancel()
	status, err := do(n, api.Status, api.None{})
	var text []byte
	if err == nil {
		text, err = n.command(ctx, "curl", "-sSf", "--noproxy", "*", status.MetricsURL+"/metrics").CombinedOutput()
	}
	metric := func(name string) int {
		match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(text)
		if match == nil {
			n.soak.surprise("%s has no metric %s: %v: %.200s", n.name, name, err, text)
			return 0
		}
		value, _ := strconv.ParseFloat(string(match[1]), 64)
		return int(value)
	}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.pid.Load()))
	files = slices.DeleteFunc(files, func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.HasSuffix(target, ".sst") // which one that was deleted does not
	})
	return level{
		goroutines: metric("go_goroutines"), files: len(files),
		heap: metric("go_memstats_next_gc_bytes") / (100 + metric("go_gc_gogc_percent")) * 100, resident: n.stat(24) * os.Getpagesize(),
	}
}

// stat returns a field of the process's line in /proc, as proc(5) numbers them, or 0 if it is gone.
func (n *trader) stat(field int) (value int) {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.pid.Load()))
	if fields := strings.Fields(string(line)); len(fields) >= field {
		value, _ = strconv.Atoi(fields[field-1])
	}
	return value
}

// cpu returns the time that all the nodes and their tools have used.
func (s *soak) cpu() (total time.Duration) {
	for _, n := range s.traders {
		total += time.Duration(n.spent.Load()) + time.Duration(n.stat(14)+n.stat(15)+n.stat(16)+n.stat(17))*10*time.Millisecond
	}
	return total
}

// ceiling is the rule by which a node at rest is level with how it was before the work. Where it had one QUIC
// connection to a peer, which takes no file, it may have two by TCP, since both sides redial. Its heap may
// have grown by the store's fixed cache, 8 MiB, and a KiB for each ledger row and rating.
func (before level) ceiling(b *books) level {
	peers, cache := len(b.soak.traders)-1, 48<<20
	if b.isHub() {
		cache = 3 << 20
	}
	growth := cache + 8<<20 + (len(b.ledger)+len(b.ratings))<<10
	return level{before.goroutines + 10 + 6*peers, before.files + 4 + 2*peers, before.heap + growth, before.resident + 3*growth}
}

func (l level) isWithin(ceiling level) bool { return highest([]level{l, ceiling}) == ceiling }

// awaitLevel waits until each node that was never killed has come down to its ceiling.
func (e *evidence) awaitLevel(before []level) {
	for i, n := range e.spared() {
		var now level
		ceiling := before[i].ceiling(e.books[n.id])
		e.within(healing, n.name+" is level", func() []string {
			if now = n.level(); !now.isWithin(ceiling) {
				return []string{fmt.Sprintf("it has %v, and may have %v", now, ceiling)}
			}
			return nil
		})
		e.t.Logf("%s before: %v; after: %v", n.name, before[i], now)
		if i == 0 {
			n.leak(ceiling)
		}
	}
}

// leak shows that the readings are real: idle connections to the control socket take the node over its ceiling.
func (n *trader) leak(ceiling level) {
	for range ceiling.goroutines {
		conn, err := net.Dial("unix", n.dir+"/run/control.sock")
		if err != nil {
			n.t.Fatal(err)
		}
		defer conn.Close()
	}
	eventually(n.t, "a leak shows", func() bool {
		now := n.level()
		return now.goroutines > ceiling.goroutines && now.files > ceiling.files && now.heap > 1<<20 && now.resident > now.heap/2
	})
}
