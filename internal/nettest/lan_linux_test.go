package nettest

import (
	"regexp"
	"strings"
	"testing"
)

const lanPrefix = "192.168.1"

// renumber gives a machine another address, as a DHCP server may.
func (m *machine) renumber(ip string) {
	m.sh("ip -4 addr flush dev eth0; ip addr add %s/24 dev eth0", ip)
}

// fourCommands runs the README's first example, pasting what invite prints.
func fourCommands(lan *subnet) (laptop, pi *node) {
	t := lan.hub.t
	laptop, pi = lan.machine("laptop", 10).node(), lan.machine("pi", 11).node()
	laptop.share()
	pi.souk("join", regexp.MustCompile(`souk1\w+`).FindString(laptop.souk("invite")))
	if got := pi.souk("call", "upper", "--data", "hello"); strings.TrimSpace(got) != "HELLO" {
		t.Fatalf("got %q", got)
	}
	laptop.status()
	pi.awaitPath(laptop, direct)
	return laptop, pi
}

func TestFourCommandsWithNoRouteOut(t *testing.T) {
	t.Parallel()
	laptop, pi := fourCommands(newSubnet(t, lanPrefix))
	if faults := laptop.faults() + pi.faults(); faults != "" {
		t.Errorf("doctor finds fault with a sound LAN:\n%s", faults)
	}
}

func TestNoPacketIsAddressedBeyondTheLAN(t *testing.T) {
	t.Parallel()
	lan := newSubnet(t, lanPrefix)
	lan.gateway = lan.machine("gateway", 1)
	lan.gateway.filter("prerouting", "meta pkttype host counter drop") // also counts what is for the gateway itself, such as NAT-PMP

	laptop, pi := fourCommands(lan)
	pi.souk("rate", "last", "5")
	laptop.awaitRating(laptop)
	pi.faults()
	laptop.souk("down")
	pi.awaitPath(laptop, none)
	laptop.up()
	pi.awaitPath(laptop, direct)
	if packets, _ := lan.gateway.counted(); packets != 0 {
		t.Errorf("%d packets went to the gateway", packets)
	}

	pi.up("--peer", "/ip4/11.0.0.9/tcp/7685/p2p/"+newPeerID().String())
	eventually(t, "the gateway counts a packet that is meant to leave", func() bool {
		packets, _ := lan.gateway.counted()
		return packets > 0
	})
}

func TestOpenNetworkMeetsUnaidedAndAgainAfterRenumbering(t *testing.T) {
	t.Parallel()
	lan := newSubnet(t, lanPrefix)
	a := lan.machine("a", 10).node().up("--network", "bazaar")
	b := lan.machine("b", 11).node().up("--network", "bazaar")
	other := lan.machine("other", 12).node().up("--network", "elsewhere")
	a.share("--public")
	b.awaitTool(a)
	b.calls(a)
	other.awaitFault(`(?i)(another|other|different) network`)
	if peers := other.status().Peers; len(peers) > 0 {
		t.Errorf("a node of another network has the peers %v", peers)
	}

	a.renumber("10.1.2.20")
	b.renumber("10.1.2.21")
	a.await(`/ip4/10\.1\.2\.20/`, "status")
	b.await("HELLO", "call", "upper@"+a.key, "--data", "hello")
}

func TestNodesMeetWhenTheCableIsPluggedIn(t *testing.T) {
	t.Parallel()
	lan := newSubnet(t, lanPrefix)
	a := lan.machine("a", 10).node().up("--network", "bazaar")
	b := newMachine(t, "b").node().up("--network", "bazaar")
	lan.plug(b.machine, 11)
	b.awaitPath(a, direct)
}

func TestNodesMeetOverIPv6Alone(t *testing.T) {
	t.Parallel()
	lan := newSubnet(t, lanPrefix)
	var nodes []*node
	for i, name := range []string{"a", "b"} {
		m := lan.machine(name, 10+i)
		m.sh("ip -4 addr flush dev eth0; ip addr add fd00::%d/64 dev eth0", 10+i)
		nodes = append(nodes, m.node().up("--network", "bazaar"))
	}
	nodes[0].awaitPath(nodes[1], direct)
}

func TestTokenWithStaleAddresses(t *testing.T) {
	t.Parallel()
	lan := newSubnet(t, lanPrefix)
	laptop := lan.machine("laptop", 10).node().up()
	laptop.share()
	token := laptop.invite()
	laptop.renumber(lan.ip(20))
	pi := lan.machine("pi", 11).node()
	pi.souk("join", token)
	pi.calls(laptop)
}

func TestDoctorNamesBlockedMulticast(t *testing.T) {
	t.Parallel()
	for name, block := range map[string]func(*subnet, *machine){
		"going out":     func(_ *subnet, m *machine) { m.filter("output", "udp dport 5353 drop") },
		"coming in":     func(_ *subnet, m *machine) { m.filter("input", "udp dport 5353 drop") },
		"by the switch": func(s *subnet, _ *machine) { s.blockMulticast() },
		"no such flag":  func(_ *subnet, m *machine) { m.sh("ip link set eth0 multicast off") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lan := newSubnet(t, lanPrefix)
			blocked := lan.machine("blocked", 11)
			block(lan, blocked)
			n := blocked.node().up("--network", "bazaar")
			n.awaitFault(`(?i)multicast`)

			// An address given by hand gets round it.
			other := lan.machine("other", 10).node().up("--network", "bazaar")
			n.souk("connect", "/ip4/"+lan.ip(10)+"/tcp/7685/p2p/"+other.status().PeerID)
			n.awaitPath(other, direct)
		})
	}
}
