package network

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

// libp2p's AutoRelay waits for four peers to agree that a node is out of reach,
// and uses only public addresses. A network of three has neither, so a node simply
// keeps a reservation wherever one could help.
const (
	maxRelays     = 2
	maxRelayAddrs = 4 // of one relay

	// publicGrace is how long a node with a public address waits to be dialled,
	// before it concludes that it may be behind a firewall.
	publicGrace  = 10 * time.Second
	reserveAgain = time.Minute // after a refusal
)

// A reservation is a peer through which the node can be reached.
type reservation struct {
	*visit
	addrs   []ma.Multiaddr // each ending in /p2p-circuit
	rank    int
	tickets []protocol.Hash // that it has been told of
}

func (r *relays) reservations() []reservation {
	if held := r.held.Load(); held != nil {
		return *held
	}
	return nil
}

func (r *relays) addrs() (addrs []ma.Multiaddr) {
	for _, held := range r.reservations() {
		addrs = append(addrs, held.addrs...)
	}
	return addrs
}

// waysTo returns addresses for another peer at the node's own relays.
func (r *relays) waysTo(id peer.ID) (addrs []ma.Multiaddr) {
	for _, held := range r.reservations() {
		if held.conn.RemotePeer() != id {
			addrs = append(addrs, held.addrs[0])
		}
	}
	return addrs
}

// isPublic reports whether anyone should be able to dial the node.
func (n *Network) isPublic() bool {
	listening := n.nearby.addrs()
	if listening == nil {
		listening = n.host.Network().ListenAddresses()
	}
	// Most routers let no IPv6 connection in.
	return len(n.announce) > 0 || slices.ContainsFunc(listening, func(a ma.Multiaddr) bool { return hasProtocol(a, ma.P_IP4) && manet.IsPublicAddr(a) })
}

func (n *Network) keepRelays() {
	if n.loopbackOnly() {
		return
	}
	for wait := publicGrace; ; wait = reserveAgain {
		for due := time.After(wait); due != nil; {
			select {
			case <-n.relays.changed:
			case <-due:
				due = nil
				n.relays.graceOver.Store(true)
			case <-n.ctx.Done():
				return
			}
			n.tendRelays(n.ctx)
		}
	}
}

// tendRelays brings the reservations, and the tickets at each, up to date.
func (n *Network) tendRelays(ctx context.Context) {
	r := &n.relays
	select {
	case r.tending <- struct{}{}:
		defer func() { <-r.tending }()
	case <-ctx.Done():
		return
	}
	before := r.reservations()
	n.gate.mu.Lock()
	dialledIn := n.gate.dialledIn
	n.gate.mu.Unlock()
	if n.loopbackOnly() || len(before) == 0 && n.isPublic() && (dialledIn || !r.graceOver.Load()) {
		return
	}
	maps.DeleteFunc(r.refused, func(_ protocol.Key, when time.Time) bool { return time.Since(when) >= reserveAgain })

	var held []reservation
	for _, candidate := range n.relayCandidates(before) {
		if len(held) == maxRelays {
			break
		}
		if _, refused := r.refused[candidate.key]; refused {
			continue
		}
		if err := n.reserve(ctx, &candidate, before); err != nil {
			if n.log.Debug("no reservation", "relay", candidate.key, "error", err); ctx.Err() == nil && !candidate.conn.IsClosed() {
				r.refused[candidate.key] = time.Now()
			}
			continue
		}
		held = append(held, candidate)
	}
	for _, old := range before {
		n.host.ConnManager().Unprotect(old.conn.RemotePeer(), "relay")
		if len(old.tickets) > 0 && !slices.ContainsFunc(held, func(now reservation) bool { return now.key == old.key }) {
			// Nobody would tell it when they are spent.
			n.tasks.Go(func() { n.ask(n.ctx, old.conn, ticketsProtocol, []protocol.Hash{}, new(bool), 16) })
		}
	}
	for _, now := range held {
		n.host.ConnManager().Protect(now.conn.RemotePeer(), "relay")
	}
	was := r.addrs()
	if r.held.Store(&held); !slices.EqualFunc(was, r.addrs(), ma.Multiaddr.Equal) {
		n.readdress()
	}
}

// reserve makes sure that a relay has a reservation for the node, and its tickets.
func (n *Network) reserve(ctx context.Context, at *reservation, before []reservation) error {
	ctx, cancel := context.WithTimeout(p2p.WithNoDial(ctx, "relay"), probeTimeout)
	defer cancel()
	if i := slices.IndexFunc(before, func(old reservation) bool { return old.visit == at.visit }); i >= 0 {
		at.tickets = before[i].tickets
	} else if _, err := client.Reserve(ctx, n.Host(), peer.AddrInfo{ID: at.conn.RemotePeer()}); err != nil {
		return err
	}
	if n.Role(n.self) < member.Admin {
		return nil
	}
	var honoured bool
	tickets, _, err := n.invitations(n.store)
	if err == nil && !slices.Equal(tickets, at.tickets) && n.ask(ctx, at.conn, ticketsProtocol, tickets, &honoured, 16) == nil && honoured {
		at.tickets = tickets
	}
	return nil
}

// relayCandidates returns the peers that someone may reach who cannot reach this
// node, the likeliest first.
func (n *Network) relayCandidates(before []reservation) (candidates []reservation) {
	visits := n.visitsWhere(func(v *visit) bool { return v.refusal == nil && !v.conn.IsClosed() })
	local := n.nearby.subnets()
	for _, v := range visits {
		// A peer that took a hole punch to reach can be reached by nobody else.
		punched := slices.ContainsFunc(visits, func(other *visit) bool { return other.key == v.key && other.isRelayed() })
		dialled := v.conn.Stat().Direction == p2p.DirOutbound && !punched
		if v.isRelayed() || !v.public && !dialled || isLoopback(v.conn.RemoteMultiaddr()) && !v.public {
			continue
		}
		addrs := n.host.Peerstore().Addrs(v.conn.RemotePeer())
		slices.SortFunc(addrs, ma.Multiaddr.Compare)
		c := reservation{visit: v}
		if dialled {
			addrs = slices.Insert(addrs, 0, v.conn.RemoteMultiaddr())
			if !local.holds(addrs[0]) && !isLoopback(addrs[0]) {
				c.rank += 2
			}
		}
		suffix := ma.StringCast("/p2p/" + v.conn.RemotePeer().String() + "/p2p-circuit")
		for _, addr := range addrs {
			// Whoever can reach this node's own subnet needs no relay.
			useful := !isRelayed(addr) && !isLoopback(addr) && (manet.IsPublicAddr(addr) && v.public || !local.holds(addr))
			if circuit := addr.Encapsulate(suffix); useful && len(c.addrs) < maxRelayAddrs && !slices.ContainsFunc(c.addrs, circuit.Equal) {
				c.addrs = append(c.addrs, circuit)
			}
		}
		slices.SortFunc(c.addrs, ma.Multiaddr.Compare)
		if v.public {
			c.rank += 4
		}
		if slices.ContainsFunc(before, func(old reservation) bool { return old.visit == v }) {
			c.rank++ // tokens and peers name it
		}
		if len(c.addrs) > 0 {
			candidates = append(candidates, c)
		}
	}
	slices.SortFunc(candidates, func(a, b reservation) int { return cmp.Or(b.rank-a.rank, a.key.Compare(b.key)) })
	seen := map[protocol.Key]bool{}
	return slices.DeleteFunc(candidates, func(c reservation) (again bool) {
		again, seen[c.key] = seen[c.key], true
		return again
	})
}
