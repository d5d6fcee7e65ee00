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
