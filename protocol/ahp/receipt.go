package ahp

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/souk/souk/protocol"
)

// Limits of a receipt.
const (
	MaxReceipt = 48 << 10 // bytes
	MaxInputs  = 1000
)

// ReceiptBody is a provider's statement of what it was asked, what it answered
// and what it was paid (AHP 8). Its hashes confirm a guessed request, so a
// receipt is private.
type ReceiptBody struct {
	ID           ReceiptID     `json:"id"`
	Salt         string        `json:"salt,omitempty"`
	Settlement   SettlementID  `json:"settlement,omitempty"`
	Tool         string        `json:"tool"` // a ToolPath
	Model        string        `json:"model,omitempty"`
	RequestHash  protocol.Hash `json:"request_hash"`
	ResponseHash protocol.Hash `json:"response_hash"`
	Usage        Usage         `json:"usage"`
	Amount       string        `json:"amount"`
	Unit         string        `json:"unit,omitempty"`
	Deal         string        `json:"deal,omitempty"` // that set the price
	Provider     protocol.Key  `json:"provider"`
	Consumer     protocol.Key  `json:"consumer,omitzero"`
	Inputs       []ReceiptID   `json:"inputs,omitempty"`
	Time         int64         `json:"ts"`

	// Error is set when the tool ran and failed. ResponseHash then covers what
	// it had written until then.
	Error protocol.Kind `json:"error,omitempty"`
}

// A Receipt is a ReceiptBody that its provider signed.
type Receipt struct {
	ReceiptBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*ReceiptBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-receipt", MaxSize: MaxReceipt}
}

// Author implements protocol.Statement.
func (r *ReceiptBody) Author() protocol.Key { return r.Provider }

// Check implements protocol.Statement.
func (r *ReceiptBody) Check() error {
	if len(r.Inputs) > MaxInputs {
		return fmt.Errorf("it has more than %d inputs", MaxInputs)
	}
	for _, input := range r.Inputs {
		if err := checkID("inputs", input); err != nil {
			return err
		}
	}
	if r.Settlement != "" {
		if err := checkID("settlement", r.Settlement); err != nil {
			return err
		}
	}
	// An id of Souk's shape must be earned, or anyone who was told one could
	// sign a receipt of their own under it.
	if r.ID != r.derivedID() {
		if _, err := ParseReceiptID(string(r.ID)); err == nil || r.Salt != "" {
			return errors.New(`"id" does not derive from its salt, provider and settlement`)
		}
	}
	return cmp.Or(
		checkID("id", r.ID),
		checkLabel("salt", r.Salt, maxWord),
		needLabel("tool", r.Tool, maxPath),
		checkLabel("model", r.Model, maxModel),
		need("request_hash", !r.RequestHash.IsZero()),
		need("response_hash", !r.ResponseHash.IsZero()),
		r.Usage.Check(),
		checkAmount("amount", r.Amount, r.Unit),
		checkLabel("deal", r.Deal, maxWord),
		needKey("provider", r.Provider),
		checkCount("ts", r.Time),
		checkLabel("error", string(r.Error), maxWord),
	)
}

func (r *ReceiptBody) derivedID() ReceiptID {
	return ReceiptID(deriveID(receiptPrefix, "receipt id", r.Salt, r.Provider.String(), string(r.Settlement)))
}

// Charge returns the amount.
func (r *ReceiptBody) Charge() protocol.Amount { return amountOf(r.Amount, r.Unit) }

// SignReceipt signs a receipt as its provider. It derives the id, from a random
// salt unless body has one.
func SignReceipt(signer *protocol.Signer, body ReceiptBody) (*Receipt, error) {
	if body.Salt == "" {
		body.Salt = NewNonce()
	}
	body.ID = body.derivedID()
	r := &Receipt{ReceiptBody: body}
	return sign(signer, r, &r.ReceiptBody, &r.Signed)
}

// OpenReceipt verifies a receipt.
func OpenReceipt(raw []byte) (*Receipt, error) {
	r := new(Receipt)
	return open(raw, r, &r.ReceiptBody, &r.Signed)
}
