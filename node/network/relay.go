package network

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

const (
	// ticketsProtocol tells a relay which invitations it is to honour.
	ticketsProtocol = "/souk/tickets/1"
	maxTickets      = 128 << 10 // bytes

	maxReservations = maxConns
	maxCircuits     = 64 // of one peer

	// A reservation ends with its connection. Its expiry is put out of reach, since
	// libp2p holds it against the other side's clock.
	reservationLife = 200 * 365 * 24 * time.Hour
)

// relays is the node's part in relaying: for others here, and by others in reserve.go.
type relays struct {
	service   *relay.Relay
	changed   work.Bell
	tending   chan struct{} // full while reservations are being made
	held      atomic.Pointer[[]reservation]
	refused   map[protocol.Key]time.Time // guarded by tending
	graceOver atomic.Bool

	mu      sync.Mutex
	tickets map[protocol.Key][]protocol.Hash // by connected inviter
}

// openRelay relays for every admitted peer. A node that nobody can reach is never asked to.
func (n *Network) openRelay() (err error) {
	r := &n.relays
	r.changed, r.tending = work.NewBell(), make(chan struct{}, 1)
	r.refused, r.tickets = map[protocol.Key]time.Time{}, map[protocol.Key][]protocol.Hash{}
	n.Watch(func(key protocol.Key, connected bool) {
		if r.changed.Ring(); !connected {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.tickets, key)
		}
	})
	n.Host().SetStreamHandler(ticketsProtocol, func(s p2p.Stream) {
		reply(s, maxTickets, func(tickets []protocol.Hash) any {
			honoured := n.Role(Remote(s)) >= member.Admin
			if r.mu.Lock(); honoured {
				r.tickets[Remote(s)] = tickets
			}
			r.mu.Unlock()
			return honoured
		})
	})
	// With no limit on a circuit's time or bytes: GossipSub ignores a limited
	// connection, and a call would be cut.
	r.service, err = relay.New(n.Host(), relay.WithACL(relayRules{n}), relay.WithResources(relay.Resources{
		ReservationTTL: reservationLife, MaxReservations: maxReservations, MaxCircuits: maxCircuits, BufferSize: 32 << 10,
		MaxReservationsPerIP: maxReservations, MaxReservationsPerASN: maxReservations,
	}))
	return err
}

func (r *relays) close() error {
	if r.service == nil {
		return nil
	}
	return r.service.Close()
}

// inviterOf returns the peer whose invitation a pass is from.
func (r *relays) inviterOf(pass protocol.Hash) (protocol.Key, bool) {
	if !pass.IsZero() {
		ticket := member.TicketOf(pass)
		r.mu.Lock()
		defer r.mu.Unlock()
		for inviter, tickets := range r.tickets {
			if slices.Contains(tickets, ticket) {
				return inviter, true
			}
		}
	}
	return protocol.Key{}, false
}

// relayRules implements relay.ACLFilter.
type relayRules struct{ *Network }

func (r relayRules) isInside(id peer.ID) bool {
	key, _ := protocol.PeerKey(id)
	return r.IsConnected(key) && r.belongs(key)
}

func (r relayRules) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return r.isInside(id) }

// AllowConnect gives a visitor one circuit, to its inviter.
func (r relayRules) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	if !r.isInside(to) {
		return false
	}
	return r.isInside(from) || len(r.visitsWhere(func(v *visit) bool {
		if v.refusal != errVisitor || v.conn.RemotePeer() != from || v.inviter.PeerID() != to {
			return false
		}
		v.circuits++
		return v.circuits == 1
	})) > 0
}
