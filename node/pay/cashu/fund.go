package cashu

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/bolt11"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// A payment that set out before an invoice expired may arrive after, and clocks differ.
const fundingGrace = time.Hour

// A Funding is an invoice that brings the wallet ecash when it is paid.
type Funding struct {
	ID      string          `json:"id"`
	Mint    string          `json:"mint"`
	Amount  protocol.Amount `json:"amount"`
	Invoice string          `json:"invoice"`
	Expires time.Time       `json:"expires"`
}

type funding struct {
	Funding
	Quote string `json:"quote"` // whoever knows it can take the ecash
	// Until is the seconds of uptime for which it is kept whatever the clock says, since
	// ecash that is paid for once it is forgotten is lost.
	Until int64 `json:"until,omitzero"`
}

// Fund asks a mint for an invoice, whose ecash the wallet collects by itself once it is paid.
// The mint may be left empty if the node has only one.
func (w *Wallet) Fund(ctx context.Context, address string, amount protocol.Amount) (*Funding, error) {
	mints, err := w.Mints()
	switch {
	case err != nil:
		return nil, err
	case checkWhole(amount) != nil:
		return nil, checkWhole(amount)
	case len(mints) == 0:
		return nil, noMint()
	case address == "" && len(mints) > 1:
		return nil, protocol.InvalidParams.Errorf("this node has %d mints", len(mints)).WithHint("choose one with --mint, such as %s", mints[0].Mint)
	case address == "":
		address = mints[0].Mint
	}
	f := &funding{Funding: Funding{ID: rand.Text(), Amount: amount}}
	err = w.at(ctx, address, func(m *mint) error {
		_, keys, err := m.signer(ctx)
		if err == nil {
			_, err = split(wholeSat(amount), keys)
		}
		var q quote
		if err == nil {
			err = m.ask(ctx, "/v1/mint/quote/bolt11", map[string]any{"amount": wholeSat(amount), "unit": cashu.Unit}, &q)
		}
		if err != nil {
			return err
		}
		invoice, err := bolt11.Parse(q.Invoice)
		if err != nil {
			return protocol.Malformed.Errorf("the mint %s gave a bad invoice: %v", m.URL, err)
		} else if invoice.Amount != amount || q.ID == "" {
			return protocol.Mismatch.Errorf("the mint %s asks %v sat for %v of ecash", m.URL, invoice.Amount, amount)
		}
		f.Mint, f.Quote, f.Invoice, f.Expires = m.URL, q.ID, q.Invoice, invoice.Expires
		f.Until = int64(w.store.Uptime().Seconds()) + invoice.Life
		return w.store.Update(func(tx *store.Tx) error { return tx.Save(fundingPrefix+f.ID, f) })
	})
	if err != nil {
		return nil, err
	}
	w.resume()
	return &f.Funding, nil
}

// AwaitFunding returns once an invoice of Fund's is paid and its ecash is in the wallet, or it
// has expired. It waits out a mint that is down.
func (w *Wallet) AwaitFunding(ctx context.Context, f *Funding) error {
	for pause := 200 * time.Millisecond; ; pause = min(2*pause, 3*time.Second) {
		err := w.collectFunding(ctx, f)
		notPaid := errors.Is(err, protocol.PaymentRequired)
		if !notPaid && !errors.Is(err, protocol.Unavailable) && !errors.Is(err, protocol.OutcomeUnknown) {
			return err
		} else if time.Now().After(f.Expires) && notPaid {
			return unpaidFunding()
		} else if time.Now().After(f.Expires) {
			return err
		} else if !work.Pause(ctx, pause) {
			return ctx.Err()
		}
	}
}

func unpaidFunding() error {
	return protocol.Expired.Errorf("the invoice was not paid in time, by this node's clock")
}

// collectFunding takes the ecash of an invoice, or returns PaymentRequired while it is not paid.
func (w *Wallet) collectFunding(ctx context.Context, public *Funding) error {
	record, key := collectedPrefix+public.ID, fundingPrefix+public.ID
	return w.at(ctx, public.Mint, func(m *mint) error {
		return persist(func() error {
			if err := m.finish(ctx, record); err != nil {
				return err
			} else if _, done, err := w.store.Get(record); done || err != nil {
				return err
			}
			f, found, err := store.Load[*funding](w.store, key)
			if err != nil {
				return err
			} else if !found {
				return unpaidFunding()
			}
			got := &collected{pay.Outside, f.Amount}
			q, err := m.quote(ctx, "mint", f.Quote)
			refused, _ := errors.AsType[*refusal](err)
			forgotten := refused != nil && time.Since(f.Expires) > 30*24*time.Hour
			switch {
			case (forgotten || err == nil && q.State == unpaid && time.Since(f.Expires) > fundingGrace) && int64(w.store.Uptime().Seconds()) >= f.Until:
				if err := w.store.Update(func(tx *store.Tx) error { tx.Delete(key); return nil }); err != nil {
					return err
				}
				return unpaidFunding()
			case err != nil:
				return err
			case q.State == paid:
				entry := pay.Entry{From: pay.Outside, To: m.account(), Amount: f.Amount, Why: Funded, Ref: f.ID}
				return m.exchange(ctx, exchange{For: record, Quote: f.Quote, Entry: entry, Collected: got}, wholeSat(f.Amount))
			case q.State == issued: // to this wallet, after the backup that it was restored from
				if _, err := m.searchAll(ctx, pay.Lost); err != nil {
					return err
				}
				return w.store.Update(func(tx *store.Tx) error {
					tx.Delete(key)
					return errors.Join(tx.Save(record, got), pay.Move(tx, pay.Entry{From: pay.Outside, To: pay.Lost, Amount: f.Amount, Why: Funded, Ref: f.ID}))
				})
			}
			return protocol.PaymentRequired.Errorf("the invoice for %v sat of %s is not paid yet", f.Amount, m.URL)
		})
	})
}
