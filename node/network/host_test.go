package network

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestNodeOnLoopbackDialsNothingElse(t *testing.T) {
	for text, want := range map[string]bool{
		"/ip4/127.0.0.1/tcp/1":         true,
		"/ip6/::1/udp/1/quic-v1":       true,
		"/dns4/localhost/tcp/1":        true,
		"/ip4/192.0.2.1/tcp/1":         false,
		"/ip4/10.0.0.1/udp/1/quic-v1":  false,
		"/dns4/node.example/tcp/1":     false,
		"/dnsaddr/node.example/tcp/80": false,
	} {
		addr := ma.StringCast(text)
		if got := (connGater{loopbackOnly: true}).InterceptAddrDial("", addr); got != want {
			t.Errorf("dialling %s: allowed is %v", text, got)
		}
		if _, err := (localResolver{}).ResolveDNSComponent(t.Context(), addr, 1); (err == nil) != want {
			t.Errorf("resolving %s gave %v", text, err)
		}
	}
}

func TestNearTCPIsDialledFirst(t *testing.T) {
	tcp, quic := ma.StringCast("/ip4/127.0.0.1/tcp/1"), ma.StringCast("/ip4/127.0.0.1/udp/1/quic-v1")
	for _, ranked := range rankAddrs([]ma.Multiaddr{quic, tcp}) {
		if (ranked.Delay == 0) != ranked.Addr.Equal(tcp) {
			t.Errorf("%s waits %v", ranked.Addr, ranked.Delay)
		}
	}
}
