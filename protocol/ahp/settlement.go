package ahp

import (
	"cmp"

	"github.com/souk/souk/protocol"
)

// SettlementBody says that a trade took place (AHP 7.6). It has no content
// hashes, so it can be published as the anchor of a rating. With no gateway in
// the call, Gateway is the provider.
type SettlementBody struct {
	ID          SettlementID  `json:"id"`
	Gateway     protocol.Key  `json:"gateway"`
	Consumer    protocol.Key  `json:"consumer,omitzero"` // zero for a caller over HTTP that gave no key
	Provider    protocol.Key  `json:"provider"`
	Tool        string        `json:"tool"` // a ToolPath
	Model       string        `json:"model,omitempty"`
	Rail        string        `json:"rail"`
	Amount      string        `json:"amount"`
	Unit        string        `json:"unit,omitempty"`
	Fee         string        `json:"fee,omitempty"`
	Usage       Usage         `json:"usage,omitzero"` // a third party may leave it out
	PaymentHash protocol.Hash `json:"payment_hash,omitzero"`
	Time        int64         `json:"ts"`
}

// A Settlement is a SettlementBody that its gateway signed.
type Settlement struct {
	SettlementBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*SettlementBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-settlement", MaxSize: 2 << 10}
}

// Author implements protocol.Statement.
func (s *SettlementBody) Author() protocol.Key { return s.Gateway }

// Check implements protocol.Statement.
func (s *SettlementBody) Check() error {
	return cmp.Or(
		checkID("id", s.ID),
		needKey("gateway", s.Gateway),
		needKey("provider", s.Provider),
		needLabel("tool", s.Tool, maxPath),
		checkLabel("model", s.Model, maxModel),
		needLabel("rail", s.Rail, maxWord),
		checkAmount("amount", s.Amount, s.Unit),
		checkAmount("fee", cmp.Or(s.Fee, "0"), s.Unit),
		s.Usage.Check(),
		checkCount("ts", s.Time),
	)
}

// Charge returns the amount.
func (s *SettlementBody) Charge() protocol.Amount { return amountOf(s.Amount, s.Unit) }

// omitsUsage reports whether this is a gateway's, which was not told the usage.
func (s *SettlementBody) omitsUsage() bool { return s.Usage == Usage{} && s.Gateway != s.Provider }

// GatewayFee returns the part of the amount that the gateway keeps.
func (s *SettlementBody) GatewayFee() protocol.Amount { return amountOf(s.Fee, s.Unit) }

// DirectSettlement returns what a provider says of a receipt's call if no gateway was in it.
func (r *ReceiptBody) DirectSettlement(rail string) SettlementBody {
	return SettlementBody{
		ID: r.Settlement, Gateway: r.Provider, Consumer: r.Consumer, Provider: r.Provider, Tool: r.Tool, Model: r.Model,
		Rail: rail, Amount: r.Amount, Unit: r.Unit, Fee: "0", Usage: r.Usage, Time: r.Time,
	}
}

// openSettlementOf is OpenSettlement for one that came with a receipt. Most say nothing
// that the receipt does not, and need no reading.
func openSettlementOf(r *ReceiptBody, raw []byte) (*Settlement, error) {
	s := &Settlement{SettlementBody: r.DirectSettlement(RailBalance)}
	if r.Charge() == 0 {
		s.Rail = RailFree
	}
	var foreseen bool
	if s.Signed, foreseen = protocol.Confirm(raw, &s.SettlementBody); foreseen {
		return s, nil
	}
	return OpenSettlement(raw)
}

// SignSettlement signs a settlement as its gateway.
func SignSettlement(signer *protocol.Signer, body SettlementBody) (*Settlement, error) {
	s := &Settlement{SettlementBody: body}
	return sign(signer, s, &s.SettlementBody, &s.Signed)
}

// OpenSettlement verifies a settlement.
func OpenSettlement(raw []byte) (*Settlement, error) {
	s := new(Settlement)
	return open(raw, s, &s.SettlementBody, &s.Signed)
}
