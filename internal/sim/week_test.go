package sim

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

var days = flag.Int("days", 3, "how much of its week TestWeekStaysFlat runs")

// roomForRatings is so small that the week's strangers fill it on the second day.
const roomForRatings = 5

// notes is where the store has a note for each key or rating: whom the node has called, and which
// ratings it has dropped. Their bounds are months away, and have tests of their own.
var notes = []string{"/call/choice/", "/reputation/calls", "/ratings/passed/", "/ratings/ring/"}

// visit has two nodes come at new addresses, share, search, call, rate and leave: one with a word,
// and one without. Each has a new key, unless it has a folder.
func visit(t *testing.T, net *Net, resident *Node, turn int, dirs [2]string) {
	var visitors []*Node
	name := func(i int) string { return fmt.Sprint("tool", turn, i) }
	for i, dir := range dirs {
		n := net.Add(node.Config{Network: OpenNetwork, Peers: resident.Addrs(), Dir: dir, StrangersRatings: roomForRatings})
		share(t, n, name(i), "Passes through")
		visitors = append(visitors, n)
	}
	time.Sleep(5 * time.Second)
	for i, n := range visitors {
		must(resident.Call(t.Context(), node.Request{Tool: name(i), Anyone: true, ID: fmt.Sprint(name(i), time.Now().Unix())}))
		served(t, "a visitor", n, resident, nil)
		submitted := must(n.Submit(t.Context(), task.Request{Request: node.Request{Tool: "upper", Provider: resident.Key()}}))
		result := must(n.Tasks().Wait(t.Context(), nil, submitted.ID, task.Reader{}))
		if dirs[i] == "" { // one that came back would keep each rated receipt in the DHT for 30 days
			must(n.Rate(t.Context(), result.Receipt.ID, 5))
		}
	}
	time.Sleep(10 * time.Second)
	Kill(visitors[0])
	net.remove(visitors[0])
	net.remove(visitors[1])
}

// watchAddresses returns a count of the signed addresses that peers have given a node, and
// that anything in it still holds.
func watchAddresses(t *testing.T, n *Node) (held func() int) {
	events := must(n.Network().Host().EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted), eventbus.BufSize(1000)))
	t.Cleanup(func() { events.Close() })
	var given []weak.Pointer[record.Envelope]
	return func() int {
		for len(events.Out()) > 0 {
			given = append(given, weak.Make((<-events.Out()).(event.EvtPeerIdentificationCompleted).SignedPeerRecord))
		}
		if len(given) == 0 {
			t.Error("no peer has given its addresses")
		}
		runtime.GC()
		given = slices.DeleteFunc(given, func(p weak.Pointer[record.Envelope]) bool { return p.Value() == nil })
		return len(given)
	}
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

// forgetKeys turns over the process's cache of the last 128 signers. It takes up to 5 MB, and
// would hide a leak behind weeks of filling.
func forgetKeys() {
	for range 128 {
		protocol.GenerateSigner().Key().Verify(nil, nil)
	}
}

func TestWeekStaysFlat(t *testing.T) {
	if raceDetector {
		t.Skip("its million timers take too long")
	}
	Run(t, func(t *testing.T, net *Net) {
		const visits = 2 // a day
		net.Limited = true
		home := t.TempDir() // of the one that comes back each day
		resident := net.addSubject(node.Config{Network: OpenNetwork, Dir: t.TempDir(), StrangersRatings: roomForRatings})
		share(t, resident.Node, "upper", "")
		warm(t, resident.store)
		addresses := watchAddresses(t, resident.Node)

		var second, last map[string]int
		for day := 1; day <= *days; day++ {
			traffic := resident.Bytes()
			for i := range visits {
				next := time.After(24 * time.Hour / visits)
				var dirs [2]string
				if i == 0 {
					dirs[day%2] = home
				}
				visit(t, net, resident.Node, i, dirs)
				<-next
			}
			forgetKeys()
			last = map[string]int{
				"signed addresses": addresses(), "ratings": resident.Reputation().Standing(resident.Key()).Ratings,
				"heap": heap(), "goroutines": runtime.NumGoroutine(), "stored bytes": resident.stored(notes...),
			}
			// Traffic grows until the node has the 12 strangers that it redials, every 5 minutes as it is alone.
			if traffic = resident.Bytes() - traffic; traffic > 100e6 {
				t.Errorf("%d bytes of traffic on day %d", traffic, day)
			}
			if t.Logf("day %d: %v, traffic %d", day, last, traffic); day == 2 {
				second = last
			}
		}
		if last["ratings"] != roomForRatings {
			t.Errorf("%d ratings are held, with room for %d", last["ratings"], roomForRatings)
		}
		if each := (resident.stored() - resident.stored(notes...)) / (2 * visits * *days); each > 600 {
			t.Errorf("each visitor leaves %d bytes of notes", each)
		}
		for what, before := range second {
			// Redials come at random, and one may be under way.
			slack := map[string]int{"heap": 512 << 10, "goroutines": 20, "stored bytes": before / 10}
			if last[what] > before+slack[what] {
				t.Errorf("%s: %d on the second day, and %d on the last", what, before, last[what])
			}
		}
	})
}
