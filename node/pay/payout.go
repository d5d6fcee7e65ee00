package pay

import (
	"context"
	"errors"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	payoutPrefix     = "/pay/payout/"      // id: payout, for good unless its ticket has taken over the proof
	openPayoutPrefix = "/pay/open-payout/" // id: payout, until it has ended
)

// A payout gives back money that the node holds for someone else, who bears the fees. Its
// proof can be had again for good.
type payout struct {
	Payment
	From Account `json:"from"`

	// Once it has ended:
	Paid    Paid              `json:"paid,omitzero"`
	Cost    protocol.Amount   `json:"cost,omitzero"`
	Refusal *protocol.Problem `json:"refusal,omitzero"`
}

// payOut pays up to p.Most of what is free in an account, once for each id. With an error
// the payout has not ended yet, and the wallet goes on with it.
func (w *Wallet) payOut(ctx context.Context, from Account, p Payment) (o *payout, _ error) {
	done, err := w.turns.Take(ctx, "payout/"+p.ID)
	if err != nil {
		return nil, err
	}
	var ended, unfinished bool
	defer func() {
		if done(); unfinished { // in this order, since Recover passes over a turn that is taken
			w.Resume()
		}
	}()
	err = w.store.Update(func(tx *store.Tx) (err error) {
		if o, ended, err = store.Load[*payout](tx, payoutPrefix+p.ID); ended || err != nil {
			return err
		}
		if o, _, err = store.Load[*payout](tx, openPayoutPrefix+p.ID); o != nil || err != nil {
			return err
		}
		free, err := w.free(tx, from)
		if err != nil {
			return err
		}
		p.To, p.Most = Account("payout/"+p.ID), max(0, min(p.Most, free))
		o = &payout{Payment: p, From: from}
		return errors.Join(Move(tx, Entry{From: p.To, To: from, Amount: p.Most, Why: p.Why, Ref: p.ID}), tx.Save(openPayoutPrefix+p.ID, o))
	})
	if err == nil && !ended {
		if unfinished = w.endPayout(ctx, o) != nil; unfinished { // the wallet logs why, as it goes on
			err = protocol.OutcomeUnknown.Errorf("the payment is not finished")
		}
	}
	return o, err
}

func errNothingOwed() *protocol.Problem {
	return protocol.Conflict.Errorf("there is nothing to pay back")
}

// discreet words a rail's failure for a peer, who learns what is wrong with its own request,
// but not what the node has or where its lnd is.
func (w *Wallet) discreet(failure error) *protocol.Problem {
	problem := protocol.ProblemOf(failure)
	switch problem.Kind() {
	case protocol.Malformed, protocol.Mismatch, protocol.Expired, protocol.Conflict, protocol.OverBudget, protocol.Limit:
		return problem
	}
	w.log.Warn("a rail has failed a peer", "error", failure)
	return problem.Kind().Errorf("the node cannot move the money now; its operator's log has the cause")
}

func (w *Wallet) endPayout(ctx context.Context, o *payout) error {
	rail, err := w.Rail(o.Offer.Rail)
	if err != nil {
		return err
	}
	var failure error = errNothingOwed()
	if o.Most > 0 {
		o.Paid, failure = rail.Pay(ctx, o.Payment)
	}
	if failure != nil {
		if taken, err := rail.Reclaim(ctx, o.ID); err != nil || taken {
			return protocol.OutcomeUnknown.Errorf("the payment is not finished: %v", errors.Join(failure, err))
		}
		o.Paid, o.Refusal = Paid{}, w.discreet(failure)
	}
	return w.store.Update(func(tx *store.Tx) error {
		unused, err := Total(tx, o.To) // below zero, since it is owed
		if o.Cost = o.Most + unused; err != nil {
			return err
		}
		tx.Delete(openPayoutPrefix + o.ID)
		o.Offer = ahp.Offer{Rail: o.Offer.Rail} // the rest is another's text, of any length
		return errors.Join(
			Move(tx, Entry{From: o.From, To: o.To, Amount: -unused, Why: o.Why, Ref: o.ID}),
			rail.Forget(tx, o.ID), tx.Save(payoutPrefix+o.ID, o),
		)
	})
}

func (w *Wallet) recoverPayouts(ctx context.Context) (failures error) {
	for o, err := range store.All[payout](w.store, openPayoutPrefix) {
		if err != nil {
			return err
		}
		done, free := w.turns.Try("payout/" + o.ID)
		if !free {
			continue // whoever has it will Resume, if need be
		}
		if _, open, err := w.store.Get(openPayoutPrefix + o.ID); open {
			failures = errors.Join(failures, w.endPayout(ctx, o))
		} else {
			failures = errors.Join(failures, err)
		}
		done()
	}
	return failures
}
