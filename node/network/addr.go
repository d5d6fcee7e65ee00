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

// reach ranks one of the node's own addresses by how well it serves someone else.
func (n *Network) reach(addr ma.Multiaddr) int {
	switch {
	case isRelayed(addr):
		return 1
	case slices.ContainsFunc(n.announce, addr.Equal):
		return 4
	case isLoopback(addr):
		return 0
	case manet.IsPublicAddr(addr):
		return 3
	}
	return 2
}

func isRelayed(addr ma.Multiaddr) bool { return hasProtocol(addr, ma.P_CIRCUIT) }

// relayOf returns the relay in an address that goes through one.
func relayOf(addr ma.Multiaddr) (*peer.AddrInfo, bool) {
	before, circuit := ma.SplitFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	info, err := peer.AddrInfoFromP2pAddr(before)
	return info, circuit != nil && err == nil
}

// quicTwin returns the QUIC address on the port of a plain TCP one, or nil.
func quicTwin(addr ma.Multiaddr) ma.Multiaddr {
	if len(addr) < 2 || addr[1].Code() != ma.P_TCP || len(addr) > 2 && addr[2].Code() != ma.P_P2P {
		return nil
	}
	return ma.Join(addr[:1], ma.StringCast("/udp/"+addr[1].Value()+"/quic-v1"), addr[2:])
}

func addrTexts(addrs []ma.Multiaddr) []string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String()
	}
	return texts
}

// readableAddrs passes over the addresses that it cannot read.
func readableAddrs(texts []string) (addrs []ma.Multiaddr) {
	for _, text := range texts {
		parsed, _ := parseAddrs([]string{text})
		addrs = append(addrs, parsed...)
	}
	return addrs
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
