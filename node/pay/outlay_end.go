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
		return p.write(p.correct)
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
	rail, err := p.wallet.Rail(o.Payment.Offer.Rail)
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
		o.Change = ""
		return nil
	}
	return err
}

// write books the outlay by a change to a copy, and keeps it if its call must not be paid for again.
func (p *Purse) write(change func(*store.Tx, *outlay) error) error {
	o := *p.outlay
	paid := func() bool { return o.Taken && !o.isRefunded() }
	err := p.wallet.store.Update(func(tx *store.Tx) error {
		if err := change(tx, &o); err != nil {
			return err
		} else if (paid() || o.Wasted) && o.Again {
			return tx.Save(outlayPrefix+o.Call, &o)
		}
		tx.Delete(outlayPrefix + o.Call)
		return nil
	})
	if err == nil && paid() {
		p.outlay = &o
	} else if err == nil {
		p.outlay, p.wasted = nil, o.Wasted
	}
	return err
}

// book empties the payment's account, and ends its claims on the budgets.
func (p *Purse) book() error {
	return p.write(func(tx *store.Tx, o *outlay) (err error) {
		tx.Delete(openOutlayPrefix + o.Call)
		if o.Booked = true; o.byBalance() {
			err = bookDebit(tx, o)
		} else {
			err = p.bookPayment(tx, o)
		}
		return cmp.Or(err, p.wallet.count(tx, charged, Claim{o.Ceiling, o.Scopes}, o.Counted))
	})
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

func (p *Purse) bookPayment(tx *store.Tx, o *outlay) error {
	rail := p.rail()
	left, err := Total(tx, o.Payment.To) // with fees, and less any change
	kept := o.Paid.Amount
	if !o.Taken && err == nil {
		kept, err = gone(tx, rail, o.Payment.ID, left)
	}
	o.Kept = max(0, min(left, kept))
	o.Wasted = !o.Taken && o.Kept > 0
	beyond := p.beyond(o)
	return errors.Join(err,
		Move(tx, Entry{From: o.Payment.To, To: Spent, Amount: o.Charge, Why: Call, Ref: o.Receipt}),
		Move(tx, beyond),
		Move(tx, Entry{From: o.Payment.To, To: Fees, Amount: left - o.Charge - beyond.Amount, Why: Fee, Ref: o.Payment.ID}),
		p.wallet.count(tx, paidOut, Claim{o.Payment.Most, o.Scopes}, left),
		rail.Forget(tx, o.Payment.ID),
	)
}

// beyond says where what was kept beyond the call's charge has gone, and sets what the call counts as.
func (p *Purse) beyond(o *outlay) Entry {
	e := Entry{From: o.Payment.To, To: Spent, Amount: max(0, o.Kept-o.Charge), Why: Forfeit, Ref: cmp.Or(o.Receipt, o.Payment.ID)}
	changes := givesChange(p.rail())
	switch o.Counted = min(o.Kept, o.Ceiling); {
	case o.Wasted:
		e.To = Lost
	case o.Receipt == "":
		e.Why = Call
	case changes && e.Amount <= FeeAllowance(o.Paid.Amount): // what it cost to move the change, and any part of a sat
		e.To, e.Why, o.Counted = Fees, Fee, o.Charge
	case changes:
		e.To = Lost
	case o.Credits:
		e.To, e.Why, o.Counted = At(o.Provider), TopUp, o.Charge
	}
	return e
}

// correct books the cost of a call that was booked without one, when all that was kept passed for spent.
func (p *Purse) correct(tx *store.Tx, o *outlay) error {
	counted := o.Counted
	e := Entry{From: At(o.Provider), To: Spent, Amount: o.Charge, Why: Call, Ref: o.Receipt}
	if o.byBalance() {
		o.Counted = o.Charge
	} else {
		o.Kept = max(o.Kept, counted) // an older record has no Kept
		if e = p.beyond(o); e.To == Spent {
			return nil
		}
		e.From = Spent
	}
	return errors.Join(Move(tx, e), p.wallet.count(tx, charged, Claim{Scopes: o.Scopes}, o.Counted-counted))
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
