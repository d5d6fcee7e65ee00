package node_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/protocol/ahp"
)

func TestAProviderGivesNothingThatItsGatewayWouldNotChargeFor(t *testing.T) {
	g := startLaxGateway(t)
	var runs atomic.Int32
	provider := startAtLaxGateway(t, g, "", &runs)
	first, _, s := g.call(func(c *laxCall) { c.signed.Nonce = "same" })
	s.Reset() // so it is not settled
	for _, terms := range [][2]string{{"", "10"}, {ahp.RailFree, "10"}, {ahp.RailBalance, "9"}} {
		if last, _, _ := g.call(func(c *laxCall) { c.signed.Nonce, c.signed.Rail, c.signed.Ceiling = "same", terms[0], terms[1] }); last.Type != ahp.Abort {
			t.Errorf("an unpaid result was given again on the terms %q", terms)
		}
	}
	if again, _, _ := g.call(func(c *laxCall) { c.signed.Nonce = "same" }); !slices.Equal(first.Receipt, again.Receipt) {
		t.Errorf("on the first terms it got %+v", again)
	}

	hasty := costs(10 * sat)
	hasty.Timeout = 20 * time.Millisecond
	share(t, provider, hasty, counted(&runs))
	if last, _, _ := g.call(func(c *laxCall) { c.delay = 50 * time.Millisecond }); last.Type != ahp.Abort || runs.Load() != 1 {
		t.Errorf("a request that came late got %+v, after %d runs", last, runs.Load())
	}
}
