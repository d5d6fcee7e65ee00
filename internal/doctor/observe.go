package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

// How long an address has to answer, and how long a node that has only just started
// or met a peer has to find its feet.
const (
	dialWait   = 5 * time.Second
	settleWait = 3 * time.Second
)

// signs are all that is known of a node's place in its network.
type signs struct {
	network.Health
	records discovery.Status

	name   string // of an open network
	others int    // members of a private one, besides the node
	peers  int
	barred bool // the node's own key was kicked or revoked
	forks  []*member.Charter

	named      []error // why each peer in the settings is not connected
	remembered []error // the same for all that the node dials
	probes     []probe
}

// lonely reports whether the node has no peers, and not by choice.
func (s signs) lonely() bool {
	return s.peers == 0 && (s.name != "" || s.others > 0 || len(s.named) > 0)
}

// A probe is the node's try at one of its own announced addresses.
type probe struct {
	addr    ma.Multiaddr
	skipped bool
	err     error
}

func observe(ctx context.Context, p Patient) signs {
	net := p.Node.Network()
	s := signs{name: net.Name(), barred: net.IsBarred(net.Self()), forks: net.Forks()}
	for _, m := range net.Members() {
		if m.Key != net.Self() && !m.Kicked {
			s.others++
		}
	}

	dialling, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	var tries sync.WaitGroup
	loopbackOnly := net.Health().LoopbackOnly
	s.probes = make([]probe, len(p.Config.Announce))
	for i, addr := range multiaddrs(p.Config.Announce) {
		if s.probes[i] = (probe{addr: addr, skipped: loopbackOnly && !manet.IsIPLoopback(addr)}); !s.probes[i].skipped {
			tries.Go(func() { s.probes[i].err = dialSelf(dialling, net.Self(), addr) })
		}
	}
	named, _ := peer.AddrInfosFromP2pAddrs(multiaddrs(p.Config.Peers)...)
	s.named = make([]error, len(named))
	for i, info := range named {
		if key, _ := protocol.PeerKey(info.ID); key != net.Self() && !net.IsBarred(key) {
			tries.Go(func() { s.named[i] = net.Connect(dialling, key) })
		}
	}
	select {
	case <-net.FirstDials():
	case <-dialling.Done():
	}
	tries.Wait()
	s.named = slices.DeleteFunc(s.named, func(err error) bool { return err == nil })

	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		s.peers, s.records = len(net.Peers()), p.Node.Discovery().Status()
		unsettled := s.lonely() && !loopbackOnly || s.peers > 0 && s.records.ManifestStored == 0
		if !unsettled || ctx.Err() != nil || time.Since(began) > settleWait {
			break
		}
	}
	s.Health, s.remembered = net.Health(), net.DialFailures()
	return s
}

// multiaddrs reads settings that the node has already accepted.
func multiaddrs(texts []string) (addrs []ma.Multiaddr) {
	for _, text := range texts {
		addrs = append(addrs, ma.StringCast(strings.TrimSpace(text)))
	}
	return addrs
}

var errImpostor = errors.New("another node answers there")

// dialSelf reports whether the node with this key answers at addr. libp2p never
// dials its own key, so this takes a host with another.
func dialSelf(ctx context.Context, self protocol.Key, addr ma.Multiaddr) error {
	host, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics(), libp2p.DisableRelay(),
		libp2p.ResourceManager(new(p2p.NullResourceManager)), libp2p.Security(noise.ID, noise.New))
	if err != nil {
		return err
	}
	defer host.Close()
	host.Peerstore().AddAddr(self.PeerID(), addr, time.Minute)
	_, err = host.Network().DialPeer(ctx, self.PeerID())
	if _, other := errors.AsType[sec.ErrPeerIDMismatch](err); other {
		return errImpostor
	} else if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("nothing answers in time")
	}
	if failed, ok := errors.AsType[*swarm.DialError](err); ok && len(failed.DialErrors) > 0 {
		return failed.DialErrors[0].Cause
	} else if ok {
		return failed.Cause
	}
	return err
}
