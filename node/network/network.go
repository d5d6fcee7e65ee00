// Package network is a node's place in one network: its libp2p host, the peers
// that it stays connected to, and the gate that keeps everyone else out.
package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// MaxName is the length of the longest network name, in bytes.
const MaxName = 128

// Config says which network a node is in and how it is reached.
type Config struct {
	// Name names an open network, which admits whoever knows it. With no name
	// the node is where it last moved to: at first, a private network of its own.
	Name string

	// Listen is the multiaddrs to listen on. With none, the node listens on every
	// interface. A node that listens only on loopback dials nothing else.
	Listen []string
	// Announce is multiaddrs at which others reach the node, besides those it can see.
	Announce []string
	// Peers is multiaddrs, each ending in /p2p/…, to stay connected to.
	Peers []string

	// Transport replaces the real transports, to run on a simulated network.
	Transport libp2p.Option
}

// Check reports the first setting that cannot be right.
func (c Config) Check() error {
	_, err := c.parse()
	return err
}

// settings is a Config, parsed.
type settings struct {
	listen, announce []ma.Multiaddr
	peers            []peer.AddrInfo
}

func (c Config) parse() (s settings, err error) {
	if len(c.Name) > MaxName || c.Name != strings.TrimSpace(c.Name) || strings.ContainsFunc(c.Name, protocol.IsControl) {
		return s, protocol.Malformed.Errorf("%.60q cannot name a network", c.Name).
			WithHint("use up to %d bytes of text, with no space at either end", MaxName)
	}
	if s.listen, err = parseAddrs(c.Listen); err != nil {
		return s, err
	}
	if s.announce, err = parseAddrs(c.Announce); err != nil {
		return s, err
	}
	s.peers, err = parsePeers(c.Peers)
	return s, err
}

// A Network is safe for concurrent use.
type Network struct {
	config Config
	settings
	store *store.Store
	log   *slog.Logger
	self  protocol.Key

	place   Place // never changes: a move opens the network afresh
	members members
	keys    keys
	trusts  func(protocol.Key) bool // may be nil
	spread  func(context.Context, RecordKind, []byte) error

	host    host.Host // not gated
	gate    gate
	kept    kept
	relays  relays
	puncher *holepunch.Service // nil on loopback and in a simulation
	nearby  nearby
	joining atomic.Pointer[joining]
	boot    string // tells this start from others

	lastJoiner atomic.Pointer[protocol.Key] // who last redeemed an invitation of this node

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks work.Group
}

// Open makes the host. It neither listens nor dials until Start, so that the
// node's other parts can first register their handlers.
func Open(config Config, st *store.Store, log *slog.Logger) (*Network, error) {
	parsed, err := config.parse()
	if err != nil {
		return nil, err
	}
	n := &Network{config: config, settings: parsed, store: st, log: log, self: st.Signer().Key()}
	n.boot = ahp.NewNonce()
	if err := cmp.Or(n.loadPlace(), n.loadKeys()); err != nil {
		return nil, err
	}
	if n.host, err = n.newHost(); err != nil {
		return nil, fmt.Errorf("start libp2p: %w", err)
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.kept.init()
	n.openGate()
	n.host.SetStreamHandler(joinProtocol, n.answerJoin)
	if err := n.openRelay(); err != nil {
		n.Close()
		return nil, fmt.Errorf("start the relay: %w", err)
	}
	return n, nil
}

// Start listens, and begins to dial the configured and remembered peers. It gives
// them a moment to answer, but peers that are down do not hold it up.
func (n *Network) Start(ctx context.Context) error {
	if err := n.startListening(); err != nil {
		return err
	}
	n.tasks.Go(n.keepRoom)
	n.tasks.Go(n.keepRelays)
	n.tasks.Go(n.sweepAddrs)
	n.startNearby()
	return n.startDialing(ctx)
}

// Close ends every connection, and returns when all handlers have returned.
func (n *Network) Close() error {
	n.remember()
	n.tasks.Stop()
	n.stop()
	n.stopNearby()
	err := errors.Join(n.relays.close(), n.host.Close())
	n.tasks.Wait()
	return err
}

// Self returns the node's key.
func (n *Network) Self() protocol.Key { return n.self }

// Addrs returns the addresses at which the node may be reached, with no /p2p/.
func (n *Network) Addrs() []ma.Multiaddr { return n.host.Addrs() }

// DialAddrs returns Addrs as another node's Config.Peers takes them, those that
// reach farthest first.
func (n *Network) DialAddrs() []string {
	addrs := slices.Clone(n.Addrs())
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int {
		return cmp.Or(cmp.Compare(n.reach(b), n.reach(a)), strings.Compare(a.String(), b.String()))
	})
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String() + "/p2p/" + n.host.ID().String()
	}
	return texts
}

// Remote returns the key of the peer at the other end of a stream.
func Remote(s p2p.Stream) protocol.Key {
	key, _ := protocol.PeerKey(s.Conn().RemotePeer()) // the gate admits no other kind of key
	return key
}

// IsRelayed reports whether a stream goes through a relay.
func IsRelayed(s p2p.Stream) bool { return isRelayed(s.Conn().RemoteMultiaddr()) }
