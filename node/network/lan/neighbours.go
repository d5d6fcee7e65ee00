package lan

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"
)

const (
	maxNeighbours = 512
	reportsPerSec = 20               // once a burst of maxNeighbours is spent
	reportEvery   = 30 * time.Second // for a node that says nothing new
	roundPerNode  = 30 * time.Second
	maxRound      = time.Hour
)

// neighbours remembers the nodes heard lately, and decides which to report.
type neighbours struct {
	mu      sync.Mutex
	nodes   *simplelru.LRU[peer.ID, *neighbour]
	reports *rate.Limiter
}

type neighbour struct {
	Sighting
	expires, reported time.Time
}

func newNeighbours() *neighbours {
	nodes, _ := simplelru.NewLRU[peer.ID, *neighbour](maxNeighbours, nil) // fails only for a size below 1
	return &neighbours{nodes: nodes, reports: rate.NewLimiter(reportsPerSec, maxNeighbours)}
}

// round is how long the LAN may go without a question. Every node answers
// each question, so it grows with their number and the traffic stays level.
func (n *neighbours) round() time.Duration {
	seen, foreign := n.list()
	return roundFor(len(seen) + len(foreign))
}

func roundFor(others int) time.Duration {
	return min(time.Duration(others+1)*roundPerNode, maxRound)
}

// add notes a sighting, and says whether to report it.
func (n *neighbours) add(s Sighting) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	node, known := n.nodes.Get(s.Peer.ID)
	if !known || node.Foreign != s.Foreign || !slices.EqualFunc(node.Peer.Addrs, s.Peer.Addrs, ma.Multiaddr.Equal) {
		node = &neighbour{Sighting: s}
		n.nodes.Add(s.Peer.ID, node)
	}
	node.expires = now.Add(3 * roundFor(n.nodes.Len()))
	if now.Sub(node.reported) < reportEvery || !n.reports.Allow() {
		return false
	}
	node.reported = now
	return true
}

func (n *neighbours) remove(id peer.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nodes.Remove(id)
}

func (n *neighbours) reportAgain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, node := range n.nodes.Values() {
		node.reported = time.Time{}
	}
}

// list forgets the nodes that have been silent for three rounds, and returns the rest.
func (n *neighbours) list() (seen, foreign []peer.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, node := range n.nodes.Values() {
		switch id := node.Peer.ID; {
		case time.Now().After(node.expires):
			n.nodes.Remove(id)
		case node.Foreign:
			foreign = append(foreign, id)
		default:
			seen = append(seen, id)
		}
	}
	return seen, foreign
}
