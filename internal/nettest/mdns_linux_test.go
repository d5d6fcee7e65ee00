package nettest

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/souk/souk/node/network/lan"
	"github.com/souk/souk/protocol"
)

func newPeerID() peer.ID { return protocol.GenerateSigner().Key().PeerID() }

// A station is package lan running in the test's own process, and what it has reported.
type station struct {
	*lan.Service
	id peer.ID

	mu    sync.Mutex
	found map[peer.ID][]lan.Sighting
	lost  []netip.Addr
}

func newStation(t *testing.T, network, listen string) *station {
	s := &station{id: newPeerID(), found: map[peer.ID][]lan.Sighting{}}
	s.Service = lan.Start(lan.Config{
		Self: s.id, Network: network,
		Listen: func() []ma.Multiaddr { return []ma.Multiaddr{ma.StringCast(listen)} },
		Found: func(seen lan.Sighting) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.found[seen.Peer.ID] = append(s.found[seen.Peer.ID], seen)
		},
		Moved: func(lost []netip.Addr) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.lost = append(s.lost, lost...)
		},
	})
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *station) sightings(id peer.ID) []lan.Sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.found[id])
}

func (s *station) saw(id peer.ID, addr string) bool {
	return slices.ContainsFunc(s.sightings(id), func(seen lan.Sighting) bool {
		return len(seen.Peer.Addrs) == 1 && seen.Peer.Addrs[0].String() == addr
	})
}

// The steps share the namespace of the test's own process, so they take turns.
func TestMulticastDNS(t *testing.T) {
	t.Parallel()
	const everywhere = "/ip4/0.0.0.0/tcp/1"
	step := func(name string, run func(*testing.T, *machine)) {
		t.Run(name, func(t *testing.T) {
			first, second := newSubnet(t, "192.168.1"), newSubnet(t, "192.168.2")
			here := &machine{t: t, name: "here", path: "/proc/1/ns/net"}
			first.plug(here, 5)
			second.plug(here, 5)
			t.Cleanup(func() { here.sh("ip link del eth0; ip link del eth1; nft flush ruleset") })
			run(t, here)
		})
	}

	step("only where it listens", func(t *testing.T, here *machine) {
		here.filter("output", "oifname eth1 udp dport 5353 counter")
		loopback := newStation(t, "n", "/ip4/127.0.0.1/tcp/1")
		a, b := newStation(t, "n", "/ip4/192.168.1.5/tcp/1"), newStation(t, "other", "/ip4/192.168.1.5/tcp/2")
		eventually(t, "they meet", func() bool { return a.saw(b.id, "/ip4/192.168.1.5/tcp/2") })
		if s := a.Status(); !slices.Equal(s.Interfaces, []string{"eth0"}) || s.Trouble != "" || len(s.Seen) > 0 ||
			!slices.Equal(s.Foreign, []peer.ID{b.id}) || !a.sightings(b.id)[0].Foreign {
			t.Errorf("status %+v, sightings %v", s, a.sightings(b.id))
		}
		if s := loopback.Status(); len(s.Interfaces)+len(s.Seen)+len(s.Foreign) > 0 {
			t.Errorf("on loopback: %+v", s)
		}
		if packets, _ := here.counted(); packets > 0 {
			t.Errorf("%d packets on the other interface", packets)
		}
		b.Close()
		eventually(t, "the goodbye is heard", func() bool { return len(a.Status().Foreign) == 0 })
	})

	step("a device finds a hub", findsHub)

	step("addresses change", func(t *testing.T, here *machine) {
		a, b := newStation(t, "n", everywhere), newStation(t, "n", everywhere)
		eventually(t, "they meet", func() bool { return a.saw(b.id, "/ip4/192.168.1.5/tcp/1") })
		here.renumber("10.0.0.7")
		eventually(t, "they meet again", func() bool { return a.saw(b.id, "/ip4/10.0.0.7/tcp/1") })
		a.Close()
		if want := []netip.Addr{netip.MustParseAddr("192.168.1.5")}; !slices.Equal(a.lost, want) {
			t.Errorf("lost %v, want %v", a.lost, want)
		}
	})

	step("a firewall comes and goes", func(t *testing.T, here *machine) {
		here.filter("output", "udp dport 5353 drop")
		a := newStation(t, "n", everywhere)
		eventually(t, "trouble is noticed", func() bool {
			return a.Status().Trouble == "multicast cannot be sent on eth0 (operation not permitted); multicast cannot be sent on eth1 (operation not permitted)"
		})
		here.unfilter()
		eventually(t, "trouble is over", func() bool { return a.Status().Trouble == "" })
	})

	step("fifty meet and fall silent", func(t *testing.T, here *machine) {
		here.filter("output", "udp dport 5353 counter")
		var all []*station
		for range 50 {
			all = append(all, newStation(t, "n", "/ip4/192.168.1.5/tcp/1"))
		}
		eventually(t, "each has seen all", func() bool {
			return !slices.ContainsFunc(all, func(s *station) bool { return len(s.Status().Seen) < len(all)-1 })
		})
		last, since := 0, time.Now()
		eventually(t, "five seconds pass in silence", func() bool {
			if packets, _ := here.counted(); packets != last {
				last, since = packets, time.Now()
			}
			return time.Since(since) > 5*time.Second
		})
		packets, bytes := here.counted()
		t.Logf("meeting took %d packets, %d bytes", packets, bytes)

		before := len(all[0].sightings(all[1].id))
		all[0].Search()
		eventually(t, "a search reports a known node again", func() bool { return len(all[0].sightings(all[1].id)) > before })
	})

	step("a noisy neighbour", func(t *testing.T, here *machine) {
		here.filter("output", "udp sport 5353 counter")
		start := time.Now()
		a := newStation(t, "n", "/ip4/192.168.1.5/tcp/1")
		conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.IPv4(192, 168, 1, 5)}, &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: 5353})
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		say := func(m dns.Message) {
			packet, err := m.Pack()
			if err == nil {
				_, err = conn.Write(packet)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		mixed := newPeerID()
		eventually(t, "of many addresses, only the one on the subnet is passed on", func() bool {
			say(dns.Message{Header: dns.Header{Response: true}, Answers: []dns.Resource{{
				Header: dns.ResourceHeader{Name: dns.MustNewName(mixed.String() + "._souk._udp.local."), Class: dns.ClassINET, TTL: 120},
				Body: &dns.TXTResource{TXT: []string{"net=n", "addr=/ip4/127.0.0.1/tcp/1", "addr=/ip4/11.0.0.1/tcp/1",
					"addr=/ip4/192.168.2.9/tcp/1", "addr=/dns4/example.com/tcp/1", "addr=/ip4/192.168.1.9/tcp/1"}},
			}}})
			return a.saw(mixed, "/ip4/192.168.1.9/tcp/1")
		})

		for range 5000 {
			say(dns.Message{Questions: []dns.Question{{Name: dns.MustNewName("_souk._udp.local."), Type: dns.TypePTR, Class: dns.ClassINET}}})
		}
		if packets, _ := here.counted(); packets > 2*(1+int(time.Since(start).Seconds())) {
			t.Errorf("%d packets sent in %v", packets, time.Since(start))
		}
	})
}
