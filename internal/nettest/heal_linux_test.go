package nettest

import (
	"strings"
	"testing"
	"time"
)

// These tests are on the internet, where no multicast helps nodes to meet again.

func TestPartitionHealsByItself(t *testing.T) {
	t.Parallel()
	internet := newInternet(t)
	founder := internet.machine("founder", 10).node().up()
	near := internet.machine("near", 11).node().join(founder)
	far := internet.machine("far", 20).node().join(founder)
	rogue := internet.machine("rogue", 21).node().join(founder)
	meet(founder, near)
	meet(far, rogue)

	const west, east = "{ 11.0.0.10, 11.0.0.11 }", "{ 11.0.0.20, 11.0.0.21 }"
	for _, n := range []*node{far, rogue} {
		n.filter("input", "ip saddr "+west+" drop")
	}
	for _, n := range []*node{founder, near} {
		n.filter("input", "ip saddr "+east+" drop")
	}
	for _, n := range []*node{founder, near} {
		far.awaitPath(n, none)
		n.awaitPath(far, none)
	}
	near.calls(founder)
	near.souk("rate", "last", "5")
	far.calls(rogue)
	far.souk("rate", "last", "1")
	founder.souk("kick", rogue.key)
	rogue.calls(far) // far has not heard

	for _, n := range []*node{founder, near, far, rogue} {
		n.unfilter()
	}
	far.awaitRating(founder)
	near.awaitRating(rogue)
	far.awaitPath(rogue, none)
	far.calls(founder)
	if out, err := rogue.try("call", "upper@"+far.key, "--data", "hello"); err == nil || strings.Contains(out, "HELLO") {
		t.Errorf("a kicked member's call gave %q, %v", out, err)
	}
}

func TestRestartWithEveryPeerDown(t *testing.T) {
	internet := newInternet(t)
	a := internet.machine("a", 10).node().up()
	b := internet.machine("b", 11).node().join(a)
	n := internet.home(20, strict).machine("n", 2).node().join(a) // nobody can dial it
	n.awaitPath(b, direct)
	for _, peer := range []*node{a, b} {
		peer.souk("down")
		peer.filter("input", "drop") // a dial hangs, as to a machine that is off
	}

	// Timed before the other tests start. Load can only slow a start, so the best counts.
	best := patience
	for try := 0; try < 10 && best > time.Second; try++ {
		n.souk("down")
		start := time.Now()
		n.up()
		best = min(best, time.Since(start))
	}
	if t.Logf("ready in %v", best); best > time.Second {
		t.Error("that is over a second")
	}
	t.Parallel()

	n.share()
	n.awaitFault(`no answer at /ip4/11\.0\.0\.1[01]`)
	for _, peer := range []*node{a, b} {
		peer.unfilter()
		peer.up()
	}
	n.awaitPath(a, direct)
	n.awaitPath(b, direct)
	b.awaitTool(n)
	b.calls(n)
}
