package call

import (
	"cmp"
	"errors"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How a provider books a call that a gateway is to settle.

const salePrefix = "/call/sale/" // gateway/settlement id: sale

// A sale is a call that has its receipt, and waits for its settlement. One that cost anything
// is on disk from before the gateway hears of its end until that has said what became of it.
type sale struct {
	Row    store.Row       `json:"row"`
	Caller caller          `json:"caller"`
	Nonce  string          `json:"nonce"`
	Fee    protocol.Amount `json:"fee"` // the most that the gateway may keep
}

func saleKey(gateway protocol.Key, id ahp.SettlementID) string {
	return salePrefix + gateway.String() + "/" + string(id)
}

// Conclude books the gateway's answer to the end of a call that has a receipt: its settlement,
// or nil if none came. It reports whether the call cost anything; if so, and there was no
// settlement, it stays among the Unsettled.
func (p *Path) Conclude(r *Relayed, settlement []byte) (paid bool, _ error) {
	switch paid = r.receipt.Charge() > 0; {
	case paid && settlement != nil:
		return paid, p.Settle(r.Gateway, r.receipt.Settlement, settlement)
	case paid: // the gateway may have left its consumer waiting too
		return paid, p.prolong(r.receipt.Settlement)
	case r.free == nil: // it was answered from its memo
		return paid, nil
	case settlement != nil:
		p.acceptSettlement(r.free, r.receipt, r.Gateway, settlement)
	}
	row, err := r.free.Row.Encode()
	if err != nil {
		return false, err
	}
	return false, p.Store.UpdateLazily(func(tx *store.Tx) error { return p.appendServed(tx, row, r.free.Caller, false) })
}

// acceptSettlement puts a settlement in a sale's row and returns it, unless it is refused.
func (p *Path) acceptSettlement(s *sale, receipt *ahp.ReceiptBody, gateway protocol.Key, raw []byte) *ahp.Settlement {
	settlement, err := receipt.OpenSettlement(raw)
	switch {
	case err != nil:
	case settlement.Gateway != gateway:
		err = errors.New("it is signed by someone else")
	case settlement.GatewayFee() > s.Fee:
		err = errors.New("its fee is more than was agreed")
	default:
		s.Row.Settlement = settlement.Bytes()
		return settlement
	}
	p.Log.Warn("a gateway's settlement is not accepted", "gateway", gateway, "caller", s.Caller.Key, "cause", err)
	return nil
}

// Unsettled returns the paid calls that a gateway has not yet said the last word on. Each
// envelope has only what its CallID takes.
func (p *Path) Unsettled(gateway protocol.Key) (calls []*ahp.Envelope, _ error) {
	for s, err := range store.All[sale](p.Store, saleKey(gateway, "")) {
		if err != nil {
			return nil, err
		}
		calls = append(calls, &ahp.Envelope{Consumer: s.Caller.Key, Provider: p.self, Nonce: s.Nonce})
	}
	return calls, nil
}

// Settle books a gateway's last word on a paid call: its settlement, or with none, that it
// will never be charged. Only the first word counts.
func (p *Path) Settle(gateway protocol.Key, id ahp.SettlementID, raw []byte) error {
	key := saleKey(gateway, id)
	s, _, err := store.Load[*sale](p.Store, key)
	if s == nil {
		return err
	}
	var settlement *ahp.Settlement
	if s.Row.Paid = id; raw != nil {
		var receipt ahp.ReceiptBody // the node's own, whose signature needs no check
		if err := protocol.Decode(s.Row.Receipt, &receipt); err != nil {
			return err
		}
		settlement = p.acceptSettlement(s, &receipt, gateway, raw)
	}
	row, err := s.Row.Encode()
	if err != nil {
		return err
	}
	// If this write is lost, the gateway is asked again.
	return p.Store.UpdateLazily(func(tx *store.Tx) error {
		if _, open, err := tx.Get(key); !open {
			return err
		}
		if tx.Delete(key); raw == nil {
			return cmp.Or(voidServed(tx, id), pay.NoteVoid(tx, s.Caller.Key, string(id)))
		}
		if p.Store.Ledger().Append(tx, row); settlement == nil { // the receipt shows what is owed
			return nil
		}
		return p.Wallet.Earn(tx, gateway, string(id), settlement.Charge(), settlement.GatewayFee())
	})
}

// voidServed sees to it that the result of a call that was not paid for is not given again.
func voidServed(tx *store.Tx, id ahp.SettlementID) error {
	m, err := loadMemo[served](tx, servedKey(id))
	if m == nil {
		return err
	}
	m.Value = served{Void: true, Gateway: m.Value.Gateway}
	return m.save(tx, servedKey(id))
}
