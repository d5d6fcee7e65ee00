package call

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// How a deal takes the place of a tool's list price, on both sides.

// applyDeal gives a target the terms of the first live line for it. If there is none, it
// returns those that have ended and of which the caller has not been told.
func (p *Path) applyDeal(e *errand, to *target) (ended []*deal.Line, _ error) {
	if e.byURL() || e.once != nil && e.once.memo != nil { // a call that was sent before keeps its terms
		return nil, nil
	}
	lines, err := p.Deals.Lines(store.Consumer, to.Provider, to.Tool)
	for _, l := range lines {
		if l.IsLive(time.Now()) {
			to.Pricing, to.Deal, to.Line = l.Terms(to.Pricing), l.Deal, l.Key
			return nil, nil
		}
	}
	return lines, err
}

// useDeal is applyDeal for a call that is to be sent. The first after a deal's end is refused,
// as is one that began under it, so that the list price is never paid unasked.
func (p *Path) useDeal(e *errand, to *target) error {
	ended, err := p.applyDeal(e, to)
	if err != nil || to.Deal != "" || len(ended) == 0 && e.dealEnded == nil && !e.UnderDeal {
		return err
	}
	cause, keys := e.dealEnded, []string{}
	for _, l := range ended {
		cause, keys = cmp.Or(cause, l.ErrEnded()), append(keys, l.Key)
	}
	if cause == nil {
		cause = protocol.DealEnded.Errorf("the deal that was to set the price has ended")
	} else if err := p.Deals.Close(keys...); err != nil {
		return err
	}
	return protocol.DealEnded.Errorf("%v, so the call was not made", cause).
		WithHint("negotiate another, or call again for the list price: %s", to.Pricing.Words())
}

// endDeal takes a provider's word that a line has ended, and reports whether the call may go on.
func (p *Path) endDeal(e *errand, to target, refusal error) (again bool) {
	e.dealEnded = protocol.ProblemOf(refusal)
	return e.unbind() && p.Deals.Close(to.Line) == nil
}

// blameDeal says of a refusal that would come again for as long as a deal lasts how to be rid of it.
func blameDeal(to target, refusal error) error {
	if to.Deal == "" || !errors.Is(refusal, protocol.TooLarge) && !errors.Is(refusal, protocol.PriceChanged) {
		return refusal
	}
	return protocol.ProblemOf(refusal).
		WithHint("a deal sets this call's terms: `souk deals` shows what is left, and `souk deals waive %s` gives that up for the list price", to.Deal)
}

// honourDeal gives a job the terms of the deal that its envelope names.
func (p *Path) honourDeal(j *job) error {
	e := j.envelope
	lines, err := p.Deals.Lines(store.Provider, j.caller.Key, j.tool.Name)
	if err != nil {
		return errNoLedger()
	}
	lines = slices.DeleteFunc(lines, func(l *deal.Line) bool {
		return l.Deal != e.Deal || l.Pricing.Price != e.Price || l.Pricing.Per != e.Per
	})
	if len(lines) == 0 || e.Rail == "" { // the deal may be on its way here
		return protocol.Unavailable.Errorf("the provider has no deal %s for %q at that price, or not yet", e.Deal, j.tool.Name)
	}
	for _, l := range lines {
		if !l.IsLive(time.Now()) {
			continue
		} else if !j.tool.counts(l.Pricing.Unit()) {
			return protocol.PriceChanged.Errorf("the deal is in %s, which %q does not count", l.Pricing.Unit(), j.tool.Name)
		}
		j.pricing, j.line = l.Terms(j.pricing), l.Key
		return nil
	}
	return lines[0].Refuse(time.Unix(e.Time, 0))
}

// counts reports whether a tool's calls are measured in a unit, where "" is the call. In any
// other they would cost nothing, and use up nothing of a deal.
func (it *item) counts(unit string) bool {
	return unit == "" || unit == tool.Bytes || unit == it.Pricing.Unit() || unit == tool.Tokens && it.Model != ""
}

// CheckMeter reports why a buyer's calls of a tool could not be charged for at a price. A tool
// that the buyer is not offered passes, since it may be shared later.
func (s *Shelf) CheckMeter(name string, buyer protocol.Key, pricing tool.Pricing) error {
	if it := s.find(name, buyer); it != nil && !it.counts(pricing.Unit()) {
		return protocol.Mismatch.Errorf("%q does not count %s, so it cannot be sold by them", it.Name, pricing.Unit()).
			WithHint("price it per call, by bytes, or in the unit of its list price")
	}
	return nil
}

// usedOfDeal returns what a call takes from its line: itself, or the units that were charged for.
func usedOfDeal(pricing tool.Pricing, usage ahp.Usage, failure protocol.Kind, charge protocol.Amount) int64 {
	switch {
	case !isCharged(pricing, usage, failure):
		return 0
	case pricing.Per == "":
		return 1
	}
	return min(usage.In+usage.Out, pricing.Covers(charge))
}
