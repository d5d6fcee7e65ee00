package gateway

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How a call's ceiling is held. A hold is only in memory, so whatever ends a call refunds it.

// ceilingOf returns the most that terms let the gateway charge: nothing, with no rail.
func ceilingOf(e *ahp.Envelope) protocol.Amount {
	if e.Rail == "" {
		return 0
	}
	return e.MaxCharge()
}

// checkPrice refuses terms that are to pay, and go by a lower price than the tool has.
func (l listing) checkPrice(e *ahp.Envelope) error {
	stale := e.Price > 0 && (e.Price < l.Price || e.Per != l.Per)
	if l.Price > 0 && ceilingOf(e) > 0 && (stale || l.Per == "" && e.MaxCharge() < l.Price) {
		return protocol.PriceChanged.Errorf("%q now costs %s", l.Name, l.Words())
	}
	return nil
}

// secure holds the ceiling. A call of a priced tool that has none is the provider's to
// refuse, or to serve for nothing.
func (c *call) secure() (err error) {
	ceiling := ceilingOf(c.terms)
	if err := c.tool.checkPrice(c.terms); err != nil || ceiling == 0 || c.tool.Price == 0 {
		return err
	}
	source := pay.CallerIn(c.config.Network, c.consumer.Peer).Balance()
	if c.terms.Rail != ahp.RailBalance {
		if err := c.collect(ceiling); err != nil {
			return err
		}
		source = c.ticket.Source()
	}
	err = c.config.Store.UpdateLazily(func(tx *store.Tx) (err error) {
		c.hold, err = c.config.Wallet.Hold(tx, source, ceiling)
		return err
	})
	if err != nil && !errors.Is(err, protocol.PaymentRequired) {
		return errNoLedger()
	}
	c.ceiling = ceiling
	return err
}

// collect demands an amount on the envelope's rail, and takes the payment.
func (c *call) collect(amount protocol.Amount) error {
	wallet := c.config.Wallet
	rail, err := wallet.Rail(c.terms.Rail)
	if err != nil || !slices.Contains(pay.RailNames(wallet.Accepts()), c.terms.Rail) {
		return protocol.PaymentRequired.Errorf("the gateway is not paid by %q, but by one of %q", c.terms.Rail, pay.RailNames(wallet.Accepts()))
	}
	if err := wallet.Ration(c.consumer.Peer, c.consumer.Known); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, 2*payWithin)
	defer cancel()
	bill := billOf(c.id, amount)
	proof, err := c.demand(ctx, rail, bill)
	if err != nil {
		return err
	}
	if c.ticket, err = wallet.Ticket(ctx, rail, proof); err == nil {
		err = c.ticket.Collect(ctx, bill, pay.Bearer{Key: c.consumer.Peer, Known: c.consumer.Known})
	}
	if err != nil && !pay.IsFinal(err) {
		c.config.Log.Warn("a payment cannot be taken", "call", c.id, "error", err)
		return protocol.Unavailable.Errorf("the gateway cannot take the payment now, and the call has not run")
	}
	return err
}

func billOf(id ahp.SettlementID, amount protocol.Amount) pay.Bill {
	return pay.Bill{Amount: amount, Purpose: "the call " + protocol.Derive("relayed call bill", string(id)).String(), Why: pay.Call}
}

// demand returns the proof with which the consumer meets a bill.
func (c *call) demand(ctx context.Context, rail pay.Rail, bill pay.Bill) (proof string, _ error) {
	offer, err := rail.Offer(ctx, bill)
	if err != nil {
		c.config.Log.Warn("a rail makes no offer", "call", c.id, "error", err)
		return "", protocol.Unavailable.Errorf("the gateway cannot be paid by %s now", rail.Name())
	}
	// Available says that the rest of a payment goes to the balance, which this call does not draw on.
	demand := &link.Control{Type: link.TypeDemand, Header: http.Header{}, Demand: &ahp.Demand{
		Terms: ahp.TermsOf(c.terms.Tool, c.tool.Pricing, bill.Amount), Offers: []ahp.Offer{offer}, Available: new(protocol.Amount),
	}}
	rail.Challenge(demand.Header, offer, bill)
	c.in.SetDeadline(time.Now().Add(payWithin))
	c.in.Send(demand) // if this fails, so does the read
	cargo, payment, _ := c.in.Read()
	if cargo != nil {
		c.early = bytes.Clone(cargo)
		_, payment, _ = c.in.Read()
	}
	if payment != nil && payment.Type == link.TypePayment {
		if by, proof := c.proofIn(payment.Header); by == rail {
			return proof, nil
		}
	}
	return "", protocol.PaymentRequired.Errorf("no payment by %s came for the call", rail.Name())
}

// change ends the call's ticket, and returns what is left of it if that can be paid back now.
func (c *call) change() string {
	if c.ticket == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(c.ctx, changeWithin)
	defer cancel()
	change, err := c.ticket.End(ctx)
	if err != nil && !errors.Is(err, protocol.NotFound) {
		c.config.Log.Warn("a call's change is not paid yet", "call", c.id, "error", err)
	}
	return change.Proof
}
