package pay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How what was paid for a call is booked, whether it was answered, cut off, or lost in a crash.

// A Fetcher makes a GET with a header, and returns that of the answer if it is a success.
type Fetcher func(ctx context.Context, url string, h http.Header) (http.Header, error)

// AttachWeb gives the wallet its way to fetch change.
func (w *Wallet) AttachWeb(fetch Fetcher) {
	w.fetch.Store(&fetch)
	w.Resume()
}

// An Ending is what came back for a call that was paid for.
type Ending struct {
	Receipt *ahp.Receipt  // nil unless there is one that was accepted
	Refused bool          // the server says that the call did not run
	Fields  []http.Header // of the response, in which any change is
}

// End books the payment, if there was one. Afterwards HasPaid is false if the money is back.
// After an error, the wallet goes on once the purse is closed.
func (p *Purse) End(ctx context.Context, e Ending) error {
	o := p.outlay
	switch {
	case o == nil || o.Booked && (o.Receipt != "" || e.Receipt == nil):
		return nil
	case e.Receipt != nil:
		o.Receipt, o.Charge = cmp.Or(string(e.Receipt.Settlement), string(e.Receipt.ID)), e.Receipt.Charge()
	case e.Refused && o.byBalance() && !p.earlier:
		return p.book()
	}
	if o.Booked {
		return p.wallet.store.Update(func(tx *store.Tx) error { return p.wallet.correct(tx, o) })
	}
	if rail := p.rail(); givesChange(rail) && !e.Refused { // a refusal may hold a challenge in the same field
		for _, fields := range e.Fields {
			if change, found := rail.ProofIn(fields); found {
				o.Change = change
			}
		}
	}
	o.Taken = o.Taken || o.Charge > 0 || o.byBalance()
	if err := p.save(); err != nil {
		return err
	}
	return p.finish(ctx)
}

func givesChange(rail Rail) bool {
	_, ok := rail.(Changer)
	return ok
}

func (p *Purse) save() error {
	return p.wallet.store.Update(func(tx *store.Tx) error { return tx.Save(openOutlayPrefix+p.outlay.Call, p.outlay) })
}

// resolve learns whether the payee has the money. If not, it comes back, and the purse has paid nothing.
func (p *Purse) resolve(ctx context.Context) (err error) {
	o := p.outlay
	if o.byBalance() {
		o.Taken = true
		return nil
	}
	rail, err := p.wallet.rail(o.Payment.Offer.Rail)
	if err == nil && !o.Taken {
		if o.Taken, err = rail.Reclaim(ctx, o.Payment.ID); err == nil && !o.Taken {
			return p.book()
		}
	}
	if err == nil && o.Paid.Proof == "" {
		o.Paid, err = rail.Pay(ctx, o.Payment) // which only tells the proof
	}
	return err
}

func (p *Purse) finish(ctx context.Context) error {
	if err := p.resolve(ctx); err != nil || p.outlay == nil {
		return err
	}
	if rail := p.rail(); givesChange(rail) {
		if err := p.collectChange(ctx, rail); err != nil {
			return fmt.Errorf("collect the change of a call: %w", err)
		}
	}
	return p.book()
}

// collectChange fails only if trying again may bring more.
func (p *Purse) collectChange(ctx context.Context, rail Rail) error {
	o := p.outlay
	if o.Change == "" && o.ChangeAt != "" && o.Paid.Amount-o.Charge >= protocol.Sat {
		fetch := p.wallet.fetch.Load()
		if fetch == nil {
			return protocol.Unreachable.Errorf("the node is starting")
		}
		h := http.Header{}
		rail.Present(h, o.Paid.Proof)
		answer, err := (*fetch)(ctx, o.ChangeAt, h)
		if err != nil && !IsFinal(err) {
			return err
		}
		o.Change, _ = rail.ProofIn(answer)
		if err := p.save(); err != nil {
			return err
		}
	}
	if o.Change == "" {
		return nil
	}
	_, err := rail.Collect(ctx, o.Change, Bill{Purpose: "the change of " + o.Payment.ID, Why: Change}, o.Payment.To)
	if IsFinal(err) {
		p.wallet.log.Warn("a call's change is no good", "provider", o.Provider, "error", err)
		return nil
	}
	return err
}

// book empties the payment's account, and ends its claims on the budgets.
func (p *Purse) book() error {
	w, o := p.wallet, *p.outlay
	err := w.store.Update(func(tx *store.Tx) error {
		left, err := Total(tx, o.Payment.To) // with fees, and less any change
		if err != nil {
			return err
		}
		if o.Booked = true; o.byBalance() {
			err = bookDebit(tx, &o)
		} else {
			err = cmp.Or(p.bookPayment(tx, &o, left), w.count(tx, paidOut, Claim{o.Payment.Most, o.Scopes}, left))
		}
		// A payee may take only some of the coins, and a mint may pay and give no preimage.
		o.Wasted = !o.Taken && left > FeeAllowance(o.Payment.Amount)
		if tx.Delete(openOutlayPrefix + o.Call); (o.Taken || o.Wasted) && o.Again {
			err = cmp.Or(err, tx.Save(outlayPrefix+o.Call, &o))
		}
		return cmp.Or(err, w.count(tx, charged, Claim{o.Ceiling, o.Scopes}, o.Counted))
	})
	if err == nil && o.Taken {
		p.outlay = &o
	} else if err == nil {
		p.outlay, p.wasted = nil, o.Wasted
	}
	return err
}

// bookDebit counts a debit that no receipt tells of as the whole ceiling.
func bookDebit(tx *store.Tx, o *outlay) error {
	if o.Taken && o.Receipt == "" {
		o.Counted = o.Ceiling
		return note(tx, Entry{From: At(o.Provider), To: Spent, Why: Disputed, Ref: o.Payment.ID})
	}
	o.Counted = o.Charge
	return Move(tx, Entry{From: At(o.Provider), To: Spent, Amount: o.Charge, Why: Call, Ref: o.Receipt})
}

func (p *Purse) bookPayment(tx *store.Tx, o *outlay, left protocol.Amount) error {
	var kept protocol.Amount // by the payee
	if o.Taken {
		kept = max(0, min(left, o.Paid.Amount))
	}
	rail := p.rail()
	beyond := Entry{From: o.Payment.To, To: Spent, Amount: max(0, kept-o.Charge), Why: Forfeit, Ref: cmp.Or(o.Receipt, o.Payment.ID)}
	switch o.Counted = min(kept, o.Ceiling); {
	case o.Receipt == "":
		beyond.Why = Call
	case givesChange(rail) && beyond.Amount <= FeeAllowance(o.Paid.Amount): // what it cost to move the change, and any part of a sat
		beyond.To, beyond.Why, o.Counted = Fees, Fee, o.Charge
	case givesChange(rail):
		beyond.To = Lost
	case o.Credits:
		beyond.To, beyond.Why, o.Counted = At(o.Provider), TopUp, o.Charge
	}
	return errors.Join(
		Move(tx, Entry{From: o.Payment.To, To: Spent, Amount: o.Charge, Why: Call, Ref: o.Receipt}),
		Move(tx, beyond),
		Move(tx, Entry{From: o.Payment.To, To: Fees, Amount: left - o.Charge - beyond.Amount, Why: Fee, Ref: o.Payment.ID}),
		rail.Forget(tx, o.Payment.ID),
	)
}

// correct books the receipt of a call that was booked without one.
func (w *Wallet) correct(tx *store.Tx, o *outlay) error {
	e := Entry{From: At(o.Provider), To: Spent, Amount: o.Charge, Why: Call, Ref: o.Receipt}
	if rail, _ := w.rail(o.Payment.Offer.Rail); rail != nil && (givesChange(rail) || !o.Credits) {
		return tx.Save(outlayPrefix+o.Call, o) // what did not come back is still spent
	} else if rail != nil {
		e.Amount, e.Why = o.Charge-o.Paid.Amount, TopUp
	}
	return errors.Join(Move(tx, e), w.count(tx, charged, Claim{Scopes: o.Scopes}, o.Charge-o.Counted), tx.Save(outlayPrefix+o.Call, o))
}

func (w *Wallet) recoverOutlays(ctx context.Context) (failures error) {
	for item, err := range w.store.Scan(store.Range{Prefix: openOutlayPrefix}) {
		if err != nil {
			return err
		}
		leave, free := w.turns.Try(outlayPrefix + item.Name)
		if !free {
			continue // whoever has it will Resume, if need be
		}
		p := &Purse{wallet: w}
		if p.outlay, _, err = store.Load[*outlay](w.store, openOutlayPrefix+item.Name); p.outlay != nil {
			err = p.finish(ctx)
		}
		leave()
		failures = errors.Join(failures, err)
	}
	return failures
}
