package network

import (
	"slices"
	"time"

	"github.com/souk/souk/node/network/lan"
	"github.com/souk/souk/protocol"
)

// How many refusals are remembered, and for how long.
const (
	maxTurnedAway = 16
	turnedAwayFor = 10 * time.Minute
)

// Health is what the node can tell of why it has the peers that it has.
type Health struct {
	LoopbackOnly bool
	LAN          lan.Status
	TurnedAway   []error                        // peers that dialled lately and were refused, and why
	Skews        map[protocol.Key]time.Duration // each connected peer's clock less ours
	DialledIn    bool                           // a peer on another machine has reached the node directly
	Relays       []protocol.Key                 // peers through which it can be reached
	Announced    []string
}

// Health reports on the node's connections. It sends nothing.
func (n *Network) Health() Health {
	h := Health{LoopbackOnly: n.loopbackOnly(), Skews: map[protocol.Key]time.Duration{}, Announced: addrTexts(n.announce)}
	if service := n.nearby.service.Load(); service != nil {
		h.LAN = service.Status()
	}
	for _, v := range n.visitsWhere((*visit).isAdmitted) {
		h.Skews[v.key] = v.skew
	}
	for _, held := range n.relays.reservations() {
		h.Relays = append(h.Relays, held.key)
	}
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	h.DialledIn = n.gate.dialledIn
	for _, r := range n.gate.turnedAway {
		if time.Since(r.when) < turnedAwayFor {
			h.TurnedAway = append(h.TurnedAway, protocol.Forbidden.Errorf("%s dialled this node, but %s", r.peer.Short(), r.ours))
		}
	}
	return h
}

func (n *Network) turnAway(r refusal) {
	g := &n.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	g.turnedAway = slices.DeleteFunc(g.turnedAway, func(old refusal) bool { return old.peer == r.peer })
	g.turnedAway = append(g.turnedAway[max(0, len(g.turnedAway)-maxTurnedAway+1):], r)
}
