package nettest

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

var (
	soakNodes  = flag.Int("soak.nodes", 5, "how many nodes TestSoak runs, from 4 to 30")
	soakLength = flag.Duration("soak.length", 20*time.Second, "for how long it works under faults")
	soakRate   = flag.Int("soak.rate", 15, "how many pieces of work it starts each second, on all nodes together")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of its choices; their timing is the machine's")
)

// healing is how long the nodes have to finish what is open. Their slowest retry is every five minutes.
const healing = 6 * time.Minute

// A soak is a private network, and the test's own record of what its nodes were asked and answered.
type soak struct {
	t        *testing.T
	internet *subnet
	traders  []*trader
	folder   string // where the tools note their runs

	mu         sync.Mutex
	counts     map[string]int
	surprises  int
	answered   map[string]answer // by the call's name
	unanswered []*errand         // calls with an id
	submitted  []submission
	rated      map[string]bool // each rating that was acknowledged, by its settlement
	unopened   int             // openings of a negotiation that had no answer
}

// TestSoak has nodes call, pay, rate and negotiate while they are killed and their links fail.
// Then it heals them, and audits what they hold. CONTRIBUTING.md has the long form.
func TestSoak(t *testing.T) {
	if *soakNodes < 4 || *soakNodes > 30 || *soakRate < 1 || *soakRate > 1000 {
		t.Fatal("-soak.nodes must be from 4 to 30, and -soak.rate from 1 to 1000")
	}
	t.Parallel()
	needProgram(t)
	s := newSoak(t)
	defer s.summarise()
	if s.eachPair(s.meet); t.Failed() {
		return
	}
	before := s.levels()

	s.storm()

	// Nothing prompts the nodes to finish what is open, until they have.
	s.audit()
	s.askAgain()
	s.readTasks()
	s.audit()
	s.eachPair(s.spendToTheLimit)
	s.useUpDeals()
	found := s.audit()
	found.awaitLevel(before)
	found.spoil(t)
}

func newSoak(t *testing.T) *soak {
	s := &soak{t: t, internet: newInternet(t), folder: t.TempDir(), counts: map[string]int{}, answered: map[string]answer{}, rated: map[string]bool{}}
	plenty := protocol.Amount(1_000_000) * protocol.Sat
	for i := range *soakNodes {
		n := s.newTrader(i)
		if i > 0 {
			n.join(s.traders[0].node)
		}
		s.traders = append(s.traders, n)
		must(n, api.Budget, api.BudgetRequest{Set: map[string]*protocol.Amount{"total": &plenty}})
		must(n, api.SetCredit, api.MoneyRequest{With: api.AllMembers, Amount: plenty})
		must(n, api.Mandates, api.MandateRequest{File: []byte(mandate)})
		for name, tool := range tools {
			if name != rare || n.hasRare() {
				tool.Dir, tool.Command = s.folder, []string{"sh", "-c", script, "sh", name}
				must(n, api.Share, api.ShareRequest{Name: name, Tool: tool})
			}
		}
	}
	return s
}

// The tools differ only in their terms.
const (
	free, freeSafe, paid, metered = "free", "free-safe", "paid", "metered"
	dealt                         = "dealt" // the one that deals are for
	rare                          = "rare"  // only some nodes have it, and the others call it by its bare name

	// script first notes the run, in a file of the tool's name that outlasts any node.
	script = `read call pause size; echo "$call" >> "$1"; [ "$pause" = 0 ] || sleep "$pause"; printf '%s%*s' "$call" "$size" ''`

	mandate = `{"party": "A trader", "agent": {"name": "Soak", "declared_ai": true},
		"may_discuss": ["price"], "may_disclose": ["prices"], "offer_authority": "bind_with_human_approval"}`
)

var tools = map[string]config.Tool{
	free: {}, rare: {}, freeSafe: {Safe: true},
	paid: {Price: "1.001"}, dealt: {Price: "2.5"}, metered: {Price: "0.007", Per: "100_bytes", Ceiling: "20", Safe: true},
}

// runs returns the names of the calls for which a tool has run, on any node.
func (s *soak) runs(tool string) []string {
	lines, _ := os.ReadFile(s.folder + "/" + tool) // the audit misses any that this loses
	return strings.Fields(string(lines))
}

// storm runs the work and the faults for their length, and then until each kind has happened. It
// returns when every fault is mended and all work has ended.
func (s *soak) storm() {
	stormy, calm := context.WithCancel(s.t.Context())
	working, giveUp := context.WithCancel(s.t.Context())
	defer giveUp()
	var faults, jobs sync.WaitGroup
	jobs.Go(func() { s.work(stormy, working, &jobs) })
	for i := range uint64(max(1, len(s.traders)/8)) {
		faults.Go(func() { s.repeat(stormy, 2*i+1, s.killAtRandom, s.killInMidRun, s.killCaller, s.killAsItStarts) })
		faults.Go(func() { s.repeat(stormy, 2*i+2, s.cut, s.lose, s.cutOneWay) })
	}
	began, spent := time.Now(), s.cpu()
	for fifth := range time.Duration(5) {
		if time.Sleep(time.Until(began.Add(*soakLength * (fifth + 1) / 5))); *soakLength >= time.Minute {
			s.t.Logf("after %v, at most: %v", time.Since(began).Round(time.Second), highest(s.levels()))
		}
	}
	s.within(healing, "each kind of work and of fault happens", s.missing)
	calm()
	faults.Wait()
	s.t.Logf("%v of faults; the nodes and their tools used %.2f of a core", time.Since(began).Round(time.Second), (s.cpu()-spent).Seconds()/time.Since(began).Seconds())
	defer time.AfterFunc(healing, giveUp).Stop()
	jobs.Wait()
}

// What must have happened for a soak to count.
var required = []string{
	"calls of " + free, "calls of " + freeSafe, "calls of " + rare, "calls of " + paid, "calls of " + metered, "calls under a deal",
	"ids answered after a failure", "ids answered twice alike", "ids refused after a kill in mid-run",
	"tasks", "tasks cancelled", "ratings", "deals",
	"kills at random", "kills in mid-run", "kills of a caller", "kills at the start", "cuts", "cuts one way", "lossy spells",
}

func (s *soak) missing() (kinds []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(required), func(kind string) bool { return s.counts[kind] > 0 })
}

func (s *soak) count(kind string) { s.note(func() { s.counts[kind]++ }) }

func (s *soak) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// surprise fails the test, which goes on.
func (s *soak) surprise(format string, args ...any) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surprises++; s.surprises <= 30 {
		s.t.Errorf(time.Now().Format("15:04:05.000 ")+format, args...)
	}
}

func (s *soak) summarise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lines strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(s.counts)) {
		fmt.Fprintf(&lines, "\n%8d %s", s.counts[kind], kind)
	}
	s.t.Logf("%d nodes, seed %d:%s", len(s.traders), *soakSeed, &lines)
}

// within waits until look finds no faults, and reports whether it came to that.
func (s *soak) within(limit time.Duration, what string, look func() (faults []string)) bool {
	s.t.Helper()
	for start := time.Now(); ; {
		faults := look()
		if took := time.Since(start); len(faults) == 0 {
			if took > 10*time.Second {
				s.t.Logf("after %.0f s: %s", took.Seconds(), what)
			}
			return true
		} else if took > limit {
			s.surprise("not within %v: %s; %d faults:\n%s", limit, what, len(faults), strings.Join(faults[:min(len(faults), 30)], "\n"))
			return false
		}
		work.Pause(s.t.Context(), min(50*time.Millisecond+time.Since(start)/2, 10*time.Second))
	}
}

// succeeds is within, for one thing to try.
func (s *soak) succeeds(what string, try func() error) {
	s.t.Helper()
	s.within(2*patience, what, func() []string {
		if err := try(); err != nil {
			return []string{err.Error()}
		}
		return nil
	})
}

// eachPair runs a step for every node with every other, the callers all at once.
func (s *soak) eachPair(step func(from, to *trader)) {
	var callers sync.WaitGroup
	for _, from := range s.traders {
		callers.Go(func() {
			for _, to := range s.traders {
				if to != from {
					step(from, to)
				}
			}
		})
	}
	callers.Wait()
}

// dice returns one of the seed's streams of choices.
func dice(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(*soakSeed, stream)) }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func upTo(r *rand.Rand, longest time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(longest) + 1))
}

// do asks a node over its control socket, as the command line does, without the cost of a process.
func do[Request, Response any](n *trader, op api.Op[Request, Response], request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*patience)
	defer cancel()
	return control.Do(ctx, n.dir, op, request)
}

func must[Request, Response any](n *trader, op api.Op[Request, Response], request Request) Response {
	n.t.Helper()
	response, err := do(n, op, request)
	if err != nil {
		n.t.Fatalf("%s: %s: %v", n.name, op.Name(), err)
	}
	return response
}
