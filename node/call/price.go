package call

import (
	"cmp"
	"sync"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What a call costs, on the provider's side.

// ceilingOf returns the most that a call on these terms can cost. Both sides work it out alike.
func ceilingOf(pricing tool.Pricing, e *ahp.Envelope, hasInput bool) protocol.Amount {
	if hasInput && e.MaxIn == 0 {
		return pricing.CeilingFor(-1, e.MaxOut)
	}
	return pricing.CeilingFor(e.MaxIn, e.MaxOut)
}

// price sets the job's ceiling, which stays 0 for a call that is free, and holds its work to that.
func (p *Path) price(j *job) error {
	if j.pricing = j.tool.Pricing; j.envelope.Deal != "" {
		if err := p.honourDeal(j); err != nil {
			return err
		}
	}
	pricing, e := j.pricing, j.envelope
	if pricing.Price == 0 {
		return nil
	}
	ceiling := ceilingOf(pricing, e, j.body != nil || j.request.size > 0)
	switch covered := pricing.Covers(ceiling); pricing.Unit() {
	case tool.Tokens:
		j.maxTokens, j.result.maxOut = min(cmp.Or(e.MaxOut, covered), covered), MaxResult
	case tool.Bytes:
		in := max(j.request.size, j.request.exact)
		if in >= covered {
			return protocol.TooLarge.Errorf("a call of %q is at most %d bytes, in and out", j.tool.Name, covered)
		}
		j.request.maxIn, j.result.maxOut = min(cmp.Or(e.MaxIn, covered), covered), min(cmp.Or(e.MaxOut, covered), covered-in)
	}
	switch {
	case j.tender != nil:
		return p.priceTendered(j, ceiling)
	case j.caller.Key == p.self && !j.unmatched, j.takeFreeCall(pricing.Free):
	case e.Rail == "", e.Rail == ahp.RailFree && j.relayed != nil:
		return protocol.PaymentRequired.Errorf("%q costs %s", j.tool.Name, pricing.Words())
	case j.relayed != nil:
		return j.priceRelayed(ceiling)
	case e.Price < pricing.Price || e.Per != pricing.Per || e.MaxCharge() < ceiling:
		return protocol.PriceChanged.Errorf("%q now costs %s, and this call up to %v sat", j.tool.Name, pricing.Words(), ceiling)
	default:
		j.ceiling, j.rail, j.payer = ceiling, ahp.RailBalance, pay.CallerIn(p.Network, j.caller.Key).Balance()
	}
	return nil
}

// usage is what the receipt says the call used.
func (j *job) usage() ahp.Usage {
	if j.result.usage.Unit != "" && j.pricing.Unit() != tool.Bytes {
		return j.result.usage
	}
	// A model reports its tokens last, and streams about one in each piece until then.
	if j.pricing.Unit() == tool.Tokens && j.failure != nil && j.failure.Is(protocol.Cancelled) {
		return ahp.Usage{Out: min(j.result.pieces, (j.result.size+3)/4), Unit: tool.Tokens}
	}
	return ahp.Usage{In: j.request.size, Out: j.result.size}
}

// charge is what the call that has run costs.
func (j *job) charge() protocol.Amount {
	return mostCharged(j.pricing, j.ceiling, j.usage(), j.failureKind())
}

func (j *job) failureKind() protocol.Kind {
	if j.failure == nil {
		return ""
	}
	return j.failure.Kind()
}

// isCharged reports whether a call that ended so is paid for. A failure is not, unless the
// caller broke off or passed its own bound; and if it is metered, had output before that.
func isCharged(pricing tool.Pricing, usage ahp.Usage, failure protocol.Kind) bool {
	return failure == "" || (failure == protocol.Cancelled || failure == protocol.TooLarge) && (pricing.Per == "" || usage.Out > 0)
}

// mostCharged returns what a call may cost that ended so.
func mostCharged(pricing tool.Pricing, ceiling protocol.Amount, usage ahp.Usage, failure protocol.Kind) protocol.Amount {
	if !isCharged(pricing, usage, failure) {
		return 0
	}
	return min(ceiling, pricing.Charge(usage.In+usage.Out, usage.Unit))
}

// freeCalls counts the use of a tool's free quota in the present period. Keys cost nothing,
// so strangers share one.
type freeCalls struct {
	mu    sync.Mutex
	since time.Time
	used  map[protocol.Key]int64
}

// takeFreeCall reports whether the caller had one left.
func (j *job) takeFreeCall(quota tool.Quota) bool {
	j.returnFree = j.tool.freeCalls.take(j.caller, quota)
	return j.returnFree != nil
}

// returnUnusedFreeCall gives back the free call of a job whose tool did not start.
func (j *job) returnUnusedFreeCall() {
	if j.returnFree != nil && !j.started {
		j.returnFree()
	}
}

// take counts a call and returns how to undo that, or returns nil if none is left.
func (f *freeCalls) take(c caller, quota tool.Quota) (undo func()) {
	if quota.Calls == 0 {
		return nil
	}
	if !c.Known {
		c.Key = protocol.Key{}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.used == nil || time.Since(f.since) >= quota.Period() {
		f.since, f.used = time.Now(), map[protocol.Key]int64{}
	}
	used := f.used // of this period
	if used[c.Key] >= quota.Calls {
		return nil
	}
	used[c.Key]++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		used[c.Key]--
	}
}
