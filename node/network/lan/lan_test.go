package lan

// Nothing here opens a socket. The tests that do are in internal/nettest.

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"
	ma "github.com/multiformats/go-multiaddr"
)

func addrs(list string) (all []ma.Multiaddr) {
	for s := range strings.FieldsSeq(list) {
		all = append(all, ma.StringCast(s))
	}
	return all
}

func testMachine() machine {
	in := func(name string, flags net.Flags, subnets ...string) iface {
		i := iface{Interface: net.Interface{Name: name, Flags: flags}}
		for _, s := range subnets {
			i.subnets = append(i.subnets, netip.MustParsePrefix(s))
		}
		return i
	}
	return machine{
		in("lo", net.FlagLoopback|net.FlagMulticast, "127.0.0.1/8", "::1/128"),
		in("eth0", net.FlagMulticast, "192.168.1.5/24", "fd00::5/64"),
		in("wlan0", net.FlagMulticast, "10.0.0.5/24"),
		in("wg0", 0, "10.9.0.5/24"),
	}
}

func TestPlaces(t *testing.T) {
	for listen, want := range map[string]string{
		"/ip4/127.0.0.1/tcp/1 /ip6/::1/tcp/1": "",
		"/ip4/10.9.0.5/tcp/1":                 "",
		"/ip4/10.0.0.5/tcp/1":                 "wlan0 true [/ip4/10.0.0.5/tcp/1];",
		"/ip6/::/tcp/1":                       "eth0 false [/ip6/fd00::5/tcp/1];",
		"/ip4/0.0.0.0/tcp/1/ws /p2p-circuit":  "eth0 true [/ip4/192.168.1.5/tcp/1/ws];wlan0 true [/ip4/10.0.0.5/tcp/1/ws];",
	} {
		got := ""
		for _, p := range testMachine().places(addrs(listen)) {
			got += fmt.Sprintf("%s %v %v;", p.Name, p.v4, p.listen)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", listen, got, want)
		}
	}
}

func TestExpand(t *testing.T) {
	got := expand(addrs("/ip6/::/udp/1/quic-v1 /ip4/10.0.0.5/tcp/2"), testMachine().addrs())
	if want := addrs("/ip6/::1/udp/1/quic-v1 /ip6/fd00::5/udp/1/quic-v1 /ip4/10.0.0.5/tcp/2"); !slices.EqualFunc(got, want, ma.Multiaddr.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlySendersOnTheLinkAreHeard(t *testing.T) {
	l := &link{place: place{iface: testMachine()[1]}}
	for from, want := range map[string]bool{
		"192.168.1.9": true, "fd00::9": true, "fe80::9%eth0": true,
		"10.0.0.9": false, "203.0.113.9": false, "fe80::9%wlan0": false,
	} {
		if got := l.isLocal(netip.MustParseAddr(from)); got != want {
			t.Errorf("%s: got %v", from, got)
		}
	}
}

func TestAnnouncementKeepsPlainAddressesThatFit(t *testing.T) {
	id := test.RandPeerIDFatal(t)
	plain := slices.Repeat(addrs("/ip6/fd00:1111:2222:3333:4444:5555:6666:7777/udp/65535/quic-v1"), 100)
	odd := addrs("/dns4/example.com/tcp/1 /ip4/10.0.0.1/tcp/1/p2p/" + id.String() + "/p2p-circuit")
	packet, err := announcement{AddrInfo: peer.AddrInfo{ID: id, Addrs: append(odd, plain...)}, network: "n", leaving: true}.pack()
	if err != nil || len(packet) > 1232 { // what IPv6 carries on any link
		t.Fatalf("%d bytes, %v", len(packet), err)
	}
	asks, a := parse(packet)
	if asks || a == nil || a.ID != id || a.network != "n" || !a.leaving || !slices.EqualFunc(a.Addrs, plain[:maxAddrs-len(odd)], ma.Multiaddr.Equal) {
		t.Errorf("got %v, %+v", asks, a)
	}
}

func FuzzParse(f *testing.F) {
	question, _ := packQuestion()
	answer, _ := announcement{AddrInfo: peer.AddrInfo{ID: test.RandPeerIDFatal(f), Addrs: addrs("/ip4/10.0.0.1/tcp/1")}}.pack()
	f.Add(question)
	f.Add(answer)
	f.Fuzz(func(t *testing.T, packet []byte) {
		if asks, a := parse(packet); a != nil && (asks || a.ID == "" || len(a.Addrs) > maxAddrs) {
			t.Errorf("got %v, %+v", asks, a)
		}
	})
}

func TestWhatIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNeighbours()
		s := Sighting{Peer: peer.AddrInfo{ID: "a", Addrs: addrs("/ip4/10.0.0.1/tcp/1")}}
		once := func(why string) {
			t.Helper()
			if !n.add(s) || n.add(s) {
				t.Errorf("%s: not reported exactly once", why)
			}
		}
		once("new")
		s.Peer.Addrs = addrs("/ip4/10.0.0.2/tcp/1")
		once("moved")
		s.Foreign = true
		once("in another network")
		n.reportAgain()
		once("searched for")
		time.Sleep(reportEvery)
		once("later")

		time.Sleep(3*n.round() + time.Second)
		if seen, foreign := n.list(); len(seen)+len(foreign) > 0 {
			t.Error("a silent node is still listed")
		}
	})
}

func TestAFloodIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, reports := newNeighbours(), 0
		for i := range 10_000 {
			if n.add(Sighting{Peer: peer.AddrInfo{ID: peer.ID(fmt.Sprint(i))}}) {
				reports++
			}
		}
		if seen, _ := n.list(); len(seen) > maxNeighbours || reports > maxNeighbours {
			t.Errorf("%d remembered, %d reported", len(seen), reports)
		}
		time.Sleep(time.Second)
		if !n.add(Sighting{Peer: peer.AddrInfo{ID: "9999"}}) {
			t.Error("a node that was passed over is not reported afterwards")
		}
	})
}
