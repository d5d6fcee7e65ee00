package cashu

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/bits"
	"net/url"
	"slices"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/bolt11"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// A quote is a mint's offer to make ecash for an invoice, or to pay one (NUT-23).
type quote struct {
	ID         string            `json:"quote"`
	Invoice    string            `json:"request"`
	Amount     uint64            `json:"amount"`
	FeeReserve uint64            `json:"fee_reserve"`
	State      string            `json:"state"`
	Preimage   string            `json:"payment_preimage"`
	Change     []cashu.Signature `json:"change"`
}

// quote asks how a quote to "mint" or to "melt" stands.
func (m *mint) quote(ctx context.Context, kind, id string) (q quote, _ error) {
	err := m.ask(ctx, "/v1/"+kind+"/quote/bolt11/"+url.PathEscape(id), nil, &q)
	return q, err
}

// A melt is what a payment has that pays an invoice.
type melt struct {
	Quote      string         `json:"quote"`
	Hash       protocol.Hash  `json:"hash"`
	FeeReserve uint64         `json:"fee_reserve"`
	Asked      bool           `json:"asked,omitzero"`   // the mint may have been asked to pay
	Blanks     []cashu.Output `json:"blanks,omitempty"` // for the change (NUT-08)
	Preimage   string         `json:"preimage,omitempty"`
}

// meltPolls is how often PayInvoice asks about a payment that Lightning has not ended. The
// pauses double from a tenth of a second, and come to about 25 seconds.
const meltPolls = 8

// InvoiceFunds returns about the largest invoice that PayInvoice could pay.
func (w *Wallet) InvoiceFunds(context.Context) (protocol.Amount, error) {
	mints, err := w.Mints()
	var most protocol.Amount
	for _, h := range mints {
		most = max(most, h.Amount)
	}
	// Mints mostly reserve 1% for Lightning's fee, and at least 2 sat.
	return max(0, most-max(2*protocol.Sat, most/100)), err
}

// PayInvoice has a mint pay the invoice of a payment's offer, with the contract of Pay. It
// returns the preimage in hex, or nothing if the mint paid and did not give the true one.
func (w *Wallet) PayInvoice(ctx context.Context, p pay.Payment) (preimage string, _ error) {
	err := w.withPayment(ctx, p.ID, func(made *payment) (err error) {
		if made == nil {
			made, err = w.prepareMelt(ctx, p)
		}
		if err != nil {
			return err
		} else if made.Reclaimed || made.Melt == nil {
			return usedID()
		} else if !made.Taken {
			err = w.melt(ctx, made)
		}
		if err == nil {
			preimage = made.Melt.Preimage
		}
		return err
	})
	return preimage, err
}

func (w *Wallet) prepareMelt(ctx context.Context, p pay.Payment) (*payment, error) {
	invoice, err := bolt11.Parse(p.Offer.Invoice)
	switch {
	case err != nil:
		return nil, err
	case invoice.Amount == 0:
		return nil, protocol.Mismatch.Errorf("the invoice names no amount, and ecash pays only those that do")
	case p.Amount != 0 && invoice.Amount > p.Amount:
		return nil, protocol.Mismatch.Errorf("the invoice is for %v sat, and the payee is to have %v", invoice.Amount, p.Amount)
	case invoice.Amount > p.Most:
		return nil, protocol.OverBudget.Errorf("the invoice is for %v sat, and may cost only %v", invoice.Amount, p.Most)
	case !time.Now().Before(invoice.Expires):
		return nil, protocol.Expired.Errorf("the invoice has expired, by this node's clock")
	}
	return w.fromAny(nil, func(address string) (*payment, error) {
		var q quote
		m, err := w.mint(address)
		if err == nil {
			err = m.ask(ctx, "/v1/melt/quote/bolt11", map[string]any{"request": p.Offer.Invoice, "unit": cashu.Unit}, &q)
		}
		switch {
		case err != nil:
			return nil, err
		case q.ID == "" || q.Amount != wholeSat(invoice.Amount) || q.FeeReserve > cashu.MaxAmount:
			return nil, protocol.Mismatch.Errorf("the mint %s asks %d sat for an invoice of %v", address, q.Amount, invoice.Amount)
		case q.State != unpaid:
			return nil, protocol.Conflict.Errorf("the mint %s has paid the invoice already, or is paying it", address)
		}
		return w.setAside(ctx, address, p, q.Amount+q.FeeReserve, &melt{Quote: q.ID, Hash: invoice.PaymentHash, FeeReserve: q.FeeReserve})
	})
}

// melt has the mint pay. Lightning may be slow, so it waits without the mint's turn.
func (w *Wallet) melt(ctx context.Context, p *payment) error {
	m, err := w.mint(p.Mint)
	if err != nil {
		return err
	}
	q := quote{State: unpaid}
	if p.Melt.Asked {
		q, err = m.quote(ctx, "melt", p.Melt.Quote)
	} else {
		err = w.at(ctx, p.Mint, func(m *mint) error { return m.addBlanks(ctx, p) })
	}
	if err != nil {
		return err
	}
	var failure error
	if q.State == unpaid {
		request := map[string]any{"quote": p.Melt.Quote, "inputs": forMint(p.Proofs), "outputs": messages(p.Melt.Blanks)}
		if failure = m.ask(ctx, "/v1/melt/bolt11", request, &q); failure != nil {
			q, err = m.quote(ctx, "melt", p.Melt.Quote)
		}
	}
	for i := 0; err == nil && q.State == pending && i < meltPolls && work.Pause(ctx, 100*time.Millisecond<<i); i++ {
		q, err = m.quote(ctx, "melt", p.Melt.Quote)
	}
	switch {
	case err != nil:
		return protocol.OutcomeUnknown.Errorf("it is not known yet whether the invoice is paid: %v", err)
	case q.State == paid:
		return w.at(ctx, p.Mint, func(m *mint) error { return m.endMelt(ctx, p, q) })
	case q.State != unpaid:
		return stillMelting(m)
	case failure != nil:
		return failure
	}
	return protocol.Unavailable.Errorf("the mint %s could not pay the invoice", m.URL)
}

func stillMelting(m *mint) error {
	return protocol.OutcomeUnknown.Errorf("the mint %s is still paying the invoice", m.URL)
}

// addBlanks saves the outputs that a melt's change will come in. The mint would refuse those of
// a retired keyset, and those that a copy of this wallet has used.
func (m *mint) addBlanks(ctx context.Context, p *payment) error {
	if _, err := m.refresh(ctx); err != nil {
		return err
	}
	return persist(func() error {
		k, _, err := m.signer(ctx)
		if err != nil {
			return err
		}
		blanks, counter, err := m.nextOutputs(k, slices.Repeat([]uint64{1}, bits.Len64(p.Melt.FeeReserve)+1))
		if err != nil {
			return err
		}
		if used, err := m.signed(ctx, blanks); err != nil {
			return err
		} else if len(used) > 0 {
			if _, err = m.search(ctx, cashu.Keysets{k}, pay.Lost); err != nil {
				return err
			}
			return errStale
		}
		p.Melt.Asked, p.Melt.Blanks = true, blanks
		return m.store.Update(func(tx *store.Tx) error {
			return errors.Join(tx.Save(counterPrefix+k.ID, counter+uint32(len(blanks))), tx.Save(p.key(), p))
		})
	})
}

// endMelt books a melt that the mint has paid, and takes its change.
func (m *mint) endMelt(ctx context.Context, p *payment, q quote) error {
	change, err := m.unblind(ctx, p.Melt.Blanks, q.Change)
	if err != nil || len(change) == 0 {
		if change, err = m.signed(ctx, p.Melt.Blanks); err != nil {
			return protocol.OutcomeUnknown.Errorf("the invoice is paid, but its change has not come yet: %v", err)
		}
	}
	if preimage, _ := hex.DecodeString(q.Preimage); sha256.Sum256(preimage) == p.Melt.Hash {
		p.Melt.Preimage = hex.EncodeToString(preimage)
	}
	p.Taken = true
	return m.store.Update(func(tx *store.Tx) error {
		return errors.Join(tx.Save(p.key(), p), m.putCoins(tx, change),
			pay.Move(tx, pay.Entry{From: p.To, To: m.account(), Amount: sat(cashu.Sum(change)), Why: Change, Ref: p.ID}))
	})
}
