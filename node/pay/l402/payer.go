package l402

import (
	"context"
	"errors"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/bolt11"
	"github.com/souk/souk/store"
)

const (
	paymentPrefix = "/l402/payment/" // id: payment, until Forget
	invoicePrefix = "/l402/invoice/" // payment hash: the id that is paying it or, for good, that has
)

// A payment is the rail's record of one id. Its Amount is the invoice's.
type payment struct {
	pay.Payment
	Hash protocol.Hash `json:"hash"`

	LND    string    `json:"lnd,omitempty"`   // the key of the one that was asked; if none, ecash pays
	Before time.Time `json:"before,omitzero"` // by that lnd's clock, when the request stops being good

	// Once it has ended, one of the first two is set.
	Failure  *protocol.Problem `json:"failure,omitzero"`
	Taken    bool              `json:"taken,omitzero"`
	Preimage string            `json:"preimage,omitempty"` // which a mint may not give
}

func (p *payment) hasEnded() bool { return p.Taken || p.Failure != nil }

// Funds implements pay.Payer.
func (r *Rail) Funds(ctx context.Context, _ ahp.Offer) (protocol.Amount, error) {
	if c := r.lnd.Load(); c != nil {
		return c.funds(ctx)
	}
	return r.ecash.InvoiceFunds(ctx)
}

// Pay implements pay.Payer.
func (r *Rail) Pay(ctx context.Context, asked pay.Payment) (pay.Paid, error) {
	if !isToken(asked.Offer.Macaroon) {
		return pay.Paid{}, protocol.Malformed.Errorf("the L402 offer has no token that a header can carry")
	}
	p, err := r.pay(ctx, asked)
	if err != nil {
		return pay.Paid{}, err
	} else if p.Preimage == "" {
		return pay.Paid{}, protocol.ResultGone.Errorf("the mint paid %v sat and gave no preimage, so nothing proves the payment", p.Amount).
			WithHint("pay through another mint, or through lnd: souk wallet add-lnd")
	}
	return pay.Paid{Proof: p.Offer.Macaroon + ":" + p.Preimage, Amount: p.Amount}, nil
}

// pay returns a payment that was taken.
func (r *Rail) pay(ctx context.Context, asked pay.Payment) (*payment, error) {
	done, err := r.turns.Take(ctx, paymentPrefix+asked.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	p, found, err := store.Load[*payment](r.store, paymentPrefix+asked.ID)
	switch {
	case err != nil:
	case !found:
		p, err = r.begin(ctx, asked)
	case p.hasEnded():
	case p.LND != "":
		err = r.askLND(ctx, p)
	default:
		err = r.melt(ctx, p)
	}
	if err != nil {
		return nil, err
	} else if p.Failure != nil {
		return nil, p.Failure
	}
	return p, nil
}

// check returns the invoice of a payment, if that is the one to pay.
func check(p pay.Payment, c *client) (*bolt11.Invoice, error) {
	invoice, err := bolt11.Parse(p.Offer.Invoice)
	if err != nil {
		return nil, err
	}
	switch _, hash, known := decodeToken(p.Offer.Macaroon); {
	case invoice.Amount == 0:
		return nil, protocol.Malformed.Errorf("the invoice names no amount")
	case p.Amount != 0 && invoice.Amount > p.Amount:
		return nil, protocol.Mismatch.Errorf("the invoice is for %v sat, and %v are due", invoice.Amount, p.Amount)
	case invoice.Amount > p.Most:
		return nil, protocol.Mismatch.Errorf("the invoice is for %v sat, and at most %v may be paid", invoice.Amount, p.Most)
	case c != nil && invoice.Network != invoiceNetworks[c.Network]:
		return nil, protocol.Mismatch.Errorf("the invoice (ln%s) is for another network than lnd's, which is %s", invoice.Network, c.Network)
	case known && hash != invoice.PaymentHash:
		return nil, protocol.Mismatch.Errorf("the L402 token is for another invoice than the one that came with it")
	case !time.Now().Before(invoice.Expires):
		return nil, protocol.Expired.Errorf("the invoice expired at %s, and the clock says %s",
			invoice.Expires.Format(time.RFC3339), time.Now().UTC().Format(time.RFC3339))
	}
	return invoice, nil
}

// begin makes the payment of a new id.
func (r *Rail) begin(ctx context.Context, asked pay.Payment) (*payment, error) {
	c := r.lnd.Load()
	invoice, err := check(asked, c)
	if err != nil {
		return nil, err
	}
	p := &payment{Payment: asked, Hash: invoice.PaymentHash}
	p.Amount, p.Offer.Invoice = invoice.Amount, invoice.Text
	if c != nil {
		return p, r.send(ctx, c, p)
	} else if err := r.intend(p); err != nil {
		return nil, err
	}
	return p, r.melt(ctx, p)
}

func errPaidBefore() *protocol.Problem {
	return protocol.Conflict.Errorf("the invoice has been paid already, or is being paid")
}

// intend puts a payment on disk, as the only one of its invoice.
func (r *Rail) intend(p *payment) error {
	return r.store.Update(func(tx *store.Tx) error {
		key := invoicePrefix + p.Hash.String()
		if _, claimed, err := tx.Get(key); err != nil {
			return err
		} else if claimed {
			return errPaidBefore()
		}
		return errors.Join(tx.Save(key, p.ID), tx.Save(paymentPrefix+p.ID, p))
	})
}

// take ends a payment that the payee has, and journals what it cost through lnd.
func (r *Rail) take(p *payment, preimage string, cost protocol.Amount) error {
	p.Taken, p.Preimage = true, preimage
	return r.store.Update(func(tx *store.Tx) error {
		return errors.Join(tx.Save(paymentPrefix+p.ID, p), pay.Move(tx, pay.Entry{From: Account, To: p.To, Amount: cost, Why: p.Why, Ref: p.ID}))
	})
}

// fail ends a payment that the payee will never have, and frees its invoice for another id.
func (r *Rail) fail(p *payment, why error) error {
	p.Failure = protocol.ProblemOf(why)
	return r.store.Update(func(tx *store.Tx) error {
		tx.Delete(invoicePrefix + p.Hash.String())
		return tx.Save(paymentPrefix+p.ID, p)
	})
}

func errCalledOff() error { return protocol.Conflict.Errorf("the payment was called off") }

// Reclaim implements pay.Payer. A payment for which a mint gave no preimage is of no use to
// anybody as L402, so it counts as not taken, with nothing to be had back: its whole cost
// stays in the payment's account, to be booked and counted against the budgets.
func (r *Rail) Reclaim(ctx context.Context, id string) (taken bool, _ error) {
	p, err := r.end(ctx, id)
	return err == nil && p.Preimage != "", err
}

// Gone implements pay.Tracer: a mint may pay and give no preimage.
func (r *Rail) Gone(from store.Reader, id string) (protocol.Amount, error) {
	p, _, err := store.Load[payment](from, paymentPrefix+id)
	if !p.Taken {
		return 0, err
	}
	return p.Amount, nil
}

// end returns a payment that has ended, and starts nothing.
func (r *Rail) end(ctx context.Context, id string) (*payment, error) {
	done, err := r.turns.Take(ctx, paymentPrefix+id)
	if err != nil {
		return nil, err
	}
	defer done()
	p, found, err := store.Load[*payment](r.store, paymentPrefix+id)
	switch {
	case err != nil:
	case !found:
		p = &payment{Payment: pay.Payment{ID: id}, Failure: protocol.ProblemOf(errCalledOff())}
		err = r.store.Update(func(tx *store.Tx) error { return tx.Save(paymentPrefix+id, p) })
	case p.hasEnded():
	case p.LND != "":
		err = r.askLND(ctx, p)
	default:
		err = r.askMint(ctx, p)
	}
	return p, err
}

// Forget implements pay.Payer.
func (r *Rail) Forget(tx *store.Tx, id string) error {
	tx.Delete(paymentPrefix + id)
	return r.ecash.Forget(tx, id)
}
