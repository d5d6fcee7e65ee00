package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

const (
	dialTimeout = 15 * time.Second

	// hearsayTTL is how long an address is kept that nobody has answered at.
	hearsayTTL = 2 * time.Minute
)

// Connect returns once the peer is connected and admitted. It dials the given
// multiaddrs and any that the node already knows; those that it cannot read are
// passed over. Its error is an Unreachable problem that says why not, and is also
// Forbidden if the peer answered and one side refused the other.
func (n *Network) Connect(ctx context.Context, key protocol.Key, addrs ...string) error {
	if err := n.connect(ctx, key, readableAddrs(addrs)); err != nil {
		return protocol.Unreachable.Errorf("%w", err)
	}
	return nil
}

// connect is Connect, with an error of just the one kind.
func (n *Network) connect(ctx context.Context, key protocol.Key, addrs []ma.Multiaddr) error {
	if n.IsConnected(key) {
		return nil
	}
	if n.isBarredHere(key) {
		return protocol.Forbidden.Errorf("%s was kicked, or has revoked its key", key.Short())
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.dial(ctx, key, addrs)
	if err != nil {
		return err
	}
	if err := n.await(ctx, conn); err != nil {
		kind := protocol.Unreachable
		if errors.Is(err, protocol.Forbidden) || errors.Is(err, stillJoining) {
			kind = protocol.Forbidden
		}
		return kind.Errorf("cannot connect to %s: %w", key.Short(), err)
	}
	return nil
}

// dial returns a connection to the peer, admitted or not.
func (n *Network) dial(ctx context.Context, key protocol.Key, addrs []ma.Multiaddr) (p2p.Conn, error) {
	id := key.PeerID()
	// A peer behind a NAT may well use the same relay as this node.
	n.host.Peerstore().AddAddrs(id, slices.Concat(addrs, n.relays.waysTo(id)), hearsayTTL)
	// Someone is waiting for this peer, so earlier failures do not count against it.
	if s, ok := n.host.Network().(*swarm.Swarm); ok {
		s.Backoff().Clear(id)
		for _, addr := range n.host.Peerstore().Addrs(id) {
			if relay, ok := relayOf(addr); ok {
				s.Backoff().Clear(relay.ID)
			}
		}
	}
	conn, err := n.host.Network().DialPeer(ctx, id)
	if err != nil {
		return nil, protocol.Unreachable.Errorf("cannot reach %s: %s", key.Short(), n.explain(err, n.host.Peerstore().Addrs(id)))
	}
	return conn, nil
}

// sweepAddrs drops the peers whose addresses have all expired. libp2p never drops an address
// that it held while its peer was connected.
func (n *Network) sweepAddrs() {
	for book := n.host.Peerstore(); work.Pause(n.ctx, time.Hour); {
		for _, id := range book.PeersWithAddrs() {
			if n.host.Network().Connectedness(id) == p2p.NotConnected && len(book.Addrs(id)) == 0 {
				book.ClearAddrs(id)
			}
		}
	}
}

// Dial connects to the peer at these multiaddrs, which end in /p2p/…, and keeps it
// as a peer from then on. If it is waiting to join by this node's invitation, Dial
// returns once it has.
func (n *Network) Dial(ctx context.Context, multiaddrs ...string) (protocol.Key, error) {
	peers, err := parsePeers(multiaddrs)
	if err != nil {
		return protocol.Key{}, err
	}
	if len(peers) != 1 {
		return protocol.Key{}, protocol.Malformed.Errorf("give the addresses of one peer, not %d", len(peers))
	}
	key, _ := protocol.PeerKey(peers[0].ID)
	if key == n.self {
		return key, protocol.Malformed.Errorf("that is this node's own address")
	}
	before := n.lastJoiner.Load()
	err = n.connect(ctx, key, peers[0].Addrs)
	if joiner := n.lastJoiner.Load(); errors.Is(err, stillJoining) || joiner != before && *joiner == key {
		// It redeems its invitation, perhaps before it greets, and then starts afresh on this network.
		for deadline := time.Now().Add(2 * greetingTimeout); err != nil && time.Now().Before(deadline) && work.Pause(ctx, minRedial); {
			err = n.connect(ctx, key, peers[0].Addrs)
		}
	}
	if err == nil {
		n.keep(key, keptPeer{Addrs: addrTexts(peers[0].Addrs), Pinned: true})
		n.remember()
	}
	return key, err
}

// explain words a failed dial of these addresses in one line.
func (n *Network) explain(err error, addrs []ma.Multiaddr) string {
	failed, ok := errors.AsType[*swarm.DialError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		if addrs = slices.DeleteFunc(addrs, isRelayed); len(addrs) == 0 {
			return "it did not answer in time"
		}
		best := slices.MaxFunc(addrs, func(a, b ma.Multiaddr) int { return cmp.Or(n.reach(a)-n.reach(b), b.Compare(a)) })
		err = fmt.Errorf("no answer at %s", best)
	case errors.Is(err, swarm.ErrNoAddresses):
		return "no address of it is known"
	case errors.Is(err, swarm.ErrNoGoodAddresses) && n.loopbackOnly():
		return errLoopbackOnly.Error()
	case ok && len(failed.DialErrors) > 0:
		// Another machine's loopback address is the least telling.
		first := failed.DialErrors[max(0, slices.IndexFunc(failed.DialErrors, func(e swarm.TransportError) bool { return !isLoopback(e.Address) }))]
		cause := first.Cause
		if silence, ok := errors.AsType[net.Error](cause); ok && silence.Timeout() {
			cause = errors.New("no answer") // QUIC's timeouts unwrap to "closed network connection"
		}
		for errors.Unwrap(cause) != nil {
			cause = errors.Unwrap(cause)
		}
		err = fmt.Errorf("%w at %s", cause, first.Address)
	}
	return protocol.Printable(err.Error(), 300)
}
