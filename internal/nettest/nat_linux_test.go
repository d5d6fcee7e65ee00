package nettest

import (
	"bufio"
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// twoHomes makes a private network of a public member, and a and b behind a NAT each.
func twoHomes(t *testing.T, kind string) (public, a, b *node) {
	internet := newInternet(t)
	public = internet.machine("public", 10).node().up()
	a = internet.home(20, kind).machine("a", 2).node().join(public)
	b = internet.home(30, kind).machine("b", 2).node().join(public)
	return public, a, b
}

// meet has b find and call a's tool, and then a call b's.
func meet(a, b *node) {
	a.t.Helper()
	a.share()
	b.share()
	b.awaitTool(a)
	b.calls(a)
	a.calls(b)
}

func TestRelayCarriesEverything(t *testing.T) {
	t.Parallel()
	public, a, b := twoHomes(t, strict)
	meet(a, b)
	a.awaitPath(b, relayed)
	b.awaitPath(a, relayed)
	a.awaitPath(public, direct)

	b.souk("call", "upper@"+a.key, "--data", "x")
	b.souk("rate", "last", "5")
	a.calls(b)
	a.souk("rate", "last", "4")
	a.awaitRating(a)
	b.awaitRating(b)

	// libp2p's relays stop at 128 KiB by default.
	const lines = 3_000_000
	a.souk("share", "count", "--", "seq", strconv.Itoa(lines))
	var want []byte
	for i := range int64(lines) {
		want = append(strconv.AppendInt(want, i+1, 10), '\n')
	}
	if got := b.souk("call", "count@"+a.key); got != string(want) {
		t.Errorf("got %d bytes that are not the %d sent", len(got), len(want))
	}
	b.awaitPath(a, relayed)
}

func TestHolePunchingMakesThePathDirect(t *testing.T) {
	t.Parallel()
	public, a, b := twoHomes(t, friendly)
	meet(a, b)
	a.awaitPath(b, direct)
	b.awaitPath(a, direct)
	public.souk("down")
	b.calls(a)
}

func TestJoinThroughAThirdMembersRelay(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	public := internet.machine("public", 10).node().up()
	admin := internet.home(20, strict).machine("admin", 2).node()
	admin.souk("join", ask[map[string]any](public, "invite", "--admin")["token"].(string))
	admin.share()
	admin.await("p2p-circuit", "status", "--json")
	admin.status()

	joiner := internet.home(30, strict).machine("joiner", 2).node().join(admin)
	joiner.calls(admin)
	joiner.awaitPath(admin, relayed)
	joiner.awaitPath(public, direct)
}

func TestJoinWhenOnlyTheJoinerIsReachable(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	laptop := internet.home(20, strict).machine("laptop", 2).node().up()
	laptop.share()
	server := internet.machine("server", 10).node()

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	join := server.program(ctx, "join", laptop.invite())
	stderr, err := join.StderrPipe()
	if err == nil {
		err = join.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	pasted := false
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		t.Log(lines.Text())
		if line := regexp.MustCompile(`souk (connect( /\S+)+)$`).FindStringSubmatch(lines.Text()); line != nil && !pasted {
			laptop.souk(strings.Fields(line[1])...)
			pasted = true
		}
	}
	if err := join.Wait(); err != nil || !pasted {
		t.Fatalf("join: %v; it printed a line to paste: %v", err, pasted)
	}
	server.calls(laptop)

	// Only the laptop can dial, so it must be the one that remembers.
	server.souk("down")
	server.up()
	server.awaitPath(laptop, direct)
}

func TestOnlyWebSocketOnOnePortGetsThrough(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	public := internet.machine("public", 10).node().up(
		"--listen", "/ip4/0.0.0.0/tcp/7685", "--listen", "/ip4/0.0.0.0/udp/7685/quic-v1", "--listen", "/ip4/0.0.0.0/tcp/80/ws")
	office := internet.home(20, strict)
	office.gateway.filter("forward", "ct state established accept", "tcp dport 80 accept", "drop")
	desk := office.machine("desk", 2).node().join(public)
	outside := internet.home(30, strict).machine("outside", 2).node().join(public)
	meet(desk, outside)
	desk.awaitPath(public, direct)
	desk.awaitPath(outside, relayed)
}

func TestAnnounceBehindAPortForward(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	home := internet.home(20, strict)
	home.forward(4000, 2, 7685)
	container := home.machine("container", 2).node().up("--announce", "/ip4/"+internet.ip(20)+"/tcp/4000")
	friend := internet.home(30, strict).machine("friend", 2).node().join(container)
	meet(container, friend)
	friend.awaitPath(container, direct)
	if faults := container.faults(); faults != "" {
		t.Errorf("doctor finds fault with an address that works:\n%s", faults)
	}
}

func TestDoctorNamesAnUnreachableAddress(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	wrong := "/ip4/" + internet.ip(20) + "/tcp/4000" // the port is not forwarded
	container := internet.home(20, strict).machine("container", 2).node().up("--network", "bazaar", "--announce", wrong)
	friend := internet.machine("friend", 10).node().up("--network", "bazaar", "--peer", wrong+"/p2p/"+container.status().PeerID)
	container.awaitFault(regexp.QuoteMeta(internet.ip(20)))
	friend.awaitFault(regexp.QuoteMeta(internet.ip(20)))
}
