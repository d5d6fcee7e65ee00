package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/souk/souk/protocol"
)

const (
	dialTimeout = 15 * time.Second
	startWait   = 500 * time.Millisecond // for the first dials, before the node counts as ready
	minRedial   = 250 * time.Millisecond
	maxRedial   = 30 * time.Second

	// hearsayTTL is how long an address is kept that nobody has answered at.
	hearsayTTL = 2 * time.Minute
)

// dialing is the state of the connections that the node keeps up.
type dialing struct {
	tried chan struct{} // closed when every configured peer has been dialled once

	mu       sync.Mutex
	failures map[protocol.Key]error
}

func (d *dialing) init() {
	d.tried, d.failures = make(chan struct{}), map[protocol.Key]error{}
}

// Connect returns once the peer is connected and admitted. It dials the given
// multiaddrs and any that the node already knows; those that it cannot read are
// passed over. Its error is an Unreachable problem that says why not.
func (n *Network) Connect(ctx context.Context, key protocol.Key, addrs ...string) error {
	if n.IsConnected(key) {
		return nil
	}
	info := peer.AddrInfo{ID: key.PeerID()}
	for _, text := range addrs {
		parsed, _ := parseAddrs([]string{text})
		info.Addrs = append(info.Addrs, parsed...)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// Someone is waiting for this peer, so earlier failures do not count against it.
	if s, ok := n.host.Network().(*swarm.Swarm); ok {
		s.Backoff().Clear(info.ID)
	}
	if err := n.Host().Connect(ctx, info); err != nil {
		return protocol.Unreachable.Errorf("cannot reach %s: %s", key.Short(), n.explain(err))
	}
	return nil
}

// explain words a failed dial in one line.
func (n *Network) explain(err error) string {
	failed, ok := errors.AsType[*swarm.DialError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "it did not answer in time"
	case errors.Is(err, swarm.ErrNoAddresses):
		return "no address of it is known"
	case errors.Is(err, swarm.ErrNoGoodAddresses) && n.loopbackOnly():
		return errLoopbackOnly.Error()
	case ok && len(failed.DialErrors) > 0:
		first := failed.DialErrors[0]
		cause := first.Cause
		for errors.Unwrap(cause) != nil {
			cause = errors.Unwrap(cause)
		}
		err = fmt.Errorf("%w at %s", cause, first.Address)
	}
	return protocol.Printable(err.Error(), 300)
}

func (n *Network) startDialing(ctx context.Context) {
	var first sync.WaitGroup
	for _, info := range n.peers {
		key, _ := protocol.PeerKey(info.ID)
		if key == n.self {
			continue // one list of peers is often given to every node on it
		}
		n.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.PermanentAddrTTL)
		n.host.ConnManager().Protect(info.ID, "configured")
		first.Add(1)
		n.spawn(func() { n.stayConnected(key, sync.OnceFunc(first.Done)) })
	}
	n.spawn(func() {
		first.Wait()
		close(n.dialing.tried)
	})
	ctx, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	select {
	case <-n.dialing.tried:
	case <-ctx.Done():
	}
}

// FirstDials returns a channel that is closed when every configured peer has
// been dialled once. Until then, having no peers means little.
func (n *Network) FirstDials() <-chan struct{} { return n.dialing.tried }

// stayConnected dials a peer whenever it is not connected. The DHT does so only
// when it has no peers at all, which does not heal a partition.
func (n *Network) stayConnected(key protocol.Key, tried func()) {
	changed := make(chan struct{}, 1)
	n.Watch(func(peer protocol.Key, _ bool) {
		if peer == key {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	for wait := minRedial; n.ctx.Err() == nil; {
		err := n.Connect(n.ctx, key)
		n.noteDial(key, err)
		tried()
		if err == nil {
			for wait = minRedial; n.IsConnected(key) && n.ctx.Err() == nil; {
				select {
				case <-changed:
				case <-n.ctx.Done():
				}
			}
		}
		select {
		case <-time.After(wait/2 + rand.N(wait)):
			wait = min(2*wait, maxRedial)
		case <-n.ctx.Done():
		}
	}
	tried()
}

func (n *Network) noteDial(key protocol.Key, err error) {
	d := &n.dialing
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		delete(d.failures, key)
		return
	}
	if d.failures[key] == nil && n.ctx.Err() == nil {
		n.log.Warn("a configured peer is not connected", "error", err)
	}
	d.failures[key] = err
}

// DialFailures says why each configured peer that is not connected is not.
func (n *Network) DialFailures() []error {
	n.dialing.mu.Lock()
	failures := maps.Clone(n.dialing.failures)
	n.dialing.mu.Unlock()
	var reasons []error
	for _, key := range slices.SortedFunc(maps.Keys(failures), protocol.Key.Compare) {
		if !n.IsConnected(key) {
			reasons = append(reasons, failures[key])
		}
	}
	return reasons
}
