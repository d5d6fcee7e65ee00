package network

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	p2p "github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/node/network/lan"
	"github.com/souk/souk/protocol"
)

// maxNearbyDials is how many peers seen on the LAN are dialled at once.
const maxNearbyDials = 64

// nearby is the node's LAN. It is off for a node on loopback or in a simulation.
type nearby struct {
	service atomic.Pointer[lan.Service]
	listen  []ma.Multiaddr // set before service
	dialing atomic.Int32
}

func (n *Network) startNearby() {
	if n.loopbackOnly() || n.config.Transport != nil {
		return
	}
	tag := protocol.Derive("lan tag", n.ID())
	n.nearby.listen = slices.DeleteFunc(n.host.Network().ListenAddresses(), isRelayed)
	n.nearby.service.Store(lan.Start(lan.Config{
		Self: n.host.ID(), Network: protocol.Base64.EncodeToString(tag[:9]), Log: n.log,
		Listen: func() []ma.Multiaddr { return n.nearby.listen },
		Found:  n.sighted,
		Moved:  func(lost []netip.Addr) { n.tasks.Go(func() { n.moved(lost) }) },
	}))
	n.readdress()
}

func (n *Network) stopNearby() {
	if service := n.nearby.service.Load(); service != nil {
		service.Close()
	}
}

func (l *nearby) isOff() bool { return l.service.Load() == nil }

func (l *nearby) search() {
	if service := l.service.Load(); service != nil {
		service.Search()
	}
}

// addrs returns the machine's present addresses that the node listens on.
func (l *nearby) addrs() []ma.Multiaddr {
	if service := l.service.Load(); service != nil {
		return service.Expand(l.listen)
	}
	return nil
}

// sighted dials a peer that the LAN has told of.
func (n *Network) sighted(s lan.Sighting) {
	key, ok := protocol.PeerKey(s.Peer.ID)
	// A node of another network is left alone, unless it is the inviter or an old
	// member, which may have forked.
	if !ok || n.isBarredHere(key) || n.Path(key) == Direct ||
		s.Foreign && !n.joining.Load().isInviter(key) && !n.IsMember(key) && !n.mayFollow(key) {
		return
	}
	if n.nearby.dialing.Add(1) > maxNearbyDials {
		n.nearby.dialing.Add(-1)
		return
	}
	n.tasks.Go(func() {
		defer n.nearby.dialing.Add(-1)
		ctx, cancel := context.WithTimeout(p2p.WithForceDirectDial(n.ctx, "on the LAN"), dialTimeout)
		defer cancel()
		n.dial(ctx, key, s.Peer.Addrs) // the gate does the rest
	})
}

// moved mends the node's connections after the machine's addresses changed.
func (n *Network) moved(lost []netip.Addr) {
	n.readdress()
	for _, conn := range n.host.Network().Conns() {
		if ip, ok := ipOf(conn.LocalMultiaddr()); ok && slices.Contains(lost, ip) {
			conn.Close()
		} else if len(lost) > 0 {
			n.tasks.Go(func() { n.probe(conn) })
		}
	}
	n.kept.wakeAll()
	n.relays.changed.Ring()
}

func ipOf(addr ma.Multiaddr) (netip.Addr, bool) {
	ip, _ := manet.ToIP(addr)
	parsed, ok := netip.AddrFromSlice(ip)
	return parsed.Unmap(), ok
}

// subnets are those that the machine is on.
type subnets []net.Addr

func (l *nearby) subnets() (own subnets) {
	if !l.isOff() {
		own, _ = net.InterfaceAddrs() // without them, a relay on the LAN is merely tried too
	}
	return own
}

func (s subnets) holds(addr ma.Multiaddr) bool {
	ip, err := manet.ToIP(addr)
	return err == nil && slices.ContainsFunc(s, func(own net.Addr) bool {
		subnet, ok := own.(*net.IPNet)
		return ok && subnet.Contains(ip)
	})
}
