package cashu

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// A payment is coins that have left the wallet's funds, for a token or for a melt.
type payment struct {
	ID     string        `json:"id"`
	Mint   string        `json:"mint,omitempty"`
	To     pay.Account   `json:"to,omitempty"`
	Why    pay.Reason    `json:"why,omitempty"`
	Time   time.Time     `json:"time,omitzero"`
	Proofs []cashu.Proof `json:"proofs,omitempty"`
	Amount uint64        `json:"amount,omitzero"` // that the proofs bring
	Melt   *melt         `json:"melt,omitzero"`

	Taken     bool   `json:"taken,omitzero"`
	Reclaimed bool   `json:"reclaimed,omitzero"`
	Back      uint64 `json:"back,omitzero"` // what reclaiming brought
	Gone      uint64 `json:"gone,omitzero"` // what had been spent by then
}

func (p *payment) key() string { return paymentPrefix + p.ID }

func (p *payment) token() string {
	return (&cashu.Token{Mint: p.Mint, Unit: cashu.Unit, Proofs: p.Proofs}).String()
}

func (w *Wallet) savePayment(p *payment) error {
	return w.store.Update(func(tx *store.Tx) error { return tx.Save(p.key(), p) })
}

// withPayment runs a job with a payment's turn, once it has no open exchange. The job is given
// nil for one that was never made.
func (w *Wallet) withPayment(ctx context.Context, id string, job func(*payment) error) error {
	key := paymentPrefix + id
	done, err := w.turns.Take(ctx, key)
	if err != nil {
		return err
	}
	defer done()
	x, open, err := store.Load[*exchange](w.store, exchangePrefix+key)
	if open {
		err = w.at(ctx, x.Mint, func(m *mint) error { return m.finish(ctx, key) })
	}
	if err != nil {
		return err
	}
	// What is read here may be acted on, so it must be on disk.
	var p *payment
	err = w.store.Update(func(tx *store.Tx) (err error) {
		p, _, err = store.Load[*payment](tx, key)
		return err
	})
	if err != nil {
		return err
	}
	return job(p)
}

// richest returns those of the node's mints that are among these, the one with the most first.
func (w *Wallet) richest(among []string) ([]Holding, error) {
	mints, err := w.Mints()
	mints = slices.DeleteFunc(mints, func(h Holding) bool {
		return among != nil && !slices.ContainsFunc(among, func(address string) bool {
			spelled, _ := mintURL(address)
			return spelled == h.Mint
		})
	})
	slices.SortStableFunc(mints, func(a, b Holding) int { return cmp.Compare(b.Amount, a.Amount) })
	if err != nil || len(mints) > 0 {
		return mints, err
	} else if len(among) == 0 {
		return nil, noMint()
	}
	return nil, protocol.PaymentRequired.Errorf("the payee takes ecash only of mints that this node lacks, such as %.80q", among[0]).
		WithHint("if you trust one with your money, add it with `souk wallet add-mint`")
}

// terms returns the mints that an offer takes, and any amount that it names.
func terms(offer ahp.Offer) (mints []string, amount uint64, _ error) {
	if mints = offer.Mints; offer.Request != "" {
		r, err := cashu.ParseRequest(offer.Request)
		if err != nil {
			return nil, 0, err
		} else if r.Locked || r.Unit != cashu.Unit && (r.Unit != "" || r.Amount != 0) {
			return nil, 0, protocol.Mismatch.Errorf("the payee asks for ecash that is locked or not in sat, which this node does not make")
		}
		if amount = r.Amount; len(r.Mints) > 0 {
			mints = r.Mints
		}
	}
	if len(mints) == 0 {
		return nil, 0, protocol.Malformed.Errorf("the payee names no mint")
	}
	return mints, amount, nil
}

// Funds implements pay.Payer. A payment comes from one mint.
func (w *Wallet) Funds(_ context.Context, accepted ahp.Offer) (protocol.Amount, error) {
	among, _, err := terms(accepted)
	if err != nil {
		return 0, err
	}
	mints, err := w.richest(among)
	if err != nil {
		return 0, err
	}
	m, err := w.mint(mints[0].Mint)
	if err != nil {
		return 0, err
	}
	coins, err := m.coins()
	// The account also has the coins of a swap that is under way.
	return max(0, mints[0].Amount-sat(m.Keysets.Fee(coins))), err
}

// Pay implements pay.Payer. The proof is a cashuB token.
func (w *Wallet) Pay(ctx context.Context, p pay.Payment) (paid pay.Paid, _ error) {
	err := w.withPayment(ctx, p.ID, func(made *payment) (err error) {
		if made == nil {
			made, err = w.makeToken(ctx, p)
		}
		if err != nil {
			return err
		} else if made.Reclaimed || made.Melt != nil {
			return usedID()
		}
		paid = pay.Paid{Proof: made.token(), Amount: sat(made.Amount)}
		return nil
	})
	return paid, err
}

func usedID() error {
	return protocol.Conflict.Errorf("the payment has been taken back, or its id is another's")
}

func (w *Wallet) makeToken(ctx context.Context, p pay.Payment) (*payment, error) {
	among, asked, err := terms(p.Offer)
	if err != nil {
		return nil, err
	}
	amount := cmp.Or(wholeSat(p.Amount), asked)
	if asked > amount {
		return nil, protocol.Mismatch.Errorf("the payee asks for %d sat, and is to have %v", asked, p.Amount)
	}
	return w.fromAny(among, func(address string) (*payment, error) { return w.setAside(ctx, address, p, amount, nil) })
}
