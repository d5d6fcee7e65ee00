package gateway

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// remembered is how long a provider is sure to answer a once-only call from memory.
const remembered = 23 * time.Hour

// recall looks for the same call, and reports whether this one is answered with no hold.
// One that cost nothing may run afresh once its provider has forgotten it, and so is held again.
func (c *call) recall() (repeated bool, _ error) {
	r, err := c.load(c.config.Store, c.id)
	switch {
	case err != nil:
		return false, errNoLedger()
	case r == nil:
		return false, nil
	case r.Void:
		return false, protocol.OutcomeUnknown.Errorf("the call was cut short and given up, and cost nothing")
	case r.Settlement == nil:
		return false, protocol.Conflict.Errorf("this call id was charged long ago, and its settlement is no longer kept")
	}
	s, err := ahp.OpenSettlement(r.Settlement)
	if err != nil {
		return false, errNoLedger()
	} else if s.Tool != c.terms.Tool || s.Model != c.terms.Model {
		return false, protocol.Conflict.Errorf("this call id was already used for another request")
	}
	c.before = r
	// The clock may have been set back, and the uptime leaves out when the gateway was down.
	return r.Paid || r.Once && max(time.Since(time.Unix(s.Time, 0)).Abs(), c.ageOf(r)) < remembered, nil
}

// charge returns what a trailer makes due.
func (c *call) charge(t *ahp.Trailer) (protocol.Amount, error) {
	price := c.tool.Charge(t.Usage.In+t.Usage.Out, t.Usage.Unit)
	amount, stated := t.Charge()
	if !stated {
		amount = price
	}
	if amount > c.ceiling {
		return 0, protocol.Mismatch.Errorf("the provider's usage comes to %v sat, which is beyond the ceiling of %v, so nothing is charged", amount, c.ceiling)
	} else if amount > price {
		return 0, protocol.Mismatch.Errorf("the provider asks %v sat for usage whose registered price is %v, so nothing is charged", amount, price)
	}
	return amount, nil
}

// settle moves the money and keeps the settlement in one write, which is on disk when it
// returns if any money was at stake.
func (c *call) settle(trailer jsontext.Value) (jsontext.Value, error) {
	e := c.terms
	t, err := ahp.OpenTrailer(trailer)
	if err != nil || t.ID != c.id || t.Gateway != c.self || t.Consumer != e.Consumer || t.Provider != e.Provider || t.Tool != e.Tool || t.Model != e.Model {
		return nil, protocol.Mismatch.Errorf("the provider did not sign the usage of this call, so nothing is charged")
	}
	if c.before != nil && c.before.Paid {
		return c.before.Settlement, nil
	}
	amount, err := c.charge(t)
	if err == nil && amount > 0 {
		err = c.awaitDelivery()
	}
	if err != nil {
		return nil, err
	} else if c.before != nil && amount == 0 {
		return c.before.Settlement, nil
	}
	fee, rail := c.fee.Of(amount), ahp.RailFree
	if c.hold != nil {
		rail = e.Rail
	}
	settlement, err := ahp.SignSettlement(c.config.Store.Signer(), ahp.SettlementBody{
		ID: c.id, Gateway: c.self, Consumer: e.Consumer, Provider: e.Provider, Tool: e.Tool, Model: e.Model,
		Rail: rail, Amount: amount.String(), Unit: "sat", Fee: fee.String(), Usage: t.Usage, Time: max(time.Now().Unix(), 0),
	})
	if err == nil {
		err = c.book(settlement.Bytes(), amount, fee)
	}
	if err != nil {
		c.config.Log.Error("a relayed call could not be settled", "call", c.id, "error", err)
		return nil, protocol.OutcomeUnknown.Errorf("the gateway could not record the settlement")
	}
	return settlement.Bytes(), nil
}

func (c *call) book(settlement jsontext.Value, amount, fee protocol.Amount) error {
	audience := c.tool.registration.Audience
	r := &record{
		Settlement: settlement, Paid: amount > 0, Once: c.terms.Once,
		Private: c.tool.Private || audience != nil && audience.MembersOf == "",
	}
	update, queue := c.config.Store.UpdateLazily, free.of(c.consumer)
	if r.Paid || c.ticket != nil {
		update, queue = c.config.Store.Update, lasting
	}
	return update(func(tx *store.Tx) error {
		if c.hold != nil {
			if err := cmp.Or(c.hold.Capture(tx, string(c.id), amount), c.ticket.Use(tx), pay.Share(tx, c.terms.Provider, amount-fee)); err != nil {
				return err
			}
		}
		return c.keep(tx, queue, c.id, r)
	})
}

// inquire tells a party what became of its call. Only "running" can change afterwards.
func (g *Gateway) inquire(p *party, e *ahp.Envelope) (state string, settlement jsontext.Value, _ error) {
	if e.Consumer.IsZero() || e.Provider.IsZero() || e.Nonce == "" {
		return "", nil, protocol.Malformed.Errorf("an inquiry names the call's consumer, provider and nonce")
	} else if p.Peer != e.Consumer && p.Peer != e.Provider {
		return "", nil, protocol.Forbidden.Errorf("only a party to a call can ask after it")
	}
	id := e.CallID()
	done, free := g.turns.Try(string(id))
	if free {
		defer done()
	}
	err := g.config.Store.Update(func(tx *store.Tx) error {
		r, err := g.load(tx, id)
		switch {
		case err != nil:
			return err
		case r != nil && r.Void:
			state = link.StateVoid
		case r != nil && (r.Paid || free):
			state, settlement = link.StateSettled, r.Settlement
		case !free:
			state = link.StateRunning
		default: // its envelope may yet arrive
			state = link.StateVoid
			return g.keep(tx, voids.of(p), id, &record{Void: true})
		}
		return nil
	})
	return state, settlement, err
}
