// Package sim runs real nodes on a simulated network, in virtual time.
//
// The nodes speak QUIC over packets that never leave the process. A round trip
// takes 40 to 60 ms, always the same for a pair of nodes. Bandwidth is unlimited,
// no packet is lost by chance, and computing takes no time.
package sim

import (
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/marcopolo/simnet"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node"
)

// OpenNetwork is the name of the network that Grow's nodes are in.
const OpenNetwork = "sim"

// A Net is a simulated network. Only the test's own goroutine may add nodes to it.
type Net struct {
	// Nodes are in the order in which they were added.
	Nodes []*Node
	// Limited gives the nodes that are added from now on a real node's limits on connections,
	// streams and their memory, which take time to simulate.
	Limited bool

	t      *testing.T
	router simnet.VariableLatencyRouter
	byIP   sync.Map // of *Node
	places int
}

// A Node is a real node, and its place on the simulated network.
type Node struct {
	*node.Node
	// Passive makes the node's dials fail at once, so that connections that a test
	// closes stay closed. The node still answers.
	Passive atomic.Bool

	ip       net.IP
	dead     atomic.Bool
	side     atomic.Int32 // of a partition
	bytes    atomic.Int64
	requests tally
}

// Run calls test with an empty network under testing/synctest, and then closes
// every node. Under the race detector it sets GOMAXPROCS to 1 meanwhile, so the
// test must not be parallel.
func Run(t *testing.T, test func(*testing.T, *Net)) {
	if raceDetector {
		// In Go 1.26 a bubble's timers share one race context, and a timer that is
		// already due fires on the thread that reads or sets it. Two at once corrupt
		// the detector. It finds races on one processor too.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, func(t *testing.T) {
		n := &Net{t: t}
		n.router.LatencyFunc, n.router.CloseSignal = latency, make(chan struct{})
		var routing sync.WaitGroup
		n.router.Start(&routing)
		defer func() {
			var closing sync.WaitGroup
			for _, member := range n.Nodes {
				closing.Go(func() { member.Close() })
			}
			closing.Wait()
			close(n.router.CloseSignal)
			routing.Wait()
			time.Sleep(time.Minute) // some of libp2p's goroutines end only when a timer fires
		}()
		test(t, n)
	})
}

// Add opens a node. It sets config's Listen and Transport, and InMemory if there is no Dir.
func (n *Net) Add(config node.Config) *Node {
	n.t.Helper()
	added := n.place()
	config.InMemory = config.Dir == ""
	config.Listen = []string{added.address()}
	config.Transport = n.transport(added, n.Limited)
	var err error
	if added.Node, err = node.Open(n.t.Context(), config); err != nil {
		n.t.Fatal(err)
	}
	n.Nodes = append(n.Nodes, added)
	return added
}

// place returns the next place on the network, with no node in it yet.
func (n *Net) place() *Node {
	n.places++
	at := &Node{ip: net.IPv4(11, byte(n.places>>16), byte(n.places>>8), byte(n.places))}
	n.byIP.Store(at.ip.String(), at)
	return at
}

func (n *Node) address() string { return fmt.Sprintf("/ip4/%s/udp/7685/quic-v1", n.ip) }

func (n *Net) transport(at *Node, limited bool) libp2p.Option {
	options := []libp2p.Option{n.packets(at), at.countedQUIC()}
	if !limited {
		options = append(options, libp2p.ResourceManager(&p2p.NullResourceManager{}))
	}
	return libp2p.ChainOptions(options...)
}

// Grow adds nodes of the open network that know of no peer.
func (n *Net) Grow(count int) {
	n.t.Helper()
	for range count {
		n.Add(node.Config{Network: OpenNetwork})
	}
}

// Settle fills every routing table, and stores what each node shares in the DHT,
// directly. That takes a small part of the time and memory of real joins, and
// leaves nobody connected.
func (n *Net) Settle() {
	n.t.Helper()
	all := make([]*discovery.Discovery, len(n.Nodes))
	for i, member := range n.Nodes {
		all[i] = member.Discovery()
	}
	if err := discovery.Settle(all); err != nil {
		n.t.Fatal(err)
	}
}

// Kill silences nodes: they run on, but no packet reaches or leaves them.
func Kill(nodes ...*Node) {
	for _, n := range nodes {
		n.dead.Store(true)
	}
}

// Revive undoes Kill.
func Revive(nodes ...*Node) {
	for _, n := range nodes {
		n.dead.Store(false)
	}
}

// Partition cuts nodes off from all the others, in place of any earlier partition.
func (n *Net) Partition(nodes ...*Node) {
	n.Heal()
	for _, member := range nodes {
		member.side.Store(1)
	}
}

// Heal ends a partition.
func (n *Net) Heal() {
	for _, member := range n.Nodes {
		member.side.Store(0)
	}
}

// Bytes returns the size of all the packets that the node has sent and been sent,
// with their IP and UDP headers.
func (n *Node) Bytes() int64 { return n.bytes.Load() }
