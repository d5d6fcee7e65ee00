package call

import (
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How a provider signs and records a call that has run.

// settle signs the receipt and the settlement, and writes them to the ledger in
// one update with whatever also writes. A gateway's call gets its settlement later.
func (p *Path) settle(j *job, update func(func(*store.Tx) error) error, also func(*store.Tx, *Outcome) error) (*Outcome, error) {
	now := time.Now()
	receipt, settlement, err := j.sign(p.Store.Signer(), now)
	if err == nil {
		done := &Outcome{Receipt: receipt.Bytes(), Problem: j.failure}
		if settlement != nil {
			done.Settlement = settlement.Bytes()
		}
		if err = p.recordServed(j, receipt, done, now, update, also); err == nil {
			if j.relayed != nil {
				j.relayed.receipt = &receipt.ReceiptBody
			}
			return done, nil
		}
	}
	p.logCall(j, "a call could not be recorded", err)
	return nil, protocol.OutcomeUnknown.Errorf("the tool ran, but the provider could not record the call")
}

func (j *job) sign(signer *protocol.Signer, now time.Time) (*ahp.Receipt, *ahp.Settlement, error) {
	e := j.envelope
	receipt, err := ahp.SignReceipt(signer, ahp.ReceiptBody{
		Settlement: j.id, Tool: e.Tool, Model: e.Model, Provider: e.Provider, Consumer: e.Consumer,
		RequestHash: sum(j.request.hash), ResponseHash: sum(j.result.hash),
		Usage: j.usage(), Amount: j.charge().String(), Unit: "sat", Inputs: j.result.inputs.list(), Time: max(now.Unix(), 0),
		Deal: e.Deal, Error: j.failureKind(),
	})
	if err != nil || j.relayed != nil {
		return receipt, nil, err
	}
	settlement, err := ahp.SignSettlement(signer, receipt.DirectSettlement(j.rail))
	return receipt, settlement, err
}

func (p *Path) recordServed(j *job, receipt *ahp.Receipt, done *Outcome, now time.Time,
	update func(func(*store.Tx) error) error, also func(*store.Tx, *Outcome) error,
) error {
	plain := &store.Row{
		ID: receipt.ID, Time: now, Role: store.Provider, With: j.caller.Key, Private: j.tool.capability.Private,
		Receipt: done.Receipt, Settlement: done.Settlement,
	}
	if receipt.Charge() > 0 {
		plain.Paid = j.id
	}
	var write func(*store.Tx) error
	switch {
	case j.caller.Key == p.self && !j.unmatched: // the consumer's half writes the one row
	case j.relayed == nil:
		row, err := plain.Encode()
		if err != nil {
			return err
		}
		write = func(tx *store.Tx) error { return p.appendServed(tx, row, j.caller, plain.Paid != "") }
	case plain.Paid == "":
		j.relayed.free = &sale{Row: *plain, Caller: j.caller}
	default:
		open := &sale{Row: *plain, Caller: j.caller, Nonce: j.envelope.Nonce, Fee: j.relayed.Fee.Of(receipt.Charge())}
		write = func(tx *store.Tx) error { return tx.Save(saleKey(j.gateway(), j.id), open) }
	}
	cited := p.rowsOf(receipt.Inputs)
	return update(func(tx *store.Tx) error {
		if also != nil {
			if err := also(tx, done); err != nil {
				return err
			}
		}
		for _, input := range cited {
			if err := p.Publish(tx, input); err != nil {
				return err
			}
		}
		if write == nil {
			return nil
		}
		return write(tx)
	})
}

// appendServed keeps the row of a paid call for good, and that of a free one for a while.
func (p *Path) appendServed(tx *store.Tx, row store.EncodedRow, c caller, paid bool) error {
	switch {
	case paid:
		p.Store.Ledger().Append(tx, row)
		return nil
	case c.Known:
		return p.Store.Ledger().AppendToRing(tx, row, c.Key.String(), freeRowsPerKnownKey)
	}
	return p.Store.Ledger().AppendToRing(tx, row, "strangers", freeRowsOfStrangers)
}
