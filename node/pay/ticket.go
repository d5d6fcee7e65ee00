package pay

import (
	"context"
	"encoding/hex"
	"errors"
	"net/netip"
	"strconv"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// The provider's side of money that comes with a call.

const (
	ticketPrefix     = "/pay/ticket/"      // id: ticket, for good
	openTicketPrefix = "/pay/open-ticket/" // id: nothing, until its account is empty again
)

// What becomes of a payment for more than its call cost.
const (
	Change  Reason = "change"
	Forfeit Reason = "forfeit"
)

// A Changer is a rail that can pay whoever showed it a proof, and so gives change.
type Changer interface {
	// ChangeFor returns the offer that pays back the maker of a proof. It does no network I/O.
	ChangeFor(proof string) (ahp.Offer, error)
}

// A Ticket is the account of one proof, which pays for one call. Its holder has it alone.
type Ticket struct {
	wallet    *Wallet
	rail      Rail
	id, proof string
	leave     func()
	brought   protocol.Amount // by the proof, if this holder collected it
	refused   bool            // the rail has taken nothing of the proof
	unsure    bool            // the rail has just failed to say
}

type ticket struct {
	Rail    string     `json:"rail"`
	Purpose string     `json:"purpose"`
	Change  *ahp.Offer `json:"change,omitzero"`
	Rest    Account    `json:"rest"`            // gets what is left, and cannot be paid back
	Bearer  Bearer     `json:"bearer,omitzero"` // whose refund it would be; kept only while the ticket is open

	Used    bool            `json:"used,omitzero"`    // a call has been charged to it, if only nothing
	Closed  bool            `json:"closed,omitzero"`  // it is being emptied, or has been
	Payouts int             `json:"payouts,omitzero"` // the number of the one that is to give the change
	Paid    Paid            `json:"paid,omitzero"`    // the change
	Left    protocol.Amount `json:"left,omitzero"`    // what Rest got
}

// Ticket waits until nobody else has a proof's ticket. It takes no money. The ticket must be ended.
func (w *Wallet) Ticket(ctx context.Context, rail Rail, proof string) (*Ticket, error) {
	hash := protocol.Derive("ticket", rail.Name(), proof)
	id := hex.EncodeToString(hash[:16])
	leave, err := w.turns.Take(ctx, ticketPrefix+id)
	if err != nil {
		return nil, err
	}
	return &Ticket{wallet: w, rail: rail, id: id, proof: proof, leave: leave}, nil
}

func (t *Ticket) account() Account { return Account("ticket/" + t.id) }

// Source returns the ticket as what pays for a call.
func (t *Ticket) Source() Source { return Source{account: t.account()} }

func (t *Ticket) load(r store.Reader) (*ticket, error) {
	record, _, err := store.Load[*ticket](r, ticketPrefix+t.id)
	return record, err
}

// Collect takes the proof's money for a bill. What its call leaves of it is paid back if
// the rail gives change, and else goes to the bearer's balance, if it gave a key.
// A proof that is spent is refused with PaymentRequired, or with Conflict if it has change here.
func (t *Ticket) Collect(ctx context.Context, bill Bill, bearer Bearer) (err error) {
	if !bearer.Key.IsZero() {
		bearer.Address = netip.Addr{}
	}
	fresh := &ticket{Rail: t.rail.Name(), Purpose: bill.Purpose, Rest: Earned}
	if changer, ok := t.rail.(Changer); ok {
		fresh.Change, fresh.Bearer = new(ahp.Offer), bearer
		if *fresh.Change, err = changer.ChangeFor(t.proof); err != nil {
			return err
		}
	} else if !bearer.Key.IsZero() {
		fresh.Rest = For(bearer.Key)
	}
	var first bool
	err = t.wallet.store.Update(func(tx *store.Tx) error {
		before, err := t.load(tx)
		if first = before == nil; err == nil && !first {
			err = t.reopen(tx, before, bill)
		} else if err == nil && fresh.Change != nil {
			err = t.wallet.refundsOf(bearer).check(bearer)
		}
		tx.Put(openTicketPrefix+t.id, nil)
		return errors.Join(err, tx.Save(ticketPrefix+t.id, fresh))
	})
	if err != nil {
		return err
	}
	t.brought, err = t.rail.Collect(ctx, t.proof, bill, t.account())
	t.refused, t.unsure = first && IsFinal(err), err != nil && !IsFinal(err)
	if errors.Is(err, protocol.Conflict) {
		return protocol.PaymentRequired.Errorf("%v", err)
	}
	return err
}

// reopen lets a proof pay again whose call never ended, unless its money has been paid back.
func (t *Ticket) reopen(tx *store.Tx, before *ticket, bill Bill) error {
	if before.Change != nil && (before.Used || before.Closed) {
		return protocol.Conflict.Errorf("this payment is spent: it came with an earlier request").
			WithHint("a GET of %s with it fetches its change", ahp.ChangePath)
	} else if before.Change != nil {
		return nil
	}
	free, err := t.wallet.free(tx, before.Rest)
	if err != nil {
		return err
	} else if before.Used || before.Purpose != bill.Purpose || before.Rest != Earned && free < before.Left {
		return protocol.PaymentRequired.Errorf("this payment is spent: it came with an earlier request")
	}
	return Move(tx, Entry{From: t.account(), To: before.Rest, Amount: before.Left, Why: before.whyLeft(), Ref: t.id})
}

func (r *ticket) whyLeft() Reason {
	if r.Rest == Earned {
		return Forfeit
	}
	return TopUp
}

// IsFinal reports whether an error is a refusal, and not a failure that may pass.
func IsFinal(err error) bool {
	if err == nil {
		return false
	}
	switch protocol.ProblemOf(err).Kind() {
	case protocol.Unreachable, protocol.Unavailable, protocol.Limit, protocol.Timeout, protocol.Cancelled, protocol.OutcomeUnknown, protocol.Internal:
		return false
	}
	return true
}

// Use notes that the ticket's call has ended, in the transaction that charges for it. t may be nil.
func (t *Ticket) Use(tx *store.Tx) error {
	if t == nil {
		return nil
	}
	record, err := t.load(tx)
	if record == nil {
		return err
	}
	record.Used = true
	return tx.Save(ticketPrefix+t.id, record)
}

// End empties the ticket, lets go of it, and returns its change, if it has any. That is the
// same each time. It fails with NotFound if the proof's money was never taken; after any
// other error the wallet goes on.
func (t *Ticket) End(ctx context.Context) (change Paid, err error) {
	if t.unsure {
		err = protocol.Unavailable.Errorf("it is not known yet whether the payment was taken")
	} else {
		change, err = t.end(ctx)
	}
	if t.leave(); err != nil && !errors.Is(err, protocol.NotFound) {
		t.wallet.Resume()
	}
	return change, err
}

func (t *Ticket) end(ctx context.Context) (Paid, error) {
	w := t.wallet
	record, err := t.load(w.store)
	if err != nil {
		return Paid{}, err
	} else if record == nil {
		return Paid{}, errNeverTaken()
	} else if _, open, err := w.store.Get(openTicketPrefix + t.id); !open {
		return record.Paid, err
	}
	owed, err := w.free(w.store, t.account())
	if err == nil && owed == 0 && !record.Used && !record.Closed {
		owed, err = t.awaitRail(ctx)
	}
	if err == nil && record.Change != nil && (record.Closed || owed >= protocol.Sat) {
		if (!record.Used || owed == t.brought) && !record.Closed {
			w.refundsOf(record.Bearer).count(record.Bearer)
		}
		err = t.payChange(ctx, record)
	}
	if err != nil {
		return Paid{}, err
	}
	return record.Paid, w.store.Update(func(tx *store.Tx) (err error) {
		record.Closed = true
		record.Left, err = w.free(tx, t.account())
		tx.Delete(openTicketPrefix + t.id)
		if record.Change != nil { // all that can still be asked of it is its change
			tx.Delete(payoutPrefix + t.payoutID(record))
			record.Purpose, record.Bearer, record.Change = "", Bearer{}, &ahp.Offer{Rail: record.Rail}
		}
		return errors.Join(err, tx.Save(ticketPrefix+t.id, record),
			Move(tx, Entry{From: record.Rest, To: t.account(), Amount: record.Left, Why: record.whyLeft(), Ref: t.id}))
	})
}

func errNeverTaken() error { return protocol.NotFound.Errorf("this node has not taken that payment") }

// awaitRail returns what a proof has brought once the rail has finished with it. If that is
// nothing, the proof is still its maker's, and the ticket is dropped.
func (t *Ticket) awaitRail(ctx context.Context) (protocol.Amount, error) {
	if !t.refused {
		if err := t.rail.Recover(ctx); err != nil && !errors.Is(err, protocol.PaymentRequired) {
			return 0, protocol.Unavailable.Errorf("it is not known yet whether the payment was taken: %v", err)
		}
	}
	if owed, err := t.wallet.free(t.wallet.store, t.account()); err != nil || owed > 0 {
		return owed, err
	}
	if err := t.wallet.store.Update(func(tx *store.Tx) error {
		tx.Delete(openTicketPrefix + t.id)
		tx.Delete(ticketPrefix + t.id)
		return nil
	}); err != nil {
		return 0, err
	}
	return 0, errNeverTaken()
}

func (t *Ticket) payoutID(record *ticket) string { return t.id + "-" + strconv.Itoa(record.Payouts) }

// payChange pays back all that the ticket holds, unless the fee would take it all.
func (t *Ticket) payChange(ctx context.Context, record *ticket) error {
	w := t.wallet
	if !record.Closed {
		record.Closed = true
		if err := w.store.Update(func(tx *store.Tx) error { return tx.Save(ticketPrefix+t.id, record) }); err != nil {
			return err
		}
	}
	id := t.payoutID(record)
	out, err := w.payOut(ctx, t.account(), Payment{ID: id, Offer: *record.Change, Most: protocol.MaxAmount, Whole: true, Why: Change})
	if err != nil {
		return err
	} else if record.Paid = out.Paid; out.Refusal == nil || IsFinal(out.Refusal) && out.Most <= FeeAllowance(0) {
		return nil
	}
	record.Payouts++
	return errors.Join(protocol.Unavailable.Errorf("the change cannot be paid yet: %v", out.Refusal), w.store.Update(func(tx *store.Tx) error {
		tx.Delete(payoutPrefix + id)
		return tx.Save(ticketPrefix+t.id, record)
	}))
}

func (w *Wallet) recoverTickets(ctx context.Context) (failures error) {
	for item, err := range w.store.Scan(store.Range{Prefix: openTicketPrefix}) {
		if err != nil {
			return err
		}
		leave, free := w.turns.Try(ticketPrefix + item.Name)
		if !free {
			continue // whoever has it will end it
		}
		t := &Ticket{wallet: w, id: item.Name}
		record, err := t.load(w.store)
		if record != nil {
			if t.rail, err = w.Rail(record.Rail); err == nil {
				_, err = t.end(ctx)
			}
		}
		if leave(); !errors.Is(err, protocol.NotFound) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
