package call

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// How a call is paid for that has no envelope to state its terms.

// changeTimeout is how long an answer waits for a mint to deal with its change. The wallet goes on after that.
const changeTimeout = 20 * time.Second

// A Tender is how the caller of Serve pays. With no proof, its balance does.
type Tender struct {
	Rail    pay.Rail // of the proof; nil if there is none
	Proof   string
	Ceiling protocol.Amount // the most that the call may take from the balance
	Address netip.Addr      // by which a caller with no key is held to its limit of refunds

	// Serve sets the rest. Bill is what pays for the call, once that has been priced.
	Bill    pay.Bill
	Pricing tool.Pricing
	Change  string // a proof on Rail, if there is change

	ticket *pay.Ticket
}

// serveTendered is serve for a call that came by Serve.
func (p *Path) serveTendered(ctx context.Context, o *order, result Sink, pricing tool.Pricing) (_ *Outcome, err error) {
	t, e := o.tender, o.envelope
	if t.Rail == nil {
		if pricing.Price > 0 && !e.Consumer.IsZero() && t.Ceiling > 0 {
			e.Rail = ahp.RailBalance
		}
		return p.serve(ctx, o, result)
	}
	if t.ticket, err = p.Wallet.Ticket(ctx, t.Rail, t.Proof); err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(p.ctx, changeTimeout)
		defer cancel()
		change, err := t.ticket.End(ctx)
		if t.Change = change.Proof; err != nil && !errors.Is(err, protocol.NotFound) {
			p.Log.Warn("a call's change is not paid yet", "call", e.CallID(), "error", err)
		}
	}()
	if pricing.Price > 0 {
		e.Rail = t.Rail.Name()
	}
	// A proof that fetches its change again can fetch the result too. Any other may be
	// known to those who carried the payment.
	if _, again := t.Rail.(pay.Changer); again && !e.Once {
		e.Nonce = protocol.Derive("paid call id", t.Proof, e.Tool, string(o.params)).String()
	}
	return p.serve(ctx, o, result)
}

// priceTendered says who pays a call's ceiling. It takes no money yet.
func (p *Path) priceTendered(j *job, ceiling protocol.Amount) error {
	t, pricing := j.tender, j.tool.Pricing
	purpose := protocol.Derive("call bill", j.caller.Key.String(), sum(j.request.hash).String())
	t.Pricing, t.Bill = pricing, pay.Bill{Amount: ceiling, Purpose: "the call " + purpose.String(), Why: pay.Call}
	switch {
	case t.Rail == nil && j.takeFreeCall(pricing.Free):
	case j.envelope.Rail == "" || t.Rail == nil && t.Ceiling < ceiling:
		return protocol.PaymentRequired.Errorf("%q costs %s", j.tool.Name, pricing.Words())
	case t.Rail == nil:
		j.ceiling, j.rail, j.payer = ceiling, ahp.RailBalance, pay.CallerIn(p.Network, j.caller.Key).Balance()
	default:
		j.ceiling, j.rail, j.payer, j.ticket = ceiling, t.Rail.Name(), t.ticket.Source(), t.ticket
	}
	return nil
}

// collect takes the money that came with a call, when nothing else keeps it from running.
func (j *job) collect(ctx context.Context) error {
	if j.ticket == nil {
		return nil
	}
	err := j.ticket.Collect(ctx, j.tender.Bill, pay.Bearer{Key: j.caller.Key, Known: j.caller.Known, Address: j.tender.Address})
	if errors.Is(err, protocol.Unreachable) || errors.Is(err, protocol.OutcomeUnknown) || errors.Is(err, protocol.Timeout) {
		return protocol.Unavailable.Errorf("the payment cannot be taken now, and the call has not run: %v", err)
	}
	return err
}

// Spendable returns the balance that the node keeps for a key, and the overdraft that it allows it.
func (p *Path) Spendable(key protocol.Key) (_ pay.Balance, credit protocol.Amount, _ error) {
	return p.Wallet.Spendable(pay.CallerIn(p.Network, key))
}

// Ceiling returns the most that a request costs at a price. Only its sizes and bounds count.
func (r *Request) Ceiling(pricing tool.Pricing) (protocol.Amount, error) {
	params, err := r.check()
	var e ahp.Envelope
	r.bound(&e, params, pricing)
	return ceilingOf(pricing, &e, r.Body != nil || r.Data != nil), err
}

// bound puts the size of a request in its envelope, if that is known, and its bound on the result.
func (r *Request) bound(e *ahp.Envelope, params []byte, pricing tool.Pricing) {
	if size := r.BodySize + int64(len(r.Data)); r.Body == nil || size > 0 {
		e.MaxIn = paramsSize(params) + size
	}
	if e.MaxOut = r.MaxBytes; pricing.Unit() == tool.Tokens {
		e.MaxOut = r.MaxTokens
	}
}
