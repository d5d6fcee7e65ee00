package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/internal/sim"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

const (
	wanted    = 20 // providers, at which a search has succeeded
	offerers  = 30 // of the tool that is sought
	soughtOne = "translate"

	commonWord   = "json"                           // half of all nodes have it
	severalWords = "translate legal json contracts" // all are the offerers', and each is others' too

	// aftermath is how long requests are still counted once a search has returned.
	aftermath = time.Second
)

// A bazaar is a settled network, in which nodes take turns to search and share.
type bazaar struct {
	*sim.Net
	t      *testing.T
	doomed []*sim.Node // a fifth of the offerers, and a fifth of the rest
	others []*sim.Node // neither offerers nor doomed
}

func newBazaar(t *testing.T, net *sim.Net, size int) *bazaar {
	b := &bazaar{Net: net, t: t}
	net.Grow(size)
	for i, n := range net.Nodes {
		switch {
		case i < offerers:
			b.share(n, soughtOne, "Legal contracts, as JSON")
		case i < size/2:
			b.share(n, fmt.Sprint("job", i), "JSON "+[]string{"legal", "contracts", "images", "maps"}[i%4])
		}
		if i%5 == 4 {
			b.doomed = append(b.doomed, n)
		} else if i >= offerers {
			b.others = append(b.others, n)
		}
	}
	rand.Shuffle(len(b.others), func(i, j int) { b.others[i], b.others[j] = b.others[j], b.others[i] })
	net.Settle()
	// A node that nobody has ever dialled would take itself to be behind a firewall.
	var dialling sync.WaitGroup
	for i, n := range net.Nodes {
		next := net.Nodes[(i+1)%size]
		dialling.Go(func() {
			if err := n.Network().Connect(t.Context(), next.Key(), next.Network().Addrs()[0].String()); err != nil {
				t.Error(err)
			}
		})
	}
	dialling.Wait()
	b.hangUp()
	return b
}

// share offers a tool whose schema brings a manifest to about 1 KiB.
func (b *bazaar) share(n *sim.Node, name, about string) {
	schema := fmt.Sprintf(`{"type":"object","description":%q}`, strings.Repeat("x", 300))
	must(b.t, n.Share(tool.Tool{Name: name, About: about, Params: schema, Public: true, Handler: tool.HandlerFunc(echo)}))
}

// A seat is a node's routing table, and so the peers that it is connected to
// before each trial.
type seat struct {
	*sim.Node
	table []peer.ID
}

func (b *bazaar) seat(n *sim.Node) seat {
	return seat{n, n.Discovery().DHT().RoutingTable().ListPeers()}
}

// resume undoes what earlier trials did to the node's connections and table.
func (s seat) resume(ctx context.Context) {
	s.Passive.Store(false)
	host, table := s.Network().Host(), s.Discovery().DHT().RoutingTable()
	for _, id := range slices.Concat(host.Network().Peers(), table.ListPeers()) {
		if !slices.Contains(s.table, id) {
			host.Network().ClosePeer(id)
			table.RemovePeer(id)
		}
	}
	var connecting sync.WaitGroup
	for _, id := range s.table {
		table.TryAddPeer(id, true, false)
		key, _ := protocol.PeerKey(id)
		connecting.Go(func() { s.Network().Connect(ctx, key) }) // if it fails, the trial dials again
	}
	connecting.Wait()
	time.Sleep(2 * aftermath) // for GossipSub to trim its mesh
}

// hangUp closes every connection, so that no trial gains from an earlier one. Nodes
// dial nobody until it is their turn.
func (b *bazaar) hangUp() {
	for _, n := range b.Nodes {
		n.Passive.Store(true)
	}
	for _, n := range b.Nodes {
		for _, conn := range n.Network().Host().Network().Conns() {
			conn.Close()
		}
	}
}

// A trial is what one search or publication took.
type trial struct {
	took     time.Duration
	found    int
	requests sim.Requests // by all nodes
	own      sim.Requests // by the one node
	bytes    int64        // to and from the one node
}

// try times work, and counts its cost until its aftermath. The dead fall silent
// just as it begins.
func (b *bazaar) try(n *sim.Node, dead []*sim.Node, work func(context.Context) (found int)) (done trial) {
	sim.Kill(dead...)
	defer sim.Revive(dead...)
	before := n.Bytes()
	done.requests = sim.Count(b.Nodes, func() {
		done.own = sim.Count([]*sim.Node{n}, func() {
			ctx, cancel := context.WithCancel(b.t.Context())
			began := time.Now()
			done.found = work(ctx)
			done.took = time.Since(began)
			cancel()
			time.Sleep(aftermath)
		})
	})
	done.bytes = n.Bytes() - before
	return done
}

type trials []trial

func (ts trials) each(figure func(trial) float64) (figures []float64) {
	for _, t := range ts {
		figures = append(figures, figure(t))
	}
	return figures
}

func (ts trials) times() []float64 {
	return ts.each(func(t trial) float64 { return t.took.Seconds() * 1000 })
}

func (ts trials) millis() float64 { return median(ts.times()) }

func (ts trials) requests(parts ...string) float64 {
	return median(ts.each(func(t trial) float64 { return float64(t.requests.Total(parts...)) }))
}

func (ts trials) ownRequests(parts ...string) float64 {
	return median(ts.each(func(t trial) float64 { return float64(t.own.Total(parts...)) }))
}

func (ts trials) kilobytes() float64 {
	return median(ts.each(func(t trial) float64 { return float64(t.bytes) / 1000 }))
}

func (ts trials) fewestFound() float64 {
	return slices.Min(ts.each(func(t trial) float64 { return float64(t.found) }))
}
