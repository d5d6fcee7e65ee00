// Package via is a consumer's way to gateways: its links, what their directories list,
// and the keys that it has pinned. Package call makes the calls on it.
package via

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const (
	// maxGates is to how many gateways a node keeps links for its calls.
	maxGates = 64
	// idleAfter is how long a link stays unused, at least, before it is closed.
	idleAfter = 2 * time.Minute
)

// Config is the parts of a node that a pool runs on.
type Config struct {
	Store   *store.Store
	Network *network.Network
	// Reach connects to a peer.
	Reach func(context.Context, protocol.Key) error
	// Learned is told when a gateway's place has been stored.
	Learned func()
}

// A Pool keeps one link to each gateway in use. It starts nothing until it is asked for
// one, and is safe for concurrent use.
type Pool struct {
	config   Config
	keyring  cargo.Keyring
	dialling work.Turns
	watchers work.Group

	mu    sync.Mutex
	gates map[link.Place]*Gate // by URL alone, or by key; nil once closed
	pins  pins
}

// NewPool returns a pool with no links.
func NewPool(config Config) *Pool {
	return &Pool{config: config, gates: map[link.Place]*Gate{}, pins: newPins()}
}

// Close ends the links, and so the calls on them.
func (p *Pool) Close() error {
	p.mu.Lock()
	gates := p.gates
	p.gates = nil
	p.mu.Unlock()
	for _, g := range gates {
		g.Close()
	}
	p.watchers.Stop()
	p.watchers.Wait()
	return nil
}

// Gate returns the node's link to a gateway, which it dials if there is none or that has ended.
func (p *Pool) Gate(ctx context.Context, to link.Place) (g *Gate, err error) {
	slot := to
	if to.URL != "" {
		slot.Key = protocol.Key{}
	}
	if g = p.live(slot); g == nil {
		if g, err = p.fill(ctx, slot, to); err != nil {
			return nil, err
		}
	}
	if !to.Key.IsZero() && g.Peer != to.Key {
		return nil, protocol.Mismatch.Errorf("the gateway at %s has the key %s, not %s", to.URL, g.Peer.Short(), to.Key.Short())
	}
	return g, nil
}

func (p *Pool) live(slot link.Place) *Gate {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.gates[slot]
	if g == nil || g.IsClosed() {
		return nil
	}
	g.used = true
	return g
}

func (p *Pool) fill(ctx context.Context, slot, to link.Place) (*Gate, error) {
	done, err := p.dialling.Take(ctx, slot.String())
	if err != nil {
		return nil, err
	}
	defer done()
	if g := p.live(slot); g != nil {
		return g, nil
	}
	g, err := p.dial(ctx, to, p.config.Store.Signer())
	if err != nil {
		return nil, err
	}
	if err = cmp.Or(p.Remember(g.Place), p.keep(slot, g)); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (p *Pool) dial(ctx context.Context, to link.Place, signer *protocol.Signer) (*Gate, error) {
	self := p.config.Store.Signer().Key()
	if to.Key == self {
		return nil, errOwnGateway()
	} else if to.URL == "" {
		if err := p.config.Reach(ctx, to.Key); err != nil {
			return nil, err
		}
	}
	l, err := link.Dial(ctx, p.config.Network, to, link.RoleSession, signer)
	switch {
	case err != nil:
		return nil, err
	case l.Peer == self:
		l.Close()
		return nil, errOwnGateway()
	}
	return newGate(p, l, link.Place{Key: l.Peer, URL: to.URL}, signer), nil
}

func errOwnGateway() error {
	return protocol.Malformed.Errorf("a node cannot call through itself").WithHint("name another gateway, or none")
}

func (p *Pool) keep(slot link.Place, g *Gate) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.gates == nil:
		return work.ErrStopping()
	case p.gates[slot] == nil && len(p.gates) >= maxGates:
		return protocol.LimitReached("gateways", idleAfter, "a node calls through at most %d gateways at a time", maxGates)
	}
	p.gates[slot] = g
	p.watchers.Go(func() { p.watch(slot, g) })
	return nil
}

// watch drops a link once it has ended or lain idle.
func (p *Pool) watch(slot link.Place, g *Gate) {
	defer g.Close()
	for dropped := false; !dropped; {
		select {
		case <-g.Done():
		case <-time.After(idleAfter):
		}
		p.mu.Lock()
		if dropped = g.IsClosed() || !g.used && g.Sessions() == 0; dropped && p.gates[slot] == g {
			delete(p.gates, slot)
		}
		g.used = false
		p.mu.Unlock()
	}
}

// Ask puts a question that is safe to repeat to a gateway. With an alias it asks as that throwaway key.
func (p *Pool) Ask(ctx context.Context, to link.Place, alias string, question *link.Control) (*link.Control, error) {
	for retried := false; ; retried = true {
		g, err := p.Enter(ctx, to, alias)
		if err != nil { // whatever is at its place now has not refused the question in the gateway's name
			return nil, protocol.Unreachable.Errorf("%v", err)
		}
		answer, err := g.Ask(ctx, question)
		ended := g.IsClosed()
		if g.Leave(); err == nil || !ended || retried {
			return answer, err
		}
	}
}
