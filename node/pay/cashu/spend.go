package cashu

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// fromAny tries one mint after another, while it is sure that nothing has been paid.
func (w *Wallet) fromAny(among []string, try func(address string) (*payment, error)) (_ *payment, first error) {
	mints, err := w.richest(among)
	if err != nil {
		return nil, err
	}
	for i, h := range mints {
		if i > 0 && h.Amount == 0 {
			break
		}
		made, err := try(h.Mint)
		if err == nil || errors.Is(err, protocol.OutcomeUnknown) || w.store.Err() != nil {
			return made, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// setAside moves coins that bring an amount into a payment.
func (w *Wallet) setAside(ctx context.Context, address string, p pay.Payment, amount uint64, forMelt *melt) (made *payment, _ error) {
	err := w.at(ctx, address, func(m *mint) error {
		if err := m.checkRestored(ctx); err != nil {
			return err
		}
		// One that is open may hold the coins that are needed. If it stays so, the others may do.
		unfinished := m.finishAll(ctx)
		var busy []cashu.Proof
		return persist(func() error {
			k, keys, err := m.signer(ctx)
			if err != nil {
				return err
			}
			all, err := m.coins()
			if err != nil {
				return err
			}
			coins := slices.DeleteFunc(slices.Clone(all), func(c cashu.Proof) bool {
				return expired(m.keysetOf(c)) || slices.ContainsFunc(busy, func(b cashu.Proof) bool { return b.Secret == c.Secret })
			})
			most := uint64(max(0, p.Most) / protocol.Sat)
			if have := cashu.Sum(coins); p.Whole && have < most {
				return protocol.Unavailable.Errorf("%d sat are owed, and the wallet has %d at %s", most, have, m.URL)
			}
			plan, err := m.plan(coins, amount, most, k, keys)
			if err != nil && unfinished != nil {
				return protocol.Unavailable.Errorf("%v, while an earlier swap is not finished: %v", err, unfinished)
			} else if errors.Is(err, protocol.PaymentRequired) && p.Why == Sent {
				if all, failure := m.plan(coins, 0, most, k, keys); failure == nil {
					return protocol.ProblemOf(err).WithHint("the most that you can send from there is %d sat", all.brings)
				}
			}
			if err != nil {
				return err
			}
			made = &payment{ID: p.ID, Mint: m.URL, To: p.To, Why: p.Why, Time: time.Now(), Melt: forMelt}
			if err = m.carryOut(ctx, plan, made); !errors.Is(err, errSpent) {
				return err
			}
			// Where one coin was spent elsewhere, others will have been, and a copy of this wallet has made new ones.
			if _, busy, err = m.sweep(ctx, all); err == nil {
				_, err = m.searchAll(ctx, pay.Lost)
			}
			if err != nil {
				return err
			}
			return protocol.Unavailable.Errorf("%w: its ecash is being spent elsewhere", errStale)
		})
	})
	return made, err
}

// carryOut fills in a payment's proofs, and saves it.
func (m *mint) carryOut(ctx context.Context, plan plan, p *payment) error {
	entry := pay.Entry{From: m.account(), To: p.To, Amount: sat(plan.cost), Why: p.Why, Ref: p.ID}
	if plan.give != nil {
		return m.exchange(ctx, exchange{For: p.key(), Inputs: plan.inputs, Own: true, Give: plan.give, Entry: entry, Payment: p}, plan.change)
	}
	// Coins that were spent before they were given would later look as if the payee had them.
	if states, err := m.states(ctx, plan.inputs); err != nil {
		return err
	} else if len(states[unspent]) < len(plan.inputs) {
		return errSpent
	}
	p.Proofs, p.Amount = plan.inputs, m.worth(plan.inputs)
	return m.store.Update(func(tx *store.Tx) error {
		m.dropCoins(tx, p.Proofs)
		return m.bookPayment(tx, p, entry)
	})
}

// bookPayment saves a new payment. Those who have an account for it book its fees; the operator has none.
func (m *mint) bookPayment(tx *store.Tx, p *payment, entry pay.Entry) error {
	fee := pay.Entry{From: entry.From, To: pay.Fees, Why: pay.Fee, Ref: p.ID}
	if p.Why == Sent {
		fee.Amount, entry.Amount = entry.Amount-sat(p.Amount), sat(p.Amount)
	}
	return errors.Join(tx.Save(p.key(), p), pay.Move(tx, entry), pay.Move(tx, fee))
}
