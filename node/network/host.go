package network

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	p2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/protocol"
)

func (n *Network) newHost() (host.Host, error) {
	seed := n.store.Signer().Seed()
	identity, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed[:]))
	if err != nil {
		return nil, err
	}
	options := []libp2p.Option{
		libp2p.Identity(identity),
		libp2p.UserAgent("souk"),
		libp2p.EnableRelay(),
		libp2p.NoListenAddrs,
		libp2p.DisableMetrics(),
		libp2p.Ping(false),
		libp2p.ConnectionGater(connGater{loopbackOnly: n.loopbackOnly()}),
		libp2p.SwarmOpts(swarm.WithDialRanker(rankAddrs)),
		libp2p.AddrsFactory(n.advertise),
		// After a spell offline these would take UDP and IPv6 for blocked, and let one dial in a hundred through.
		libp2p.UDPBlackHoleSuccessCounter(nil),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
	}
	if n.loopbackOnly() {
		options = append(options, libp2p.MultiaddrResolver(localResolver{}))
	} else if n.config.Transport == nil {
		options = append(options, libp2p.EnableHolePunching(func(s *holepunch.Service) error {
			n.puncher = s
			return nil
		}))
	}
	if n.config.Transport != nil {
		return libp2p.New(append(options, n.config.Transport, n.limitResources)...)
	}
	return libp2p.New(append(options, n.limitResources,
		// With port reuse, a second node would silently share the first one's port.
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.Transport(quic.NewTransport, quic.WithTLSIdentityOption(timeless())),
		libp2p.Transport(websocket.New),
		// Not TLS, whose certificates fail between clocks that are an hour apart.
		libp2p.Security(noise.ID, noise.New),
		libp2p.Muxer(yamux.ID, gatheringMuxer{yamux.DefaultTransport}),
	)...)
}

// timeless makes QUIC's certificate hold on any clock. With libp2p's own, a dialler
// whose clock is ahead is refused only after its dial has succeeded, and so never tries TCP.
func timeless() p2ptls.IdentityOption {
	return p2ptls.WithCertTemplate(&x509.Certificate{
		Subject:   pkix.Name{SerialNumber: rand.Text()},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never"
	})
}

// advertise makes the node's addresses out of those that libp2p has seen.
func (n *Network) advertise(seen []ma.Multiaddr) []ma.Multiaddr {
	seen = slices.DeleteFunc(slices.Clone(seen), isRelayed)
	if present := n.nearby.addrs(); present != nil {
		// libp2p is up to a minute behind on the machine's own addresses. What it adds
		// is the public ones at which peers saw the node.
		seen = append(slices.DeleteFunc(seen, func(a ma.Multiaddr) bool { return !manet.IsPublicAddr(a) }), present...)
	}
	return slices.Concat(n.announce, seen, n.relays.addrs())
}

// readdress makes libp2p ask for the node's addresses now, and tell its peers.
func (n *Network) readdress() {
	if emitter, err := n.host.EventBus().Emitter(new(event.EvtAutoRelayAddrsUpdated)); err == nil {
		emitter.Emit(event.EvtAutoRelayAddrsUpdated{})
		emitter.Close()
	}
	n.gate.mu.Lock()
	watchers := n.gate.readdressed
	n.gate.mu.Unlock()
	for _, watch := range watchers {
		watch()
	}
}

// WatchAddrs calls watch, which must not block, when Addrs or Binding has changed.
func (n *Network) WatchAddrs(watch func()) {
	n.gate.mu.Lock()
	defer n.gate.mu.Unlock()
	n.gate.readdressed = append(n.gate.readdressed, watch)
}

// rankAddrs dials TCP first on loopback and the LAN, where it moves bytes for less
// work than QUIC and a round trip more to connect costs nothing. Relays come last.
func rankAddrs(addrs []ma.Multiaddr) []p2p.AddrDelay {
	const headStart, relayDelay = 30 * time.Millisecond, 250 * time.Millisecond
	nearTCP := func(a ma.Multiaddr) bool {
		return len(a) == 2 && hasProtocol(a, ma.P_TCP) && manet.IsPrivateAddr(a)
	}
	anyNear := slices.ContainsFunc(addrs, nearTCP)
	anyDirect := slices.ContainsFunc(addrs, func(a ma.Multiaddr) bool { return !isRelayed(a) })
	ranked := swarm.DefaultDialRanker(addrs)
	for i, r := range ranked {
		switch {
		case nearTCP(r.Addr):
			ranked[i].Delay = 0
		case isRelayed(r.Addr) && anyDirect:
			ranked[i].Delay = max(r.Delay, relayDelay)
		case anyNear:
			ranked[i].Delay += headStart
		}
	}
	return ranked
}

// connGater refuses what can be told before any greeting: peers whose key is not
// Ed25519, and for a node on loopback every address elsewhere. The DHT dials
// whatever addresses peers name.
type connGater struct{ loopbackOnly bool }

func (connGater) InterceptPeerDial(peer.ID) bool { return true }

func (g connGater) InterceptAddrDial(_ peer.ID, addr ma.Multiaddr) bool {
	return !g.loopbackOnly || isLoopback(addr) // a relay's address starts with the relay's
}

func (connGater) InterceptAccept(p2p.ConnMultiaddrs) bool { return true }

func (connGater) InterceptSecured(_ p2p.Direction, id peer.ID, _ p2p.ConnMultiaddrs) bool {
	_, ok := protocol.PeerKey(id)
	return ok
}

func (connGater) InterceptUpgraded(p2p.Conn) (bool, control.DisconnectReason) { return true, 0 }

// localResolver keeps a node on loopback from asking DNS, which libp2p does
// before it consults the gater.
type localResolver struct{}

var errLoopbackOnly = errors.New("this node listens only on loopback, so it dials nothing else")

func (localResolver) ResolveDNSAddr(context.Context, peer.ID, ma.Multiaddr, int, int) ([]ma.Multiaddr, error) {
	return nil, errLoopbackOnly
}

func (localResolver) ResolveDNSComponent(_ context.Context, addr ma.Multiaddr, _ int) ([]ma.Multiaddr, error) {
	if !isLoopback(addr) {
		return nil, errLoopbackOnly
	}
	if manet.IsIPLoopback(addr) {
		return []ma.Multiaddr{addr}, nil
	}
	return []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1").Encapsulate(addr[1:])}, nil
}
