package nettest

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// serial makes the names of namespaces and cables unique.
var serial atomic.Int32

// A machine is a network namespace. Its first interface is eth0.
type machine struct {
	t     *testing.T
	name  string
	path  string
	ports int
}

func newMachine(t *testing.T, name string) *machine {
	t.Helper()
	needNamespaces(t)
	namespace := fmt.Sprint("m", serial.Add(1))
	if out, err := exec.Command("ip", "netns", "add", namespace).CombinedOutput(); err != nil {
		t.Fatalf("ip netns add: %v: %s", err, out)
	}
	m := &machine{t: t, name: name, path: scratch + "/netns/" + namespace}
	m.sh("ip link set lo up")
	return m
}

func (m *machine) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + m.path}, args...)...)
}

func (m *machine) sh(format string, args ...any) string {
	m.t.Helper()
	script := fmt.Sprintf(format, args...)
	out, err := m.command(context.Background(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s$ %s\n%v: %s", m.name, script, err, out)
	}
	return string(out)
}

// filter adds nftables rules at a hook, such as input, until unfilter.
func (m *machine) filter(hook string, rules ...string) {
	m.t.Helper()
	m.sh("nft 'table inet filter { chain %s { type filter hook %[1]s priority 0; %s; }; }'", hook, strings.Join(rules, "; "))
}

func (m *machine) unfilter() { m.sh("nft delete table inet filter") }

// counted returns what the filter's one counter has seen.
func (m *machine) counted() (packets, bytes int) {
	m.t.Helper()
	match := regexp.MustCompile(`packets (\d+) bytes (\d+)`).FindStringSubmatch(m.sh("nft list table inet filter"))
	packets, _ = strconv.Atoi(match[1])
	bytes, _ = strconv.Atoi(match[2])
	return packets, bytes
}

// A subnet is a switch, and the first three numbers of its machines' addresses.
type subnet struct {
	hub     *machine
	prefix  string
	gateway *machine // at .1, if there is one
}

func newSubnet(t *testing.T, prefix string) *subnet {
	t.Helper()
	s := &subnet{hub: newMachine(t, "switch"), prefix: prefix}
	s.hub.sh("ip link add name switch up type bridge mcast_snooping 0")
	return s
}

func (s *subnet) ip(host int) string { return fmt.Sprint(s.prefix, ".", host) }

// plug gives m its next interface, on this subnet.
func (s *subnet) plug(m *machine, host int) {
	m.t.Helper()
	s.hub.sh("ip link add name cable%d up master switch type veth peer name eth%d netns %s", serial.Add(1), m.ports, m.path)
	m.sh("ip addr add %s/24 dev eth%d; ip link set eth%[2]d up", s.ip(host), m.ports)
	m.ports++
	if s.gateway != nil {
		m.sh("ip route add default via %s", s.ip(1))
	}
}

// machine makes a machine on this subnet.
func (s *subnet) machine(name string, host int) *machine {
	s.hub.t.Helper()
	m := newMachine(s.hub.t, name)
	s.plug(m, host)
	return m
}

// blockMulticast makes the switch drop mDNS, as guest Wi-Fi does.
func (s *subnet) blockMulticast() {
	s.hub.sh("nft 'table bridge filter { chain forward { type filter hook forward priority 0; udp dport 5353 drop; }; }'")
}

// newInternet makes a subnet that libp2p takes for public, which it does not
// the ranges kept for examples. Packets for anywhere else vanish, unanswered.
func newInternet(t *testing.T) *subnet {
	t.Helper()
	s := newSubnet(t, "11.0.0")
	s.blockMulticast()
	s.gateway = s.machine("void", 1)
	s.gateway.filter("prerouting", "drop")
	return s
}

// How a NAT picks the outer port of a flow.
const (
	friendly = "masquerade"              // it keeps the inner one, so holes can be punched
	strict   = "masquerade fully-random" // a new one for each flow, so they cannot
)

// home makes the subnet 192.168.host.0/24, behind a NAT on this one.
func (s *subnet) home(host int, kind string) *subnet {
	s.hub.t.Helper()
	router := s.machine("router", host)
	home := newSubnet(s.hub.t, fmt.Sprint("192.168.", host))
	home.plug(router, 1)
	home.gateway = router
	router.sh("echo 1 > /proc/sys/net/ipv4/ip_forward")
	router.sh("nft 'table ip nat { chain out { type nat hook postrouting priority 100; oifname eth0 %s; }; }'", kind)
	router.filter("input", "iifname eth0 drop")
	return home
}

// forward makes a home's router pass a TCP port on to a machine inside.
func (s *subnet) forward(port, host, innerPort int) {
	s.gateway.sh("nft 'table ip nat { chain in { type nat hook prerouting priority -100; iifname eth0 tcp dport %d dnat to %s:%d; }; }'",
		port, s.ip(host), innerPort)
}
