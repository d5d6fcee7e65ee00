package ahp

import (
	"cmp"

	"github.com/souk/souk/protocol"
)

// TrailerBody is what a provider tells a gateway of a call that has ended, in the
// clear (AHP 7.6). It is all that the gateway reads of the answer.
type TrailerBody struct {
	ID       SettlementID `json:"id"`
	Gateway  protocol.Key `json:"gateway"`
	Consumer protocol.Key `json:"consumer"`
	Provider protocol.Key `json:"provider"`
	Tool     string       `json:"tool"` // a ToolPath
	Model    string       `json:"model,omitempty"`
	Usage    Usage        `json:"usage,omitzero"`   // only if the price depends on it
	Amount   string       `json:"amount,omitempty"` // with none, the registered price of the usage is due
	Unit     string       `json:"unit,omitempty"`
}

// A Trailer is a TrailerBody that its provider signed.
type Trailer struct {
	TrailerBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*TrailerBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-usage", MaxSize: 2 << 10}
}

// Author implements protocol.Statement.
func (t *TrailerBody) Author() protocol.Key { return t.Provider }

// Check implements protocol.Statement.
func (t *TrailerBody) Check() error {
	return cmp.Or(
		checkID("id", t.ID),
		needKey("gateway", t.Gateway),
		needKey("consumer", t.Consumer),
		needKey("provider", t.Provider),
		needLabel("tool", t.Tool, maxPath),
		checkLabel("model", t.Model, maxModel),
		t.Usage.Check(),
		checkAmount("amount", cmp.Or(t.Amount, "0"), t.Unit),
	)
}

// Charge returns the amount, if the trailer states one.
func (t *TrailerBody) Charge() (_ protocol.Amount, stated bool) {
	return amountOf(t.Amount, t.Unit), t.Amount != ""
}

// SignTrailer signs a trailer as its provider.
func SignTrailer(signer *protocol.Signer, body TrailerBody) (*Trailer, error) {
	t := &Trailer{TrailerBody: body}
	return sign(signer, t, &t.TrailerBody, &t.Signed)
}

// OpenTrailer verifies a trailer.
func OpenTrailer(raw []byte) (*Trailer, error) {
	t := new(Trailer)
	return open(raw, t, &t.TrailerBody, &t.Signed)
}
