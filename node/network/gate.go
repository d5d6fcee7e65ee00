package network

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"

	"github.com/souk/souk/protocol"
)

// greetingTimeout is how long a connection may stay without being admitted.
const greetingTimeout = 10 * time.Second

// The gate holds every stream back until the greeting on its connection has
// shown that the peer belongs on the network. libp2p's ConnectionGater cannot
// do this, since it runs before the two sides can talk.
type gate struct {
	mu       sync.Mutex
	visits   map[string]*visit    // by connection id
	admitted map[protocol.Key]int // how many admitted connections each peer has
	watchers []func(protocol.Key, bool)
}

// A visit is one connection's way through the gate.
type visit struct {
	decided chan struct{} // closed once refusal is final
	refusal error         // nil if admitted
	timeout *time.Timer
}

var errHungUp = errors.New("the connection closed before the peer was admitted")

func (n *Network) openGate() {
	n.gate.visits, n.gate.admitted = map[string]*visit{}, map[protocol.Key]int{}
	n.host.SetStreamHandler(helloProtocol, n.answerHello)
	n.host.Network().Notify(&p2p.NotifyBundle{
		ConnectedF: func(_ p2p.Network, conn p2p.Conn) {
			n.visitOf(conn)
			if conn.Stat().Direction == p2p.DirOutbound {
				n.spawn(func() { n.sayHello(conn) })
			}
		},
		DisconnectedF: func(_ p2p.Network, conn p2p.Conn) { n.leave(conn) },
	})
}

// visitOf returns the visit of conn, which it starts if need be, or nil if the
// connection is over.
func (n *Network) visitOf(conn p2p.Conn) *visit {
	g := &n.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	v := g.visits[conn.ID()]
	if v == nil && !conn.IsClosed() {
		v = &visit{decided: make(chan struct{})}
		v.timeout = time.AfterFunc(greetingTimeout, func() {
			n.decide(conn, errors.New("the peer did not greet in time"))
			conn.Close()
		})
		g.visits[conn.ID()] = v
	}
	return v
}

// decide admits conn, or refuses it for a reason. The first decision stands.
func (n *Network) decide(conn p2p.Conn, refusal error) {
	v := n.visitOf(conn)
	if v == nil {
		return
	}
	g := &n.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-v.decided:
		return
	default:
	}
	v.refusal = refusal
	if refusal == nil {
		v.timeout.Stop()
		g.count(conn.RemotePeer(), +1)
	}
	close(v.decided)
}

func (n *Network) leave(conn p2p.Conn) {
	g := &n.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	v := g.visits[conn.ID()]
	if v == nil {
		return
	}
	delete(g.visits, conn.ID())
	v.timeout.Stop()
	select {
	case <-v.decided:
		if v.refusal == nil {
			g.count(conn.RemotePeer(), -1)
		}
	default:
		v.refusal = errHungUp
		close(v.decided)
	}
}

// count changes a peer's number of admitted connections, and tells the watchers.
func (g *gate) count(id peer.ID, change int) {
	key, _ := protocol.PeerKey(id)
	g.admitted[key] += change
	gone := g.admitted[key] == 0
	if gone {
		delete(g.admitted, key)
	}
	if gone || change > 0 {
		for _, watch := range g.watchers {
			watch(key, !gone)
		}
	}
}

// await returns nil once conn is admitted.
func (n *Network) await(ctx context.Context, conn p2p.Conn) error {
	v := n.visitOf(conn)
	if v == nil {
		return errHungUp
	}
	select {
	case <-v.decided:
		return v.refusal
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Watch calls watch with true whenever a connection is admitted, and with false
// when a peer's last one ends. A peer that is already connected may be reported
// again: it may have restarted before its old connection was seen to end.
//
// watch runs in order of events and before any stream of the connection is
// handled. It must return at once and not call the Network.
func (n *Network) Watch(watch func(peer protocol.Key, connected bool)) {
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	n.gate.watchers = append(n.gate.watchers, watch)
}

// IsConnected reports whether the peer has an admitted connection.
func (n *Network) IsConnected(key protocol.Key) bool {
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	return n.gate.admitted[key] > 0
}

// Peers returns the peers that have an admitted connection, in order of key.
func (n *Network) Peers() []protocol.Key {
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	return slices.SortedFunc(maps.Keys(n.gate.admitted), protocol.Key.Compare)
}

// Host returns the libp2p host as the node's parts and their libraries may use
// it: no stream passes, in or out, until its peer is admitted.
func (n *Network) Host() host.Host { return gatedHost{n.host, n} }

type gatedHost struct {
	host.Host
	n *Network
}

func (h gatedHost) SetStreamHandler(id p2pproto.ID, handler p2p.StreamHandler) {
	h.Host.SetStreamHandler(id, h.gated(handler))
}

func (h gatedHost) SetStreamHandlerMatch(id p2pproto.ID, match func(p2pproto.ID) bool, handler p2p.StreamHandler) {
	h.Host.SetStreamHandlerMatch(id, match, h.gated(handler))
}

// gated waits rather than refuses, since GossipSub gives up on a peer whose first
// stream fails.
func (h gatedHost) gated(handler p2p.StreamHandler) p2p.StreamHandler {
	return func(s p2p.Stream) {
		if h.n.await(h.n.ctx, s.Conn()) != nil || !h.n.enter() {
			s.Reset()
			return
		}
		defer h.n.tasks.Done()
		handler(s)
	}
}

func (h gatedHost) NewStream(ctx context.Context, id peer.ID, protocols ...p2pproto.ID) (p2p.Stream, error) {
	s, err := h.Host.NewStream(ctx, id, protocols...)
	if err != nil {
		return nil, err
	}
	if err := h.n.await(ctx, s.Conn()); err != nil {
		s.Reset()
		return nil, err
	}
	return s, nil
}

func (h gatedHost) Connect(ctx context.Context, info peer.AddrInfo) error {
	h.Peerstore().AddAddrs(info.ID, info.Addrs, hearsayTTL)
	conn, err := h.Network().DialPeer(ctx, info.ID)
	if err != nil {
		return err
	}
	return h.n.await(ctx, conn)
}
