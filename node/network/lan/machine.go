package lan

import (
	"net"
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// A machine is the interfaces that are up and plugged in.
type machine []iface

type iface struct {
	net.Interface
	subnets []netip.Prefix // each holds the interface's own address
}

func readMachine() (machine, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var m machine
	for _, in := range all {
		if in.Flags&net.FlagUp == 0 || in.Flags&net.FlagRunning == 0 {
			continue
		}
		addrs, err := in.Addrs()
		if err != nil {
			return nil, err
		}
		i := iface{Interface: in}
		for _, a := range addrs {
			// libp2p does not dial IPv6's link-local addresses.
			if p, err := netip.ParsePrefix(a.String()); err == nil && (p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast()) {
				i.subnets = append(i.subnets, p)
			}
		}
		m = append(m, i)
	}
	return m, nil
}

func (m machine) addrs() (all []netip.Addr) {
	for _, i := range m {
		for _, p := range i.subnets {
			all = append(all, p.Addr())
		}
	}
	return all
}

// reaches reports whether ip is on one of the interface's subnets.
func (i iface) reaches(ip netip.Addr) bool {
	return slices.ContainsFunc(i.subnets, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// A place is an interface and a version of IP on which the node multicasts.
type place struct {
	iface
	v4     bool
	listen []ma.Multiaddr // the node's addresses on the interface, of both versions
}

func (p place) equal(q place) bool {
	return p.Index == q.Index && p.v4 == q.v4 &&
		slices.Equal(p.subnets, q.subnets) && slices.EqualFunc(p.listen, q.listen, ma.Multiaddr.Equal)
}

// places lists where a node with these listen addresses multicasts.
func (m machine) places(listen []ma.Multiaddr) (all []place) {
	for _, i := range m {
		if i.Flags&net.FlagMulticast == 0 || i.Flags&net.FlagLoopback != 0 {
			continue
		}
		own := machine{i}.addrs()
		here := slices.DeleteFunc(expand(listen, own), func(a ma.Multiaddr) bool { return !slices.Contains(own, ipOf(a)) })
		slices.SortFunc(here, ma.Multiaddr.Compare)
		for _, v4 := range []bool{true, false} {
			if slices.ContainsFunc(here, func(a ma.Multiaddr) bool { return ipOf(a).Is4() == v4 }) {
				all = append(all, place{i, v4, here})
			}
		}
	}
	return all
}

// expand replaces 0.0.0.0 and :: with each of own that is of the same version.
func expand(listen []ma.Multiaddr, own []netip.Addr) (all []ma.Multiaddr) {
	for _, a := range listen {
		bound := ipOf(a)
		if !bound.IsUnspecified() {
			all = append(all, a)
			continue
		}
		for _, ip := range own {
			if first, err := manet.FromIP(ip.AsSlice()); err == nil && ip.Is4() == bound.Is4() {
				all = append(all, first.Encapsulate(a[1:]))
			}
		}
	}
	return all
}

// ipOf returns the IP address that a begins with, or the zero address.
func ipOf(a ma.Multiaddr) (ip netip.Addr) {
	if len(a) > 0 && (a[0].Code() == ma.P_IP4 || a[0].Code() == ma.P_IP6) {
		ip, _ = netip.AddrFromSlice(a[0].RawValue())
	}
	return ip
}
