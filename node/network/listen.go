package network

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// DefaultPort is the TCP and UDP port that a node takes if it is free.
const DefaultPort = 7685

var defaultListen = []ma.Multiaddr{
	ma.StringCast("/ip4/0.0.0.0/tcp/0"),
	ma.StringCast("/ip4/0.0.0.0/udp/0/quic-v1"),
	ma.StringCast("/ip6/::/tcp/0"),
	ma.StringCast("/ip6/::/udp/0/quic-v1"),
}

// portsKey holds the port that each address of port 0 was last given.
const portsKey = "/network/ports"

// startListening listens on each address. Port 0 means any: the one it had last
// time if that is free, so that what peers know of the node stays true.
func (n *Network) startListening() error {
	before, _, err := store.Load[map[string]string](n.store, portsKey)
	if err != nil {
		return err
	}
	addrs, byDefault := n.listen, len(n.listen) == 0
	if byDefault {
		addrs = defaultListen
	}
	ports := map[string]string{}
	var failures error
	for _, addr := range addrs {
		wishes := []string{portOf(addr)}
		if wishes[0] == "0" {
			if byDefault {
				wishes = slices.Insert(wishes, 0, strconv.Itoa(DefaultPort))
			}
			if last, ok := before[addr.String()]; ok {
				wishes = slices.Insert(wishes, 0, last)
			}
		}
		port, err := n.listenOnFirst(addr, wishes)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		ports[addr.String()] = port
	}
	// A machine may well lack IPv6, but an address that was asked for must work.
	if failures != nil && (!byDefault || len(ports) == 0) {
		return protocol.Unavailable.Errorf("%w", failures).WithHint("listen elsewhere, or give port 0 for any free one")
	}
	if maps.Equal(ports, before) {
		return nil
	}
	return n.store.Update(func(tx *store.Tx) error { return tx.Save(portsKey, ports) })
}

// listenOnFirst listens on addr with the first of ports that can be had, and
// returns the port that it got.
func (n *Network) listenOnFirst(addr ma.Multiaddr, ports []string) (_ string, err error) {
	swarm := n.host.Network()
	known := swarm.ListenAddresses()
	for _, port := range ports {
		if err = swarm.Listen(withPort(addr, port)); err != nil {
			continue
		}
		for _, got := range swarm.ListenAddresses() {
			if !isRelayed(got) && !slices.ContainsFunc(known, got.Equal) {
				port = portOf(got)
			}
		}
		return port, nil
	}
	return "", fmt.Errorf("listen on %s: %w", addr, err)
}

func portIndex(addr ma.Multiaddr) int {
	return slices.IndexFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_TCP || c.Code() == ma.P_UDP })
}

func portOf(addr ma.Multiaddr) string {
	if i := portIndex(addr); i >= 0 {
		return addr[i].Value()
	}
	return ""
}

func withPort(addr ma.Multiaddr, port string) ma.Multiaddr {
	i := portIndex(addr)
	if i < 0 {
		return addr
	}
	component, err := ma.NewComponent(addr[i].Protocol().Name, port)
	if err != nil {
		return addr
	}
	return slices.Replace(slices.Clone(addr), i, i+1, *component)
}
