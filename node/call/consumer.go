package call

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// maxAttempts is how often one call is sent, to all providers together.
const maxAttempts = 4

// Call is the consumer's half of a call. When it returns a Result, the receipt
// and settlement are in the ledger, on disk.
//
// A tool that ran and failed gives both a Result and an error, so that the call
// can still be rated. Every error is or wraps a protocol.Problem, unless ctx or
// the request's own Body or Output caused it.
//
// The call is the operator's if agent is nil, and otherwise within that agent's grants.
func (p *Path) Call(ctx context.Context, agent *access.Agent, r Request) (*Result, error) {
	e, err := p.newErrand(agent, &r)
	if err = cmp.Or(err, ctx.Err(), p.Store.Err()); err != nil {
		return nil, err
	}
	ctx, leave, err := p.tasks.Begin(ctx, p.ctx)
	if err != nil {
		return nil, err
	}
	defer leave()

	if r.ID != "" {
		if e.once, err = p.recall(ctx, e); err != nil {
			return nil, err
		}
	}
	defer e.leaveGate()
	defer e.leave()
	result, err := p.pursue(ctx, e)
	switch {
	case result != nil:
		result.Unlinked = e.route.isUnlinked()
		return result, cmp.Or(err, Cite(ctx, result))
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case p.ctx.Err() != nil:
		err = errStopped()
	case NeverStarted(err) && (!e.doubted.IsZero() || e.once != nil && e.once.settled):
		// A refusal would say that nothing has run.
		err = protocol.OutcomeUnknown.Errorf("the call may have run already, and now %v", err).WithHint("%s", onceHint(r.ID != ""))
	}
	return nil, e.offerID(err)
}

// pursue sends the call for as long as that is safe and there is somewhere to send it.
func (p *Path) pursue(ctx context.Context, e *errand) (result *Result, failure error) {
	for tries, again := 0, true; again && tries < maxAttempts; tries++ {
		to, err := p.choose(ctx, e)
		if err != nil {
			return nil, cmp.Or(failure, p.censor(e.agent, err)) // having nowhere else to go is not the cause
		}
		result, again, failure = e.way().attempt(p, ctx, e, to)
	}
	return result, failure
}

// attemptPeer is attempt on a stream, where a deal may set the price.
func (p *Path) attemptPeer(ctx context.Context, e *errand, to target) (_ *Result, again bool, _ error) {
	if err := p.useDeal(e, &to); err != nil {
		return nil, false, err
	}
	var by carrier = p.remote
	if e.Carrier != nil {
		by = foreign{e.Carrier}
	} else if to.Provider == p.self {
		by = p.local
	}
	result, again, err := p.attempt(ctx, e, to, by)
	if result == nil {
		err = blameDeal(to, err)
	}
	return result, again, err
}

// order returns the call as it goes to a target, and sets the target's ceiling.
func (p *Path) order(e *errand, to *target) *order {
	o := &order{params: e.params, streamed: e.Body != nil, contentType: e.ContentType, envelope: &ahp.Envelope{
		Consumer: p.self, Provider: to.Provider, Tool: cmp.Or(e.address.Path, ahp.ToolPath(to.Tool)), Model: to.Model,
		Ceiling: "0", Unit: "sat", Nonce: ahp.NewNonce(), Time: max(time.Now().Unix(), 0),
	}}
	if e.gate != nil {
		o.envelope.Consumer = e.gate.Signer.Key()
	}
	o.bodySize = e.BodySize + int64(len(e.Data))
	p.setTerms(e, to, o.envelope)
	return o
}

// attempt sends the call to one provider, and tops up the balance there if that is all
// that it lacks. With no result, it says whether the call may be sent again.
func (p *Path) attempt(ctx context.Context, e *errand, to target, by carrier) (_ *Result, again bool, _ error) {
	for e.unaffordable = nil; ; {
		result, delivered, err := p.send(ctx, e, to, by)
		resendable := !delivered && e.body.canResend()
		switch {
		case result != nil || ctx.Err() != nil || p.ctx.Err() != nil:
			return result, false, err
		case errors.Is(err, protocol.DealEnded) && to.Deal != "":
			return nil, !delivered && p.endDeal(e, to, err) && resendable, err
		case !errors.Is(err, protocol.PaymentRequired) || delivered:
			return nil, e.mayRetry(to, err) && resendable, err
		}
		if err = p.topUp(ctx, e, err); err == nil && !resendable {
			err = protocol.Unavailable.Errorf("the balance has been topped up, but the body cannot be read again").WithHint("make the call again")
		}
		if err != nil {
			e.unbind()
			return nil, false, err
		}
	}
}

// send sends the call once, and records any answer. It reports whether the caller has had output.
func (p *Path) send(ctx context.Context, e *errand, to target, by carrier) (_ *Result, delivered bool, _ error) {
	o := p.order(e, &to)
	if e.MaxCost != nil && to.Ceiling > *e.MaxCost {
		return nil, false, &localError{protocol.PriceChanged.Errorf("the call may now cost %v sat, and %v were agreed", to.Ceiling, *e.MaxCost)}
	}
	requestHash, err := ahp.NewRequestHash(o.envelope.Tool, e.params, e.body != nil)
	if err == nil {
		err = p.commit(e, to, o.envelope)
	}
	if err != nil {
		return nil, false, &localError{err}
	}
	if e.body != nil {
		o.body = e.body
		e.body.begin(requestHash)
	}

	started := time.Now()
	got := newDownload(e.Request)
	timed := ctx
	if !e.Stored {
		var cancel context.CancelFunc
		timed, cancel = context.WithTimeout(ctx, to.patience())
		defer cancel()
	}
	done, err := by.carry(timed, o, got)
	var result *Result
	switch {
	case err == nil:
		result, err = e.way().verify(e, ctx, to, &arrival{done, o.envelope, sum(requestHash), got})
		if failure := p.book(e, to, result, err); failure != nil {
			return nil, true, protocol.OutcomeUnknown.Errorf("the tool ran, but its receipt could not be kept: %v", failure)
		}
	case ctx.Err() != nil || p.ctx.Err() != nil:
		return nil, got.delivered(), err
	case timed.Err() != nil:
		err = protocol.OutcomeUnknown.Errorf("%s did not answer in %v", to.Provider.Short(), to.patience())
	}
	if to.Provider != p.self && e.tellsOfProvider(result, err) {
		p.Reputation.Observe(to.Provider, err == nil, time.Since(started))
	}
	return result, got.delivered(), err
}
