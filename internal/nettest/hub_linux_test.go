package nettest

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
)

// findsHub is a step of TestMulticastDNS, in which the test's own process is a device.
func findsHub(t *testing.T, here *machine) {
	lan := newSubnet(t, "192.168.3")
	lan.plug(here, 5)
	t.Cleanup(func() { here.sh("ip link del eth2") })
	pi := lan.machine("pi", 11)
	pi.filter("output", "udp dport 5353 counter")
	hub := pi.node().up("--listen", "/ip4/127.0.0.1/tcp/0", "--hub")
	if out := hub.souk("status"); !strings.Contains(out, "http://127.0.0.1:7687") {
		t.Errorf("by default:\n%s", out)
	}
	hub.souk("down")
	if packets, _ := pi.counted(); packets > 0 {
		t.Errorf("a hub on loopback sent %d packets", packets)
	}

	started := ask[map[string]any](hub, "up", "--detach", "--hub-clear")
	group := &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: 5353}
	eth2, _ := net.InterfaceByName("eth2")
	question, _ := (&dns.Message{Questions: []dns.Question{{Name: dns.MustNewName("_souk-hub._tcp.local."), Type: dns.TypePTR, Class: dns.ClassINET}}}).Pack()
	for asker, listen := range map[string]func() (*net.UDPConn, error){
		"an mDNS client": func() (*net.UDPConn, error) { return net.ListenMulticastUDP("udp4", eth2, group) },
		"a plain client": func() (*net.UDPConn, error) { return net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(lan.ip(5))}) },
	} {
		conn, err := listen()
		if err != nil {
			t.Fatal(err)
		}
		var answer dns.Message
		eventually(t, asker+" is answered", func() bool {
			packet := make([]byte, 1500)
			conn.WriteTo(question, group)
			conn.SetReadDeadline(time.Now().Add(time.Second))
			n, _ := conn.Read(packet)
			return answer.Unpack(packet[:n]) == nil && answer.Response
		})
		conn.Close()
		var ip netip.Addr
		var port uint16
		var text []string
		for _, record := range answer.Answers {
			switch r := record.Body.(type) {
			case *dns.AResource:
				ip = netip.AddrFrom4(r.A)
			case *dns.SRVResource:
				port = r.Port
			case *dns.TXTResource:
				text = r.TXT
			}
		}
		url, did := fmt.Sprintf("http://%s:%d", ip, port), started["did"].(string)
		if url != "http://"+lan.ip(11)+":7687" || !slices.Equal(text, []string{"did=" + did, "scheme=http"}) {
			t.Fatalf("%s found %s, with %q", asker, url, text)
		}
		if out := here.sh("curl -sf --noproxy '*' %s/time?nonce=1", url); !strings.Contains(out, did) || !strings.Contains(hub.souk("status"), url) {
			t.Errorf("the time is %s; or the status lacks %s", out, url)
		}
	}
}
