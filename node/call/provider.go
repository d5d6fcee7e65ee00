package call

import (
	"context"
	"slices"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A job is one call, on the provider's side.
type job struct {
	*order
	id      ahp.SettlementID
	caller  caller
	tool    *item // nil if the caller may call none of that name
	request *requestBody
	result  resultWriter
	failure *protocol.Problem // how the tool failed, as the caller is told
	deaf    bool              // the caller stopped taking the result
	started bool              // the tool ran, and its backend was not down

	pricing   tool.Pricing    // the tool's, or a deal's
	line      string          // of that deal
	ceiling   protocol.Amount // 0 for a free call
	maxTokens int64
	rail      string
	payer     pay.Source
	ticket    *pay.Ticket // nil unless money came with the call

	returnFree func() // nil unless the call is one of the free quota
}

// serve is the provider's half of a call. The carrier has authenticated the
// envelope's consumer.
//
// An error means that nothing was signed. If the tool may have done anything by
// then, its kind is none of those that NeverStarted knows.
func (p *Path) serve(ctx context.Context, o *order, result Sink) (done *Outcome, err error) {
	defer p.Traffic.serving(&done, &err)()
	j, err := p.admit(o, result)
	if err != nil {
		return nil, err
	}
	defer p.running.give(j.caller)
	defer j.returnUnusedFreeCall()
	if o.envelope.Once || o.envelope.Rail != "" {
		return p.serveOnce(ctx, j)
	}
	if err := p.accept(j); err != nil {
		return nil, err
	}
	if err := p.awaitTurn(ctx, j); err != nil {
		return nil, err
	}
	err = p.run(ctx, j)
	j.tool.freeSlot()
	if err != nil {
		return nil, err
	}
	// The caller's ledger is the one that must not lose a call, so nobody waits for this one.
	return p.settle(j, p.Store.UpdateLazily, nil)
}

// admit counts the call against its caller's allowance.
func (p *Path) admit(o *order, result Sink) (*job, error) {
	e := o.envelope
	if p.Store.Err() != nil {
		return nil, errNoLedger()
	}
	if e.Provider != p.self {
		return nil, protocol.EnvelopeMismatch.Errorf("the envelope is for another provider")
	}
	if e.Gateway != o.gateway() {
		return nil, protocol.EnvelopeMismatch.Errorf("the envelope is for a gateway that the call did not come through")
	}
	if p.shuns(e.Consumer) {
		return nil, errNotServed()
	}
	if len(o.params) == 0 {
		o.params = []byte("{}")
	}
	request, err := newRequestBody(o)
	if err != nil {
		return nil, err
	}
	j := &job{order: o, id: e.CallID(), request: request, rail: ahp.RailFree, tool: p.Shelf.find(ahp.ToolName(e.Tool), e.Consumer)}
	if j.relayed != nil && j.tool != nil {
		if j.relayed.metered = j.tool.Pricing.Per != ""; !p.Shelf.admits(j.tool, j.relayed.Gateway) {
			j.tool = nil
		}
	}
	j.result.init(result, e.MaxOut)
	j.caller = caller{Key: e.Consumer, Known: p.knows(e.Consumer) || j.tool != nil && slices.Contains(j.tool.To, e.Consumer)}
	if err := p.running.take(j.caller); err != nil {
		return nil, err
	}
	return j, nil
}

// awaitTurn takes one of the tool's slots, unless the caller has been shunned while it waited.
func (p *Path) awaitTurn(ctx context.Context, j *job) error {
	err := j.tool.awaitSlot(ctx)
	if err == nil && p.shuns(j.caller.Key) {
		j.tool.freeSlot()
		return errNotServed()
	}
	return err
}

func errNotServed() error {
	return protocol.Unavailable.Errorf("the provider does not serve this caller")
}

func errNoLedger() error { return protocol.Unavailable.Errorf("the provider cannot write its ledger") }

// accept sees whether the call can run, and at what price.
func (p *Path) accept(j *job) error {
	if p.turnsAway(j) {
		return work.ErrStopping()
	}
	if err := j.match(); err != nil {
		return err
	}
	return p.price(j)
}

// match checks the request against the envelope and the tool (AHP 7.5). A body
// is checked as it flows.
func (j *job) match() error {
	switch {
	case j.tool == nil:
		return protocol.NotFound.Errorf("the provider has no tool %q for this caller", ahp.ToolName(j.envelope.Tool))
	case j.stored != nil && j.stored.Device != nil && *j.stored.Device != j.tool.Device:
		return protocol.Cancelled.Errorf("the name %q has passed to or from a device while the task waited", j.tool.Name).
			WithHint("submit it again, if its data may go to whoever has the name now")
	case j.envelope.Model != "" && j.envelope.Model != j.tool.Model:
		return protocol.EnvelopeMismatch.Errorf("the envelope names a model that is not the tool's")
	case j.envelope.Safe && !j.tool.Safe:
		return protocol.Unavailable.Errorf("%q is not safe to repeat, and the caller has an older listing in which it is", j.tool.Name)
	case j.envelope.ForAll && j.tool.capability.Private, j.envelope.Public && !j.tool.Public:
		return protocol.Unavailable.Errorf("%q has a smaller audience than in the caller's older listing", j.tool.Name)
	}
	if err := j.request.checkSize(); err != nil {
		return err
	}
	return j.tool.params.check(j.params)
}
