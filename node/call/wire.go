package call

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/connmgr"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

const callProtocol = "/souk/call/1"

// A wire is what frames travel on: a libp2p stream to a peer, or a pipe from the
// node to itself.
type wire interface {
	io.ReadWriteCloser
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// Reset breaks the wire in both directions.
	Reset() error

	// isStale reports whether the wire should take no more calls.
	isStale() bool
	// reserve counts memory against the peer's budget, until release.
	reserve(bytes int) error
	release(bytes int)
}

func (p *Path) dialPeer(ctx context.Context, provider protocol.Key) (wire, error) {
	if err := p.Network.Connect(ctx, provider); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	s, err := p.Network.Host().NewStream(ctx, provider.PeerID(), callProtocol)
	if errors.Is(err, p2p.ErrResourceLimitExceeded) {
		return nil, errTooManyStreams()
	} else if err != nil {
		return nil, protocol.Unreachable.Errorf("cannot reach %s: %v", provider.Short(), err)
	}
	return p.newPeerWire(s), nil
}

func errTooManyStreams() error {
	return protocol.LimitReached("streams", time.Second, "at most %d calls can be open between two nodes", network.MaxStreams)
}

func (p *Path) acceptPeer(s p2p.Stream) {
	if !p.tasks.Enter() {
		s.Reset()
		return
	}
	defer p.tasks.Done()
	p.answer(p.newPeerWire(s), network.Remote(s))
}

// A peerWire keeps its connection from being closed to make room for others.
type peerWire struct {
	p2p.Stream
	conns   connmgr.ConnManager
	network *network.Network
	relayed bool
}

func (p *Path) newPeerWire(s p2p.Stream) peerWire {
	w := peerWire{s, p.Network.Host().ConnManager(), p.Network, network.IsRelayed(s)}
	w.conns.Protect(s.Conn().RemotePeer(), s.ID())
	return w
}

func (w peerWire) Close() error {
	w.conns.Unprotect(w.Conn().RemotePeer(), w.ID())
	return w.Stream.Close()
}

func (w peerWire) Reset() error {
	w.conns.Unprotect(w.Conn().RemotePeer(), w.ID())
	return w.Stream.Reset()
}

// isStale is also true of a relayed wire once there is a direct way.
func (w peerWire) isStale() bool {
	return w.Conn().IsClosed() || w.relayed && w.network.Path(network.Remote(w)) == network.Direct
}

func (w peerWire) reserve(bytes int) error {
	return w.Scope().ReserveMemory(bytes, p2p.ReservationPriorityMedium)
}

func (w peerWire) release(bytes int) { w.Scope().ReleaseMemory(bytes) }

// dialSelf lets a node call its own tools just as it would another's.
func (p *Path) dialSelf(context.Context, protocol.Key) (wire, error) {
	if !p.tasks.Enter() {
		return nil, work.ErrStopping()
	}
	near, far := net.Pipe()
	go func() {
		defer p.tasks.Done()
		p.answer(pipeWire{far}, p.self)
	}()
	return pipeWire{near}, nil
}

type pipeWire struct{ net.Conn }

// Read never reports a clean end: a pipe is only ever reset.
func (w pipeWire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err == io.EOF {
		err = io.ErrClosedPipe
	}
	return n, err
}

func (w pipeWire) Reset() error    { return w.Close() }
func (pipeWire) isStale() bool     { return false }
func (pipeWire) reserve(int) error { return nil }
func (pipeWire) release(int)       {}
