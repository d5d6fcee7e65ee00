package network

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/work"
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
	grew     work.Bell            // a connection came, or was admitted
	watchers []func(protocol.Key, bool)

	readdressed []func()
	dialledIn   bool      // a peer has reached the node directly
	turnedAway  []refusal // the latest last
}

// A visit is one connection's way through the gate.
type visit struct {
	conn    p2p.Conn
	key     protocol.Key
	timeout *time.Timer
	ended   chan struct{} // closed with the connection

	decided chan struct{} // closed once the rest is set
	verdict
	circuits int // that a visitor has had; guarded by the gate
}

// A verdict is what a greeting showed.
type verdict struct {
	refusal error        // nil if the peer is admitted
	inviter protocol.Key // with errVisitor: whom it may reach through this node

	boot   string
	public bool
	skew   time.Duration
}

func (v *visit) isDecided() bool {
	select {
	case <-v.decided:
		return true
	default:
		return false
	}
}

func (v *visit) isAdmitted() bool { return v.isDecided() && v.refusal == nil }

func (v *visit) isRelayed() bool { return isRelayed(v.conn.RemoteMultiaddr()) }

var (
	errHungUp  = errors.New("the connection closed before the peer was admitted")
	errVisitor = errors.New("it holds an invitation, and has yet to join")
)

func (n *Network) openGate() {
	n.gate.visits, n.gate.admitted = map[string]*visit{}, map[protocol.Key]int{}
	n.gate.grew = work.NewBell()
	n.host.SetStreamHandler(helloProtocol, n.answerHello)
	n.host.Network().Notify(&p2p.NotifyBundle{
		ConnectedF: func(_ p2p.Network, conn p2p.Conn) {
			n.visitOf(conn)
			n.joining.Load().notice(conn)
			if conn.Stat().Direction == p2p.DirOutbound {
				n.tasks.Go(func() { n.sayHello(conn) })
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
		v = &visit{conn: conn, decided: make(chan struct{}), ended: make(chan struct{})}
		v.key, _ = protocol.PeerKey(conn.RemotePeer())
		v.timeout = time.AfterFunc(greetingTimeout, func() {
			if !n.decide(conn, verdict{refusal: errors.New("the peer did not greet in time")}) {
				conn.Close()
			}
		})
		g.visits[conn.ID()] = v
		g.grew.Ring()
	}
	return v
}

// decide gives conn its verdict, unless it has one, and reports whether it is admitted.
func (n *Network) decide(conn p2p.Conn, said verdict) (admitted bool) {
	v := n.visitOf(conn)
	if v == nil {
		return false
	}
	g := &n.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if v.isDecided() {
		return v.refusal == nil
	}
	// A kick that came since the greeting was judged has not seen this connection.
	if said.refusal == nil && !n.belongs(v.key) {
		said.refusal = protocol.Forbidden.Errorf("it is no longer on this network")
	}
	if v.verdict = said; v.refusal == nil {
		v.timeout.Stop()
		g.dialledIn = g.dialledIn || conn.Stat().Direction == p2p.DirInbound && !v.isRelayed() && !isLoopback(conn.RemoteMultiaddr())
		g.turnedAway = slices.DeleteFunc(g.turnedAway, func(r refusal) bool { return r.peer == v.key }) // a join starts with one
		n.retireOthers(v)
		if v.isRelayed() {
			n.tasks.Go(func() { n.seekDirect(v) })
		}
		g.count(v.key, +1)
		g.grew.Ring()
	}
	close(v.decided)
	return v.refusal == nil
}

// retireOthers closes the connections that a new one has outlived. libp2p would
// go on choosing a dead one, which has more streams, until it timed out.
func (n *Network) retireOthers(latest *visit) {
	for _, conn := range n.host.Network().ConnsToPeer(latest.conn.RemotePeer()) {
		switch v := n.gate.visits[conn.ID()]; {
		case v == nil || !v.isAdmitted():
		case v.boot != latest.boot:
			n.tasks.Go(func() { v.conn.Close() })
		case time.Since(v.conn.Stat().Opened) > greetingTimeout:
			n.tasks.Go(func() { n.probe(v.conn) })
		}
	}
}

// visitsWhere returns the decided visits that match.
func (n *Network) visitsWhere(matches func(*visit) bool) (found []*visit) {
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	for _, v := range n.gate.visits {
		if v.isDecided() && matches(v) {
			found = append(found, v)
		}
	}
	return found
}

// expel closes the connections of peers that no longer belong.
func (n *Network) expel() {
	for _, v := range n.visitsWhere(func(v *visit) bool { return v.refusal == nil && !n.belongs(v.key) }) {
		v.conn.Close()
		n.leave(v.conn)
	}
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
	close(v.ended)
	v.timeout.Stop()
	if v.isAdmitted() {
		g.count(v.key, -1)
	} else if !v.isDecided() {
		v.refusal = errHungUp
		close(v.decided)
	}
}

// count changes a peer's number of admitted connections, and tells the watchers.
func (g *gate) count(key protocol.Key, change int) {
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

// A Path is how a peer is connected.
type Path string

// The paths. A peer that is not connected has the empty one.
const (
	Direct  Path = "direct"
	Relayed Path = "relayed"
)

// Path returns the best way in which a peer is connected.
func (n *Network) Path(key protocol.Key) (path Path) {
	conns := n.host.Network().ConnsToPeer(key.PeerID())
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	for _, conn := range conns {
		if v := n.gate.visits[conn.ID()]; v != nil && v.isAdmitted() {
			if path = Relayed; !v.isRelayed() {
				return Direct
			}
		}
	}
	return path
}
