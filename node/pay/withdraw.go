package pay

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// Withdrawn is money that came back from a provider.
type Withdrawn struct {
	Rail   string          `json:"rail"`
	Amount protocol.Amount `json:"amount"` // that reached the wallet
	Fees   protocol.Amount `json:"fees"`
}

// Withdraw has a provider pay back what this node has on its balance there, but for what
// running calls hold and what is too little for a rail to carry.
func (w *Wallet) Withdraw(ctx context.Context, provider protocol.Key) (got Withdrawn, err error) {
	err = w.withProvider(ctx, provider, func() error {
		_, reply, err := w.statement(ctx, provider)
		if err != nil {
			return err
		}
		free := protocol.Amount(reply.Free)
		if free < protocol.Sat {
			return protocol.Conflict.Errorf("%s says that there are %v sat to withdraw, and it takes at least 1", provider.Short(), max(0, free))
		}
		failure := error(protocol.Conflict.Errorf("%s pays by no rail that this node accepts", provider.Short()).
			WithHint("add the mint or the Lightning node by which the balance was paid"))
		for _, rail := range w.rails {
			if _, ok := rail.Accepts(); !ok || !slices.ContainsFunc(reply.Offers, func(o ahp.Offer) bool { return o.Rail == rail.Name() }) {
				continue
			}
			t := &transfer{Provider: provider, Scopes: []Scope{Node}, Payment: Payment{ID: rand.Text(), Most: free, Why: Withdrawal}}
			t.To = Account("transit/" + t.ID)
			// Where the offer fixes the amount, it leaves the provider room for fees.
			if t.Offer, err = rail.Offer(ctx, t.bill(free-min(FeeAllowance(free), free/10))); err != nil {
				return err
			}
			if err := w.store.Update(func(tx *store.Tx) error { return tx.Save(t.key(), t) }); err != nil {
				return err
			}
			if got, failure, err = w.collectWithdrawal(ctx, rail, t); err != nil {
				return protocol.OutcomeUnknown.Errorf("the withdrawal is not finished: %v", err).WithHint("the node keeps trying")
			} else if failure == nil {
				return nil
			}
		}
		return failure
	})
	return got, err
}

func (t *transfer) bill(amount protocol.Amount) Bill {
	return Bill{Amount: amount, Purpose: "withdrawal " + t.ID, Why: Withdrawal}
}

// collectWithdrawal asks for a withdrawal, perhaps again, and takes its money. With an
// error it has not ended; with a refusal it has, and brought nothing.
func (w *Wallet) collectWithdrawal(ctx context.Context, rail Rail, t *transfer) (got Withdrawn, refusal, _ error) {
	reply, err := w.send(ctx, t.Provider, &Message{Op: opWithdraw, ID: t.ID, Offer: t.Offer, Amount: t.Most})
	if err != nil {
		return got, nil, err
	}
	if got.Rail = rail.Name(); reply.Refusal != nil {
		refusal = protocol.Unavailable.Errorf("%s did not pay: %v", t.Provider.Short(), reply.Refusal.FromPeer())
	} else if got.Amount, err = rail.Collect(ctx, reply.Proof, t.bill(0), t.To); isWorthless(err) {
		// It will never be money, and must not stand in the way of every other transfer.
		refusal, reply.Amount = protocol.Mismatch.Errorf("what %s paid back is worth nothing, so it is still owed: %v", t.Provider.Short(), err), 0
	} else if err != nil {
		return got, nil, err
	}
	// What a provider takes beyond fair fees stays on this node's books, as still owed.
	got.Fees = max(0, min(reply.Amount-got.Amount, FeeAllowance(got.Amount), t.Most-got.Amount))
	return got, refusal, w.store.Update(func(tx *store.Tx) error {
		tx.Delete(t.key())
		book, err := bookOf(tx, At(t.Provider), 1)
		back := got.Amount
		if book.Earned > 0 { // earnings never left the wallet, so they free no budget
			back = max(0, min(back, protocol.Amount(book.ToppedUp-book.Withdrawn)))
		}
		return errors.Join(err,
			Move(tx, Entry{From: At(t.Provider), To: t.To, Amount: got.Amount + got.Fees, Why: Withdrawal, Ref: t.ID}),
			Move(tx, Entry{From: t.To, To: Fees, Amount: got.Fees, Why: Fee, Ref: t.ID}),
			w.count(tx, paidOut, Claim{Scopes: t.Scopes}, -back),
		)
	})
}

// isWorthless reports whether a rail has refused a proof that no later try can make good.
func isWorthless(err error) bool {
	return errors.Is(err, protocol.Malformed) || errors.Is(err, protocol.BadSignature) || errors.Is(err, protocol.Conflict) ||
		errors.Is(err, protocol.Mismatch) // of another mint, or too small for its fee
}
