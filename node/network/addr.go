package network

import (
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/protocol"
)

func parseAddrs(texts []string) ([]ma.Multiaddr, error) {
	var addrs []ma.Multiaddr
	for _, text := range texts {
		addr, err := ma.NewMultiaddr(strings.TrimSpace(text))
		if err != nil {
			return nil, protocol.Malformed.Errorf("%.200q is not a multiaddr", text).
				WithHint("one looks like /ip4/192.168.1.5/tcp/%d", DefaultPort)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// parsePeers reads addresses that end in /p2p/…, and groups them by peer.
func parsePeers(texts []string) ([]peer.AddrInfo, error) {
	addrs, err := parseAddrs(texts)
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		transport, id := peer.SplitAddr(addr)
		if _, ok := protocol.PeerKey(id); !ok || len(transport) == 0 {
			return nil, protocol.Malformed.Errorf("%q is not a peer's address: that takes a place, then /p2p/ and the peer's id", addr).
				WithHint("copy one of the addresses that `souk status` shows on that node")
		}
	}
	return peer.AddrInfosFromP2pAddrs(addrs...)
}

// reach ranks an address by how far away it works.
func reach(addr ma.Multiaddr) int {
	switch {
	case isLoopback(addr):
		return 0
	case manet.IsPublicAddr(addr):
		return 2
	}
	return 1
}

func isLoopback(addr ma.Multiaddr) bool {
	if len(addr) == 0 {
		return false
	}
	switch addr[0].Code() {
	case ma.P_DNS, ma.P_DNS4, ma.P_DNS6:
		return addr[0].Value() == "localhost"
	}
	return manet.IsIPLoopback(addr)
}

func hasProtocol(addr ma.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == code })
}

// loopbackOnly reports whether the node was told to listen on loopback alone.
func (n *Network) loopbackOnly() bool {
	return len(n.listen) > 0 && !slices.ContainsFunc(n.listen, func(a ma.Multiaddr) bool { return !isLoopback(a) })
}
