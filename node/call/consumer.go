package call

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// maxAttempts is how often one call is sent, to all providers together.
const maxAttempts = 4

// An errand is one call, on the consumer's side.
type errand struct {
	*Request
	agent   *access.Agent // nil if the call is the operator's
	address ahp.Address   // zero unless the tool is given by URL
	params  []byte
	body    *upload        // nil if there is none
	once    *onceOnly      // nil unless the call has an id or a price
	passed  []protocol.Key // providers that were tried in vain
	doubted protocol.Key   // the provider that may have run the call unanswered
	trial   bool           // the usual provider keeps its place, whoever answers

	route *route    // nil unless the call goes through a gateway
	gate  *via.Gate // the link to that, once there is one

	topUps       int
	unaffordable error             // why the call went with no payment, in hope of a free quota
	dealEnded    *protocol.Problem // the provider's word that the call's deal is over
}

func (e *errand) byURL() bool { return e.address.Origin != "" }

// A target is where a call goes.
type target struct {
	Provider protocol.Key   `json:"provider"`
	Tool     string         `json:"tool"` // as the provider spells it
	Model    string         `json:"model,omitempty"`
	Key      ahp.EncryptKey `json:"key,omitzero"`
	Private  bool           `json:"private,omitzero"`
	Safe     bool           `json:"safe,omitzero"`
	Timeout  int64          `json:"timeout,omitzero"` // seconds

	Pricing tool.Pricing    `json:"pricing,omitzero"`
	Ceiling protocol.Amount `json:"ceiling,omitzero"` // of this call; 0 if it is free
	Deal    string          `json:"deal,omitempty"`   // that sets the Pricing
	Line    string          `json:"line,omitempty"`   // of that deal

	Gateway *route `json:"gateway,omitzero"`

	site    *site    // of a call by URL
	passage *passage // of one through a gateway
}

func targetOf(l discovery.Listing) target {
	return target{
		Provider: l.Provider, Tool: l.Name, Model: l.Model, Key: l.EncryptKey,
		Private: l.Private, Safe: l.Safe, Timeout: l.Timeout, Pricing: l.Pricing,
	}
}

// patience is how long a provider has: to wait for a slot, to run, and some more.
func (t target) patience() time.Duration {
	seconds := min(cmp.Or(t.Timeout, int64(tool.DefaultTimeout/time.Second)), int64(tool.MaxTimeout/time.Second))
	return 2*time.Duration(seconds)*time.Second + 30*time.Second
}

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
	ctx, leave, err := p.enter(ctx)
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
	case result != nil && e.route.isUnlinked(): // citing its receipt would link it
		return result, err
	case result != nil:
		return result, cmp.Or(err, citationsOf(ctx).add(result.Receipt.ID))
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case p.ctx.Err() != nil:
		return nil, errStopped()
	case NeverStarted(err) && (!e.doubted.IsZero() || e.once != nil && e.once.settled):
		// A refusal would say that nothing has run.
		return nil, protocol.OutcomeUnknown.Errorf("the call may have run already, and now %v", err).WithHint("%s", onceHint(r.ID != ""))
	}
	return nil, err
}

func (p *Path) newErrand(agent *access.Agent, r *Request) (e *errand, err error) {
	e = &errand{Request: r, agent: agent, body: newUpload(r)}
	if e.params, err = r.check(); err == nil && ahp.IsAddress(r.Tool) {
		e.address, e.params, err = addressOf(r, e.params)
	}
	if err == nil {
		e.route, err = routeOf(r)
	}
	return e, cmp.Or(err, p.checkGrants(e))
}

func (e *errand) leaveGate() {
	if e.gate != nil {
		e.gate.Leave()
	}
}

func errStopped() error {
	return protocol.OutcomeUnknown.Errorf("this node stopped before the call ended")
}

func onceHint(once bool) string {
	if once {
		return "send it again later, with the same id"
	}
	return "a call with an id (--id) can be sent again without running twice"
}

// pursue sends the call for as long as that is safe and there is somewhere to send it.
func (p *Path) pursue(ctx context.Context, e *errand) (result *Result, failure error) {
	for tries, again := 0, true; again && tries < maxAttempts; tries++ {
		to, err := p.choose(ctx, e)
		if err != nil {
			return nil, cmp.Or(failure, p.censor(e.agent, err)) // having nowhere else to go is not the cause
		}
		if e.byURL() {
			return p.attemptWeb(ctx, e, to)
		}
		if e.route != nil {
			result, again, failure = p.attemptVia(ctx, e, to)
			continue
		}
		if err := p.useDeal(e, &to); err != nil {
			return nil, err
		}
		if result, again, failure = p.attempt(ctx, e, to); result == nil {
			failure = blameDeal(to, failure)
		}
	}
	return result, failure
}

// NeverStarted reports whether a provider's error means that the tool did not run.
func NeverStarted(err error) bool {
	if _, unsent := errors.AsType[*unsentError](err); unsent {
		return true
	}
	switch protocol.ProblemOf(err).Kind() {
	case protocol.Unreachable, protocol.Unavailable, protocol.NotFound, protocol.Limit, protocol.InvalidParams,
		protocol.PaymentRequired, protocol.PriceChanged, protocol.DealEnded:
		_, local := errors.AsType[*localError](err)
		return !local
	}
	return false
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
func (p *Path) attempt(ctx context.Context, e *errand, to target) (_ *Result, again bool, _ error) {
	for e.unaffordable = nil; ; {
		result, delivered, err := p.send(ctx, e, to)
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
func (p *Path) send(ctx context.Context, e *errand, to target) (_ *Result, delivered bool, _ error) {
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
	done, err := p.carrierTo(e, to).carry(timed, o, got)
	var result *Result
	switch {
	case err == nil:
		result, err = e.verify(to, o.envelope, sum(requestHash), got, done)
		to.passage.closePurse(ctx, result)
		if failure := p.book(e, to, result, err); failure != nil {
			return nil, true, protocol.OutcomeUnknown.Errorf("the tool ran, but its receipt could not be kept: %v", failure)
		}
	case ctx.Err() != nil || p.ctx.Err() != nil:
		return nil, got.delivered(), err
	case timed.Err() != nil:
		err = protocol.OutcomeUnknown.Errorf("%s did not answer in %v", to.Provider.Short(), to.patience())
	}
	// A server may claim any key, until it signs. And how long a stored call took says nothing.
	// Nor is a failure through a gateway known to be the provider's.
	if (result != nil || !e.byURL() && e.route == nil) && !e.route.isUnlinked() && (!e.Stored || errors.Is(err, protocol.Mismatch)) {
		p.observe(to.Provider, err, time.Since(started))
	}
	return result, got.delivered(), err
}

func (p *Path) carrierTo(e *errand, to target) carrier {
	if e.Carrier != nil {
		return foreign{e.Carrier}
	} else if to.site != nil {
		return to.site
	} else if to.passage != nil {
		return to.passage
	} else if to.Provider == p.self {
		return p.local
	}
	return p.remote
}

// mayRetry reports whether a failed attempt leaves the call free to be sent
// again, and notes where it must not go.
func (e *errand) mayRetry(to target, err error) bool {
	switch _, local := errors.AsType[*localError](err); {
	case local:
	case NeverStarted(err):
		e.passed = append(e.passed, to.Provider)
		return e.unbind() && !errors.Is(err, protocol.InvalidParams) && to.Deal == "" // another would charge its own price
	case errors.Is(err, protocol.OutcomeUnknown):
		// The way may have gone stale, so the same provider gets a second chance.
		second := e.doubted == to.Provider
		if e.doubted = to.Provider; second {
			e.passed = append(e.passed, to.Provider)
		}
		if e.once != nil {
			e.once.settled = true
			return !second
		}
		return to.Safe
	}
	return false
}

// observe tells the node's reputation how a call went, unless that was the
// caller's doing or a fair refusal.
func (p *Path) observe(provider protocol.Key, err error, took time.Duration) {
	if provider == p.self {
		return
	}
	if _, local := errors.AsType[*localError](err); err != nil &&
		(local || NeverStarted(err) || errors.Is(err, protocol.Conflict) || errors.Is(err, protocol.ResultGone)) {
		return
	}
	p.Reputation.Observe(provider, err == nil, took)
}
