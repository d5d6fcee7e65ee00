package nettest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// A trader is a node of a soak. Its process is the test's own child.
type trader struct {
	*node
	soak  *soak
	index int
	ip    string
	id    protocol.Key

	doomed  sync.Mutex // held by the fault that kills it, until it is back
	process *exec.Cmd
	pid     atomic.Int64
	ended   chan struct{}
	spent   atomic.Int64 // CPU time of its earlier processes
	kills   []time.Time  // under the soak's mu
}

// isSpared is true of the nodes that are never killed, since that would hide a leak.
func (n *trader) isSpared() bool { return n.index%4 == 1 }

// isHub is true of some of each kind. A hub's store keeps little in memory, so that a leak
// stands out, and a kill meets it while it merges its files.
func (n *trader) isHub() bool { return n.index%8 < 2 }

func (n *trader) hasRare() bool { return n.index%2 == 0 }

func (s *soak) newTrader(i int) *trader {
	n := &trader{node: s.internet.machine(fmt.Sprint("n", i), 10+i).node(), soak: s, index: i, ip: s.internet.ip(10 + i)}
	if i%3 == 2 { // the others are dialled by QUIC
		n.souk("config", "set", "listen", "/ip4/0.0.0.0/tcp/7685")
	}
	if n.isHub() {
		n.souk("config", "set", "hub", "true")
	}
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		s.t.Fatal(err)
	}
	n.start()
	n.awaitReady()
	n.id = must(n, api.Status, api.None{}).Key
	n.key = n.id.String()
	return n
}

func (n *trader) start() {
	process, ended := n.program(context.Background(), "up", "--background", "--metrics", "127.0.0.1:0"), make(chan struct{})
	crashes, err := os.OpenFile(n.dir+"/souk.err", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer crashes.Close()
		process.Stderr = crashes
		err = process.Start()
	}
	if err != nil {
		panic(err)
	}
	n.process, n.ended = process, ended
	n.pid.Store(int64(process.Process.Pid))
	go func() {
		defer close(ended)
		process.Wait()
		n.spent.Add(int64(process.ProcessState.UserTime() + process.ProcessState.SystemTime()))
		if process.ProcessState.Exited() && n.t.Context().Err() == nil {
			said, _ := os.ReadFile(crashes.Name())
			n.soak.surprise("%s ended by itself: %v\n%.4000s", n.name, process.ProcessState, said)
		}
	}()
}

func (n *trader) awaitReady() {
	n.soak.succeeds(n.name+" starts", func() error {
		_, err := do(n, api.Status, api.None{})
		return err
	})
}

func (n *trader) kill(how string) {
	n.process.Process.Kill()
	<-n.ended
	n.soak.note(func() { n.kills = append(n.kills, time.Now()) })
	n.soak.count("kills " + how)
}

// killedAfter returns when the node was first killed after a time, if it was.
func (n *trader) killedAfter(t time.Time) (when time.Time, killed bool) {
	n.soak.note(func() {
		if i := slices.IndexFunc(n.kills, t.Before); i >= 0 {
			when, killed = n.kills[i], true
		}
	})
	return when, killed
}

// A fault does its harm and mends it, early if ctx ends.
type fault func(ctx context.Context, r *rand.Rand)

// longest is how long a fault may last. In a long soak that is more than a connection survives.
func longest() time.Duration { return min(*soakLength/5, 90*time.Second) }

// repeat causes the faults in turn.
func (s *soak) repeat(ctx context.Context, stream uint64, faults ...fault) {
	r := dice(stream)
	for turn := r.IntN(len(faults)); work.Pause(ctx, 200*time.Millisecond+upTo(r, longest()/5)); turn++ {
		faults[turn%len(faults)](ctx, dice(r.Uint64()))
	}
}

// killing has a node killed by harm, and starts it again: at once, or after a while.
func (s *soak) killing(ctx context.Context, r *rand.Rand, harm func(*trader)) {
	n := pick(r, s.traders...)
	for n.isSpared() || !n.doomed.TryLock() {
		n = pick(r, s.traders...)
	}
	defer n.doomed.Unlock()
	harm(n)
	work.Pause(ctx, pick(r, 0, upTo(r, longest()/2)))
	n.start()
	n.awaitReady()
}

func (s *soak) killAtRandom(ctx context.Context, r *rand.Rand) {
	s.killing(ctx, r, func(n *trader) { n.kill("at random") })
}

// killAsItStarts kills a node again while it recovers.
func (s *soak) killAsItStarts(ctx context.Context, r *rand.Rand) {
	s.killing(ctx, r, func(n *trader) {
		n.kill("at random")
		n.start()
		time.Sleep(upTo(r, 300*time.Millisecond))
		n.kill("at the start")
	})
}

// killInMidRun kills a provider while its tool runs for a once-only call, which is then sent again.
func (s *soak) killInMidRun(ctx context.Context, r *rand.Rand) {
	var e *errand
	var caught bool
	s.killing(ctx, r, func(n *trader) {
		e = newErrand(r, s.other(r, n), n, pick(r, free, paid))
		caught = s.interrupt(ctx, e, n, "in mid-run")
	})
	if err := s.insist(ctx, e, 3); caught && errors.Is(err, protocol.OutcomeUnknown) && strings.Contains(err.Error(), "cut short") {
		s.count("ids refused after a kill in mid-run")
	}
}

// killCaller is killInMidRun for the other side.
func (s *soak) killCaller(ctx context.Context, r *rand.Rand) {
	var e *errand
	s.killing(ctx, r, func(n *trader) {
		e = newErrand(r, n, s.other(r, n), pick(r, free, paid))
		s.interrupt(ctx, e, n, "of a caller")
	})
	s.insist(ctx, e, 3)
}

// interrupt makes a slow call, and kills a node once the tool runs. It reports whether it came to that.
func (s *soak) interrupt(ctx context.Context, e *errand, victim *trader, how string) (caught bool) {
	e.id, e.pause, e.patience = e.name, "3", 10*time.Second
	ended := make(chan struct{})
	running, stop := context.WithCancel(ctx)
	go func() {
		defer close(ended)
		defer stop()
		s.call(running, e)
	}()
	for !caught && work.Pause(running, 20*time.Millisecond) {
		caught = slices.Contains(s.runs(e.tool), e.name)
	}
	if !caught {
		how = "at random"
	}
	victim.kill(how)
	stop() // a death may take a minute to notice
	<-ended
	return caught
}

func (s *soak) other(r *rand.Rand, than *trader) *trader {
	return s.traders[(than.index+1+r.IntN(len(s.traders)-1))%len(s.traders)]
}

// cut parts some nodes from the rest.
func (s *soak) cut(ctx context.Context, r *rand.Rand) {
	few, rest := s.sides(r)
	s.drop(ctx, r, "cuts", between(few, rest), between(rest, few))
}

// cutOneWay lets requests arrive whose answers do not.
func (s *soak) cutOneWay(ctx context.Context, r *rand.Rand) {
	s.drop(ctx, r, "cuts one way", between(s.sides(r)))
}

// lose drops from a tenth to a half of some nodes' packets.
func (s *soak) lose(ctx context.Context, r *rand.Rand) {
	few, rest := s.sides(r)
	chance := fmt.Sprint(" numgen random mod 100 < ", 10+r.IntN(41))
	s.drop(ctx, r, "lossy spells", between(few, rest)+chance, between(rest, few)+chance)
}

// sides splits the nodes' addresses in two. The first has up to a third of them.
func (s *soak) sides(r *rand.Rand) (few, rest []string) {
	for _, i := range r.Perm(len(s.traders)) {
		rest = append(rest, s.traders[i].ip)
	}
	size := 1 + r.IntN(len(rest)/3)
	return rest[:size], rest[size:]
}

func between(from, to []string) string {
	return fmt.Sprintf("ip saddr { %s } ip daddr { %s }", strings.Join(from, ", "), strings.Join(to, ", "))
}

// drop has the switch drop the packets that match, for a while. It counts only if some did.
func (s *soak) drop(ctx context.Context, r *rand.Rand, kind string, matches ...string) {
	nft := func(format string, args ...any) []byte {
		out, err := s.internet.hub.command(context.Background(), "nft", fmt.Sprintf(format, args...)).CombinedOutput()
		if err != nil {
			s.surprise("nft: %v: %s", err, out)
		}
		return out
	}
	table := fmt.Sprint("table bridge fault", serial.Add(1))
	nft("%s { chain forward { type filter hook forward priority 0; %s counter drop; }; }", table, strings.Join(matches, " counter drop; "))
	work.Pause(ctx, longest()/10+upTo(r, longest()*9/10))
	if regexp.MustCompile(`packets [1-9]`).Match(nft("list %s", table)) {
		s.count(kind)
	}
	nft("delete %s", table)
}
