package pay

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// The consumer's side of money that goes with a call.

const (
	openOutlayPrefix = "/pay/open-outlay/" // call: outlay, until it has been booked
	outlayPrefix     = "/pay/outlay/"      // call: outlay, for good, if its money is gone and the call may come again
)

// A Payable is a call to a server that may answer 402.
type Payable struct {
	Call     string       `json:"call"`
	Again    bool         `json:"again,omitzero"`  // it may be sent again, or its cost be learnt late
	Renews   bool         `json:"renews,omitzero"` // it may be paid for afresh once a refund has come
	Provider protocol.Key `json:"provider"`
	Scopes   []Scope      `json:"scopes"`
	ChangeAt string       `json:"change_at,omitempty"` // the URL at which the proof fetches its change
}

// An outlay is what was paid for one call. Its money is in the payment's account until it is booked.
type outlay struct {
	Payable
	Payment Payment         `json:"payment"`
	Pricing tool.Pricing    `json:"pricing"`
	Ceiling protocol.Amount `json:"ceiling"`
	Credits bool            `json:"credits,omitzero"`
	ByProof bool            `json:"by_proof,omitzero"` // the call went with no id, so its server knows it by its proof

	Paid    Paid            `json:"paid,omitzero"`
	Taken   bool            `json:"taken,omitzero"`    // the payee has the money, or may debit the balance
	Wasted  bool            `json:"wasted,omitzero"`   // it paid for nothing, and somebody has some of it
	Change  string          `json:"change,omitempty"`  // its proof
	Receipt string          `json:"receipt,omitempty"` // the settlement's id or else the receipt's, once it was accepted
	Charge  protocol.Amount `json:"charge,omitzero"`   // by that receipt
	Booked  bool            `json:"booked,omitzero"`
	Kept    protocol.Amount `json:"kept,omitzero"`    // by the payee, less its change, when it was booked
	Counted protocol.Amount `json:"counted,omitzero"` // as the call's cost, when it was booked
}

func (o *outlay) byBalance() bool { return o.Payment.Offer.Rail == ahp.RailBalance }

// isRefunded reports whether a call that renews cost nothing, and has its money back but for fees.
func (o *outlay) isRefunded() bool {
	return o.Renews && o.Receipt != "" && o.Counted == 0 && (o.Change != "" || o.Credits)
}

// A Purse pays for one call, at most once. Its holder has the call alone.
type Purse struct {
	wallet  *Wallet
	payable Payable
	outlay  *outlay // nil while nothing is paid
	earlier bool    // it was paid when the call was sent before
	wasted  bool    // its money is gone, with no proof to show
	leave   func()
}

// Purse returns the purse of a call, with whatever was paid for it before. It must be closed.
func (w *Wallet) Purse(ctx context.Context, call Payable) (*Purse, error) {
	leave, err := w.turns.Take(ctx, outlayPrefix+call.Call)
	if err != nil {
		return nil, err
	}
	p := &Purse{wallet: w, payable: call, leave: leave}
	if p.outlay, _, err = store.Load[*outlay](w.store, openOutlayPrefix+call.Call); p.outlay != nil {
		err = p.resolve(ctx)
	} else if err == nil {
		p.outlay, _, err = store.Load[*outlay](w.store, outlayPrefix+call.Call)
	}
	if p.outlay != nil && p.outlay.Wasted {
		p.outlay, p.wasted = nil, true
	}
	if p.earlier = p.outlay != nil; err != nil {
		p.Close()
		return nil, protocol.OutcomeUnknown.Errorf("an earlier payment for this call is not finished: %v", err).WithHint("the node keeps trying")
	}
	return p, nil
}

// Close lets go of the call. The wallet goes on with a payment that is not booked yet.
func (p *Purse) Close() {
	if p.leave(); p.outlay != nil && !p.outlay.Booked {
		p.wallet.Resume()
	}
}

// HasPaid reports whether the call's money has left, or may have.
func (p *Purse) HasPaid() bool { return p.outlay != nil || p.wasted }

// KeepProof is for a call that went with no id and had no answer, before End. If it was paid on a
// rail that gives change, the same proof fetches the answer, and so is kept for the call to come again.
func (p *Purse) KeepProof() {
	if givesChange(p.rail()) {
		p.outlay.Again, p.outlay.ByProof = true, true
	}
}

// GoesByProof reports whether KeepProof has kept one, with which the call must be sent as it first was.
func (p *Purse) GoesByProof() bool { return p.outlay != nil && p.outlay.ByProof }

// Terms returns those on which the call was paid for. They are zero if it was not.
func (p *Purse) Terms() (_ tool.Pricing, ceiling protocol.Amount) {
	if p.outlay == nil {
		return tool.Pricing{}, 0
	}
	return p.outlay.Pricing, p.outlay.Ceiling
}

// Present adds to a request's header what pays for it. A balance is debited only if Pay chose it.
func (p *Purse) Present(h http.Header) {
	var debit protocol.Amount
	if o := p.outlay; o != nil && o.byBalance() && o.Receipt == "" {
		debit = o.Ceiling
	} else if rail := p.rail(); rail != nil {
		rail.Present(h, o.Paid.Proof)
	}
	h.Set(ahp.HeaderCeiling, debit.String())
}

// rail returns nil unless the call was paid for by one.
func (p *Purse) rail() (rail Rail) {
	if p.outlay != nil {
		rail, _ = p.wallet.Rail(p.outlay.Payment.Offer.Rail)
	}
	return rail
}

// Pay meets a demand within the budgets, in the first way that it can and has not tried
// yet. changeAt may be empty. Nothing must have been paid.
func (p *Purse) Pay(ctx context.Context, d *Demand, changeAt string) (failure error) {
	p.payable.ChangeAt = changeAt
	for {
		i, err := p.wallet.wayFor(ctx, d)
		if err != nil {
			return cmp.Or(failure, err)
		}
		chosen := d.ways[i]
		d.ways = slices.Delete(d.ways, i, i+1)
		if err := p.intend(d, chosen); err != nil || p.outlay.byBalance() {
			return err
		}
		if p.outlay.Paid, failure = p.rail().Pay(ctx, p.outlay.Payment); failure == nil {
			return nil
		} else if err := p.resolve(ctx); err != nil {
			return protocol.OutcomeUnknown.Errorf("the payment is not finished: %v", failure).WithHint("the node keeps trying")
		} else if p.wasted {
			return failure
		} else if p.HasPaid() {
			return nil
		}
	}
}

func (w *Wallet) wayFor(ctx context.Context, d *Demand) (int, error) {
	var offers []ahp.Offer
	amount := d.Ceiling
	for i, way := range d.ways {
		if way.offer.Rail == ahp.RailBalance {
			return i, nil
		}
		offers, amount = append(offers, way.offer), max(amount, way.amount)
	}
	rail, _, lack := w.railFor(ctx, offers, amount)
	if lack != nil {
		return 0, lack
	}
	return slices.IndexFunc(offers, func(o ahp.Offer) bool { return o.Rail == rail.Name() }), nil
}

// intend counts a payment against the budgets, and writes it down.
func (p *Purse) intend(d *Demand, chosen way) error {
	w, id := p.wallet, rand.Text()
	o := &outlay{Payable: p.payable, Pricing: d.Pricing, Ceiling: d.Ceiling, Credits: d.credits, Payment: Payment{
		ID: id, Offer: chosen.offer, Amount: chosen.amount, To: Account("transit/" + id), Why: Call,
	}}
	err := w.store.Update(func(tx *store.Tx) error {
		if err := w.reserve(tx, charged, Claim{o.Ceiling, o.Scopes}); err != nil || o.byBalance() {
			return cmp.Or(err, tx.Save(openOutlayPrefix+o.Call, o))
		}
		fees := FeeAllowance(chosen.amount)
		for _, scope := range o.Scopes {
			budget, err := w.Budget(scope)
			if err != nil {
				return err
			}
			fees = min(fees, budget.tightest(scope, budget.PaidOut).left-chosen.amount)
		}
		o.Payment.Most = chosen.amount + max(0, fees)
		return cmp.Or(w.reserve(tx, paidOut, Claim{o.Payment.Most, o.Scopes}), tx.Save(openOutlayPrefix+o.Call, o))
	})
	if err == nil {
		p.outlay = o
	}
	return err
}
