package gateway

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
)

// A party is the other end of one link.
type party struct {
	*link.Link
	claimant
	ctx  context.Context // ends with the link
	used atomic.Bool     // it has opened a session lately
}

// Serve runs a link on a connection, such as link.Upgrade makes, until that ends, ctx does
// or the gateway closes. owns says whether an origin is this gateway's, besides Settings.URL.
// Serve closes conn. Its error says why there was no link, which the party has been told.
func (g *Gateway) Serve(ctx context.Context, conn net.Conn, role link.Role, owns func(origin string) bool) error {
	return g.serve(ctx, conn, role, protocol.Key{}, func(origin string) bool {
		return origin == g.config.URL || owns != nil && owns(origin)
	})
}

func (g *Gateway) serve(ctx context.Context, conn net.Conn, role link.Role, peer protocol.Key, owns func(string) bool) error {
	ctx, done, err := g.tasks.Begin(ctx, g.ctx)
	if err != nil {
		conn.Close()
		return errStopping()
	}
	defer done()

	// libp2p limits each address by itself, and behind a proxy on this machine all have one.
	from, remote := addressOf(conn)
	if !peer.IsZero() {
		from, remote = claimant{Name: peer.String()}, false
	}
	if remote {
		if err := g.addresses.take(from, 1); err != nil {
			link.Refuse(conn, err)
			return err
		}
		defer g.addresses.give(from, 1)
	}
	p, err := g.greet(ctx, conn, from, role, peer, owns)
	if err != nil {
		return err
	}
	defer g.links.give(p.claimant, 1)
	defer g.unlist(p)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // first, so that no registration comes after
	defer p.Close()
	defer context.AfterFunc(ctx, func() { p.Close() })()
	if role == link.RoleSession {
		g.tasks.Go(func() { p.closeWhenIdle(g.limits.idle) })
	}
	for {
		s, err := p.Accept()
		if err != nil {
			return nil
		}
		p.used.Store(true)
		if err := g.sessions.take(p.claimant, 1); err != nil {
			end(s, link.Abort(err))
			continue
		}
		g.tasks.Go(func() {
			defer g.sessions.give(p.claimant, 1)
			g.attend(p, s)
		})
	}
}

// greet returns a party that has proved its key, and is counted among the links.
func (g *Gateway) greet(ctx context.Context, conn net.Conn, from claimant, role link.Role, peer protocol.Key, owns func(string) bool) (*party, error) {
	if err := g.greeting.take(from, 1); err != nil {
		link.Refuse(conn, err)
		return nil, err
	}
	defer g.greeting.give(from, 1)
	l, err := link.Accept(ctx, conn, role, g.Terms(), g.config.Store.Signer(), peer, owns)
	if err != nil {
		return nil, err
	}
	p := &party{Link: l, claimant: claimant{l.Peer.String(), g.config.Reputation.Knows(l.Peer)}, ctx: ctx}
	if !g.config.Reputation.Knows(l.Peer) {
		l.Arriving = &g.fromStrangers
	}
	if err = g.admits(l.Peer); err == nil {
		err = g.links.take(p.claimant, 1)
	}
	if err != nil {
		turnAway(ctx, l, err)
		return nil, err
	}
	return p, nil
}

// admits refuses a key that may do nothing here. One that is revoked may be a thief's.
func (g *Gateway) admits(key protocol.Key) error {
	if key == g.self {
		return protocol.Forbidden.Errorf("a node cannot go through its own gateway")
	} else if g.config.Network.IsBarred(key) {
		return protocol.Forbidden.Errorf("the key %s is revoked, or was kicked", key.Short())
	}
	return nil
}

// turnAway tells the first sessions of a link why it is not served, and closes it.
func turnAway(ctx context.Context, l *link.Link, reason error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	context.AfterFunc(ctx, func() { l.Close() })
	for s, err := l.Accept(); err == nil; s, err = l.Accept() {
		end(s, link.Abort(reason))
	}
}

func (p *party) closeWhenIdle(idle time.Duration) {
	tick := time.NewTicker(idle)
	defer tick.Stop()
	for {
		select {
		case <-p.Done():
			return
		case <-tick.C:
			if !p.used.Swap(false) && p.Sessions() == 0 {
				p.Close()
			}
		}
	}
}

// attend deals with one session, and ends it.
func (g *Gateway) attend(p *party, s *link.Session) {
	s.SetReadDeadline(time.Now().Add(speakWithin))
	first, err := s.ReadControl()
	if err == nil {
		err = g.admits(p.Peer)
	}
	switch {
	case err != nil:
		end(s, link.Abort(err))
	case first.Type == link.TypeCall && p.Role == link.RoleSession:
		g.call(p, s, first.Envelope)
	case first.Type == link.TypeDirectory:
		g.showDirectory(p, s, first)
	default:
		end(s, g.answer(p, first))
	}
}

// end sends a session's last message. A party that misses it asks again.
func end(s *link.Session, last *link.Control) {
	s.SetWriteDeadline(time.Now().Add(speakWithin))
	s.Send(last)
	s.Close()
}
