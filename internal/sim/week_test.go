package sim

import (
	"flag"
	"fmt"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/store"
)

var days = flag.Int("days", 3, "how much of its week TestWeekStaysFlat runs")

// visit has two nodes come back at new addresses, share, search, call and leave: one with a
// word, and one without.
func visit(t *testing.T, net *Net, resident *Node, home string) {
	var visitors []*Node
	name := func(i int) string { return fmt.Sprint(filepath.Base(home), "tool", i) }
	for i := range 2 {
		n := net.Add(node.Config{Network: OpenNetwork, Peers: resident.Addrs(), Dir: fmt.Sprint(home, "-", i)})
		share(t, n, name(i), "Passes through")
		visitors = append(visitors, n)
	}
	time.Sleep(5 * time.Second)
	for i, n := range visitors {
		must(resident.Call(t.Context(), node.Request{Tool: name(i), Anyone: true, ID: fmt.Sprint(name(i), time.Now().Unix())}))
		served(t, "a visitor", n, resident, nil)
		submitted := must(n.Submit(t.Context(), task.Request{Request: node.Request{Tool: "upper", Provider: resident.Key()}}))
		must(n.Tasks().Wait(t.Context(), nil, submitted.ID, task.Reader{}))
	}
	time.Sleep(10 * time.Second)
	Kill(visitors[0])
	net.remove(visitors[0])
	net.remove(visitors[1])
}

// warm has the store's write buffers grow to their full size, which would take it weeks.
func warm(t *testing.T, st *store.Store) {
	for i := range 200 {
		if err := st.UpdateLazily(func(tx *store.Tx) error {
			if tx.Put("/filler", make([]byte, 100<<10)); i == 199 {
				tx.Delete("/filler")
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWeekStaysFlat(t *testing.T) {
	if raceDetector {
		t.Skip("its million timers take too long")
	}
	Run(t, func(t *testing.T, net *Net) {
		const visits = 3 // a day
		net.Limited = true
		homes := t.TempDir()
		resident := net.addSubject(node.Config{Network: OpenNetwork, Dir: t.TempDir()})
		share(t, resident.Node, "upper", "")
		warm(t, resident.store)

		var second, last map[string]int
		for day := 1; day <= *days; day++ {
			traffic := resident.Bytes()
			for i := range visits {
				next := time.After(24 * time.Hour / visits)
				visit(t, net, resident.Node, filepath.Join(homes, fmt.Sprint("visit", i)))
				<-next
			}
			last = map[string]int{
				"heap": heap(), "goroutines": runtime.NumGoroutine(), "stored bytes": resident.stored(), "traffic": int(resident.Bytes() - traffic),
			}
			if t.Logf("day %d: %v", day, last); day == 2 {
				second = last
			}
		}
		for what, before := range second {
			// Redials come at random, and one may be under way.
			slack := map[string]int{"heap": 512 << 10, "goroutines": 20, "stored bytes": before / 10, "traffic": before / 4}
			if last[what] > before+slack[what] {
				t.Errorf("%s: %d on the second day, and %d on the last", what, before, last[what])
			}
		}
	})
}
