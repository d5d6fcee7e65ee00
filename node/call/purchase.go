package call

import (
	"context"
	"errors"
	"slices"

	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// What a call costs, on the consumer's side.

const purchasePrefix = "/call/purchase/" // settlement id: purchase

// maxTopUps is how often one call tops up its balance, which other calls draw on too.
const maxTopUps = 32

// A purchase is a paid call whose cost is not known yet. It is on disk, and its ceiling is
// counted against its budgets, from before it is sent until its provider has said how it ended.
type purchase struct {
	pay.Claim
	maker
	ID     ahp.SettlementID `json:"id"`
	Nonce  string           `json:"nonce"`
	Target target           `json:"target"`
	Turn   string           `json:"turn"` // that is taken to work on it; for a call with an id, its memo's key

	// Of a call through a gateway:
	Consumer protocol.Key `json:"consumer,omitzero"`
	Carried  bool         `json:"carried,omitzero"` // its payment goes with it; that, and not the Claim, is then counted
}

// setTerms puts the bounds of a call in its envelope, and what it may cost in its target.
func (p *Path) setTerms(e *errand, to *target, envelope *ahp.Envelope) {
	e.bound(envelope, e.params, to.Pricing)
	unit := to.Pricing.Unit()
	bySize := unit == tool.Bytes || unit == tool.Tokens && envelope.MaxOut > 0 // is the charge or the ceiling
	if to.Gateway != nil && !bySize && (e.Body == nil || envelope.MaxIn > 0) {
		envelope.MaxIn = cargo.RoundUp(envelope.MaxIn) // or padding would hide nothing
	}
	if to.Ceiling == 0 && to.Provider != p.self {
		to.Ceiling = ceilingOf(to.Pricing, envelope, e.body != nil)
	}
}

func (p *Path) scopesOf(e *errand, parties ...protocol.Key) []pay.Scope {
	scopes := []pay.Scope{pay.Node}
	if e.agent != nil {
		scopes = append(scopes, pay.OfAgent(e.agent.Name, e.agent.ID()))
	}
	if slices.ContainsFunc(parties, func(key protocol.Key) bool { return !p.knows(key) }) {
		scopes = append(scopes, pay.Strangers)
	}
	return scopes
}

// buy lets the envelope's provider debit the node's balance, within the budgets. A call
// that is in the ledger already is not paid for again, and so allows no debit.
func (p *Path) buy(tx *store.Tx, e *errand, to target, envelope *ahp.Envelope) (_ *purchase, err error) {
	id := envelope.CallID()
	var bought *purchase
	if m := e.once.memo; m != nil {
		if _, err = p.Store.Ledger().OfCall(id); m.Value.Charged {
			err = nil
		}
		if !errors.Is(err, protocol.NotFound) {
			if to.Gateway != nil { // which holds nothing for a call that it has settled
				to.offer(envelope)
			}
			return nil, err
		}
		if bought, _, err = store.Load[*purchase](tx, purchasePrefix+string(id)); err != nil {
			return nil, err
		}
	}
	if bought == nil {
		bought = &purchase{
			Claim: pay.Claim{Amount: to.Ceiling, Scopes: p.scopesOf(e, to.Provider, to.payee())},
			ID:    id, Nonce: envelope.Nonce, Target: to, maker: e.maker(), Turn: e.once.key,
		}
		if to.Gateway != nil {
			bought.Consumer = envelope.Consumer
		}
		if to.rail() == ahp.RailBalance {
			err = p.Wallet.Reserve(tx, bought.Claim)
		} else {
			bought.Carried = true
		}
		if err == nil {
			err = tx.Save(purchasePrefix+string(id), bought)
		}
		if err != nil {
			return nil, err
		}
	}
	to.offer(envelope)
	return bought, nil
}

// offer puts in an envelope what may be charged.
func (t target) offer(envelope *ahp.Envelope) {
	envelope.Rail, envelope.Ceiling, envelope.Price, envelope.Per = t.rail(), t.Ceiling.String(), t.Pricing.Price, t.Pricing.Per
	envelope.Deal = t.Deal
}

// closePurchase books what a purchase cost. It does nothing for nil.
func (p *Path) closePurchase(tx *store.Tx, b *purchase, why pay.Reason, cost protocol.Amount) error {
	if b == nil {
		return nil
	}
	tx.Delete(purchasePrefix + string(b.ID))
	if b.Carried {
		return nil
	} else if why == "" { // it was refused
		return p.Wallet.Release(tx, b.Claim)
	}
	return p.Wallet.Charge(tx, b.Claim, b.Target.payee(), string(b.ID), why, cost)
}

// dispute closes a purchase whose papers were refused.
func (p *Path) dispute(b *purchase, cause error) error {
	p.Log.Warn("a provider's charge is not accepted", "call", b.ID, "provider", b.Target.Provider, "cause", cause)
	return p.Store.Update(func(tx *store.Tx) error { return p.closePurchase(tx, b, pay.Disputed, 0) })
}

// topUp answers a provider's refusal for want of payment. With no error, the call may be sent again.
func (p *Path) topUp(ctx context.Context, e *errand, refusal error) error {
	switch {
	case e.unaffordable != nil:
		return e.unaffordable
	case e.once == nil || e.once.purchase == nil || e.once.purchase.Carried || e.topUps == maxTopUps:
		return refusal
	}
	e.topUps++
	b := e.once.purchase
	return p.Wallet.TopUp(ctx, b.Target.payee(), b.Claim)
}

// checkCharge reports what is wrong with the amount on a call's papers, if anything.
func checkCharge(to target, receipt *ahp.Receipt) (fault string) {
	if most := mostCharged(to.Pricing, to.Ceiling, receipt.Usage, receipt.Error); receipt.Charge() > most {
		return "charges more than was agreed: " + receipt.Charge().String() + " sat, where " + most.String() + " are due"
	} else if receipt.Deal != to.Deal {
		return "does not name the deal that the call was made under"
	}
	return ""
}
