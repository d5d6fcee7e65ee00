package cashu

import (
	"context"
	"errors"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// Reclaim implements pay.Payer, for Pay and for PayInvoice. It swaps the coins, so that no
// copy of them is worth anything, and no late request to melt them can succeed.
func (w *Wallet) Reclaim(ctx context.Context, id string) (taken bool, _ error) {
	err := w.withPayment(ctx, id, func(p *payment) error {
		if p == nil {
			return w.savePayment(&payment{ID: id, Reclaimed: true})
		}
		err := w.reclaim(ctx, p)
		taken = p.Taken
		return err
	})
	return taken && err == nil, err
}

// reclaim leaves a payment taken or reclaimed.
func (w *Wallet) reclaim(ctx context.Context, p *payment) error {
	if p.Taken || p.Reclaimed {
		return nil
	}
	return w.at(ctx, p.Mint, func(m *mint) error {
		return persist(func() error {
			err := m.reclaim(ctx, p)
			if errors.Is(err, errSpent) { // the payee was quicker
				return protocol.OutcomeUnknown.Errorf("%w: %v", errStale, err)
			}
			return err
		})
	})
}

func (m *mint) reclaim(ctx context.Context, p *payment) error {
	states, err := m.states(ctx, p.Proofs)
	if err != nil {
		return err
	} else if len(states[pending]) > 0 {
		return protocol.OutcomeUnknown.Errorf("the mint %s says that the ecash is being spent", m.URL)
	}
	left := states[unspent]
	if p.Melt != nil && len(left) == 0 {
		q, err := m.quote(ctx, "melt", p.Melt.Quote)
		if err != nil {
			return err
		} else if q.State == paid {
			return m.endMelt(ctx, p, q)
		} else if q.State != unpaid {
			return stillMelting(m)
		}
	} else if len(left) == 0 {
		p.Taken = true
		return m.savePayment(p)
	}
	ended := *p
	ended.Reclaimed, ended.Back, ended.Gone = true, m.worth(left), min(p.Amount, cashu.Sum(states[spent]))
	if back := ended.Back; back > 0 {
		entry := pay.Entry{From: p.To, To: m.account(), Amount: sat(back), Why: TakenBack, Ref: p.ID}
		err = m.exchange(ctx, exchange{For: p.key(), Inputs: left, Entry: entry, Payment: &ended}, back)
	} else {
		err = m.store.Update(func(tx *store.Tx) error {
			if err := tx.Save(p.key(), &ended); err != nil || p.Why == pay.Call || p.Why == pay.TopUp { // whose loss counts against budgets
				return err
			}
			return pay.Move(tx, pay.Entry{From: p.To, To: pay.Lost, Amount: sat(ended.Gone), Why: SpentElsewhere, Ref: p.ID})
		})
	}
	if err == nil {
		*p = ended
	}
	return err
}

// Gone implements pay.Tracer: a payee may take only some of the coins.
func (w *Wallet) Gone(r store.Reader, id string) (protocol.Amount, error) {
	p, _, err := store.Load[payment](r, paymentPrefix+id)
	return sat(p.Gone), err
}

// Forget implements pay.Payer.
func (w *Wallet) Forget(tx *store.Tx, id string) error {
	tx.Delete(paymentPrefix + id)
	return nil
}
