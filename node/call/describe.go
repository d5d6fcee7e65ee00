package call

import (
	"context"
	"slices"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// Describe returns a request's tool as listed by the provider that would get the call
// now, or the refusal that the call would get. Of a tool given by URL it knows nothing.
func (p *Path) Describe(ctx context.Context, agent *access.Agent, r Request) (listed discovery.Listing, _ error) {
	if ahp.IsAddress(r.Tool) {
		return listed, nil
	}
	r.Check = func(c ahp.Capability) error { listed.Capability = c; return nil }
	to, err := p.preview(ctx, agent, r)
	listed.Provider = to.Provider
	return listed, err
}

// A Quote is what a call would cost, at most.
type Quote struct {
	Provider protocol.Key
	Tool     string
	Pricing  tool.Pricing
	Ceiling  protocol.Amount
	Deal     string   // that sets the price, if one does
	Rails    []string // by which the provider can be paid

	// Gateway is who would be paid in its place, and Fee what that keeps of the provider's share.
	Gateway protocol.Key
	Fee     protocol.Amount // of the ceiling
}

// Quote says who would get a call, and the most that it would cost. It sends them nothing of it.
func (p *Path) Quote(ctx context.Context, agent *access.Agent, r Request) (*Quote, error) {
	to, err := p.preview(ctx, agent, r)
	if err == nil && to.site != nil {
		return p.quoteWeb(ctx, to, &r)
	}
	quote := &Quote{Provider: to.Provider, Tool: to.Tool, Pricing: to.Pricing, Ceiling: to.Ceiling, Deal: to.Deal, Rails: []string{ahp.RailFree}}
	if w := to.passage; w != nil {
		quote.Gateway, quote.Fee = w.gate.Peer, w.gate.Hello.Fee.Of(to.Ceiling)
		if offers := w.gate.Hello.Rails; to.Ceiling > 0 {
			quote.Rails = pay.RailNames(slices.DeleteFunc(slices.Clone(offers[:min(len(offers), 16)]), func(o ahp.Offer) bool { return o.Rail == ahp.RailBalance }))
		}
	} else if err == nil && to.Ceiling > 0 {
		quote.Rails, err = p.Wallet.RailsOf(ctx, to.Provider)
	}
	if err != nil {
		return nil, err
	}
	return quote, nil
}

// preview returns where a call would go, and on what terms.
func (p *Path) preview(ctx context.Context, agent *access.Agent, r Request) (target, error) {
	e, err := p.newErrand(agent, &r)
	if err != nil {
		return target{}, err
	}
	ctx, leave, err := p.tasks.Begin(ctx, p.ctx)
	if err != nil {
		return target{}, err
	}
	defer leave()

	defer e.leaveGate()
	to, err := p.choose(ctx, e)
	if err != nil {
		return target{}, p.censor(agent, err)
	}
	if e.route == nil {
		_, err = p.applyDeal(e, &to)
	}
	p.order(e, &to)
	return to, err
}
