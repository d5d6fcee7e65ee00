package call

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/store"
)

// book records an answer, or with no result that it was refused for this cause.
func (p *Path) book(e *errand, to target, result *Result, cause error) error {
	var bought *purchase
	if e.once != nil {
		bought, e.once.purchase = e.once.purchase, nil
	}
	switch {
	case result == nil && bought != nil:
		return p.dispute(bought, cause)
	case result == nil:
		return nil
	case e.ID != "":
		// Only such a call can bring a receipt twice. Other AHP servers' ids need not differ.
		before, err := p.Store.Ledger().Get(result.Receipt.ID)
		if err == nil && before.Role == store.Consumer && bytes.Equal(before.Receipt, result.Receipt.Bytes()) {
			return p.Store.Update(func(tx *store.Tx) error { return p.closePurchase(tx, bought, pay.Call, 0) })
		}
	}
	rerouted := false
	err := p.record(to, e.maker(), result, bought, func(tx *store.Tx) (err error) {
		if !e.byURL() && !e.route.isUnlinked() {
			rerouted, err = p.choices.noteServed(tx, e.Tool, to.Provider, e.setsUsual())
		}
		return err
	})
	if rerouted {
		p.Rerouted()
	}
	return err
}

// record writes an answered call to the ledger with its cost, and waits for the disk. bought
// and also may be nil.
func (p *Path) record(to target, by maker, result *Result, bought *purchase, also func(*store.Tx) error) error {
	moved := to.Network != "" && to.Network != p.Network.ID() // the row would pass for a call in this one
	row := &store.Row{
		ID: result.Receipt.ID, Time: time.Now(), Role: store.Consumer, With: to.Provider, Agent: by.Agent, AgentID: by.AgentID,
		Private: to.Private || moved, Public: to.Public, WithKey: to.Key,
		Receipt: result.Receipt.Bytes(),
	}
	if result.Settlement != nil {
		row.Settlement = result.Settlement.Bytes()
	}
	if bought != nil {
		row.Paid = bought.ID
	}
	encoded, err := row.Encode()
	if err != nil {
		return err
	}
	cost := result.Receipt.Charge()
	return p.Store.Update(func(tx *store.Tx) (err error) {
		if also != nil {
			err = also(tx)
		}
		if r := result.Receipt; err == nil && bought != nil && to.Line != "" {
			err = deal.Count(tx, to.Line, usedOfDeal(to.Pricing, r.Usage, r.Error, cost))
		}
		if err = cmp.Or(err, errors.Join(p.closePurchase(tx, bought, pay.Call, cost), p.publishOrdinary(tx, row, cost > 0))); err == nil {
			p.Store.Ledger().Append(tx, encoded)
		}
		return err
	})
}
