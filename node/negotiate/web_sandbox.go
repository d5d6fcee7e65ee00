package negotiate

import (
	"context"
	"math/big"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// The sandbox has a mandate of its own, so that strangers learn nothing of the operator's.
const sandboxMandate = `{
	"party": "Souk sandbox",
	"agent": {"name": "Souk sandbox buyer", "declared_ai": true},
	"may_discuss": ["anything, for practice"],
	"may_disclose": ["the rule by which it answers"],
	"offer_authority": "propose_only"
}`

const sandboxRule = "This is a sandbox, and nothing in it binds anyone. Its buyer counters each offer at nine tenths of every unit price, and never accepts."

// Anyone can open a sandbox session, and each append answers with its whole log.
const (
	maxSandboxEvents = 200
	maxSandboxBytes  = 1 << 20
)

// play adds a visitor's event to a sandbox session together with the buyer's answer, or neither.
func (d *Desk) play(ctx context.Context, id string, next *draft) error {
	_, err := d.edit(ctx, id, func(e *edit) error {
		if err := e.place(anp.Vendor, next); err != nil || next.Kind == anp.KindClose {
			return err
		}
		reply, err := d.sandboxAnswer(next)
		if err == nil && reply != nil {
			err = e.place(anp.Buyer, reply)
		}
		if err == nil && (e.Seq > maxSandboxEvents || e.Bytes > maxSandboxBytes) {
			return protocol.TooLarge.Errorf("a sandbox session holds %d events and %d MiB: close it and open another", maxSandboxEvents, maxSandboxBytes>>20)
		}
		return err
	})
	return err
}

// sandboxAnswer returns what the sandbox's buyer says to an event, or nil.
func (d *Desk) sandboxAnswer(to *draft) (*draft, error) {
	content, err := anp.ParsePayload(to.Kind, to.Payload)
	kind, says := anp.KindMessage, any(anp.Message{Body: sandboxRule})
	switch {
	case err != nil:
		return nil, err
	case content.Offer != nil:
		kind = anp.KindCounter
		if says, err = sandboxCounter(content.Offer); err != nil {
			return nil, err
		}
	case content.Message == nil:
		return nil, nil
	}
	return d.sign(kind, says)
}

// sandboxCounter has the offer's lines at nine tenths of their prices, rounded down to a thousandth.
func sandboxCounter(offer *anp.Offer) (_ *anp.Offer, err error) {
	for i := range offer.Lines {
		line := &offer.Lines[i]
		exact := new(big.Rat).Mul(line.UnitPrice.Rat(), big.NewRat(900, 1))
		thousandths := new(big.Int).Quo(exact.Num(), exact.Denom())
		if line.UnitPrice, err = anp.ParseDecimal(thousandths.String() + "e-3"); err != nil {
			return nil, err
		}
	}
	return &anp.Offer{
		Currency: offer.Currency, TermMonths: offer.TermMonths, Lines: offer.Lines,
		ExpiresAt: anp.FormatTime(time.Now().Add(24 * time.Hour)), Notes: sandboxRule,
	}, nil
}
