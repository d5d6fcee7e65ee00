package ahp

import (
	"cmp"

	"github.com/souk/souk/protocol"
)

// An Envelope is the terms of one call (AHP 7.2). On a stream that already
// authenticates the consumer, a free call's envelope travels unsigned.
type Envelope struct {
	Consumer protocol.Key `json:"consumer"`
	Provider protocol.Key `json:"provider,omitzero"`
	Tool     string       `json:"tool"` // a ToolPath
	Model    string       `json:"model,omitempty"`
	MaxIn    int64        `json:"max_in,omitzero"`  // bytes of parameters and body; 0 is no bound
	MaxOut   int64        `json:"max_out,omitzero"` // bytes of result, or tokens if it is metered in those; 0 is no bound
	Ceiling  string       `json:"ceiling"`
	Unit     string       `json:"unit,omitempty"`
	Rail     string       `json:"rail,omitempty"`
	Nonce    string       `json:"nonce"`
	Time     int64        `json:"ts"`

	// Price and Per are the tool's, as the consumer knows them, or those of the Deal.
	Price protocol.Amount `json:"price,omitzero"`
	Per   string          `json:"per,omitempty"`
	Deal  string          `json:"deal,omitempty"`

	// Once asks that this consumer's calls with this nonce run only once.
	Once bool `json:"once,omitzero"`

	// Safe says that the consumer takes the tool to be safe to repeat, on the word of a listing
	// that may be old. A provider whose tool is not refuses the call.
	Safe bool `json:"safe,omitzero"`
	// ForAll says the same of its being meant for the whole network, so that its rating is published.
	ForAll bool `json:"for_all,omitzero"`
	// Public says the same of its being public, so that its rating may leave the provider's network.
	Public bool `json:"public,omitzero"`

	// Gateway and Session tie a call through a gateway to one session of one link.
	Gateway protocol.Key `json:"gateway,omitzero"`
	Session string       `json:"session,omitempty"`
}

// A SignedEnvelope is an envelope that its consumer signed.
type SignedEnvelope struct {
	Envelope
	protocol.Signed
}

// Format implements protocol.Statement.
func (*Envelope) Format() protocol.Format {
	return protocol.Format{Type: "ahp-envelope", MaxSize: 4 << 10}
}

// Author implements protocol.Statement.
func (e *Envelope) Author() protocol.Key { return e.Consumer }

// Check implements protocol.Statement.
func (e *Envelope) Check() error {
	return cmp.Or(
		needKey("consumer", e.Consumer),
		needLabel("tool", e.Tool, maxPath),
		checkLabel("model", e.Model, maxModel),
		checkCount("max_in", e.MaxIn),
		checkCount("max_out", e.MaxOut),
		checkAmount("ceiling", e.Ceiling, e.Unit),
		checkLabel("rail", e.Rail, maxWord),
		checkLabel("per", e.Per, maxWord),
		checkLabel("deal", e.Deal, maxWord),
		checkLabel("session", e.Session, maxID),
		checkID("nonce", e.Nonce),
		checkCount("ts", e.Time),
	)
}

// MaxCharge returns the ceiling.
func (e *Envelope) MaxCharge() protocol.Amount { return amountOf(e.Ceiling, e.Unit) }

// CallID returns the id that the call's settlement must have. The consumer's
// nonce goes into it, so a provider cannot answer with an older call's papers.
func (e *Envelope) CallID() SettlementID {
	return SettlementID(deriveID(settlementPrefix, "settlement id", e.Consumer.String(), e.Provider.String(), e.Nonce))
}

// ServedBy returns the terms with the provider that a gateway selected, if they named
// none. It is these that the req frame carries, and whose CallID is the call's.
func (e *Envelope) ServedBy(provider protocol.Key) *Envelope {
	terms := *e
	terms.Provider = cmp.Or(e.Provider, provider)
	return &terms
}

// SignEnvelope signs an envelope as its consumer.
func SignEnvelope(signer *protocol.Signer, envelope Envelope) (*SignedEnvelope, error) {
	e := &SignedEnvelope{Envelope: envelope}
	return sign(signer, e, &e.Envelope, &e.Signed)
}

// OpenEnvelope verifies a signed envelope.
func OpenEnvelope(raw []byte) (*SignedEnvelope, error) {
	e := new(SignedEnvelope)
	return open(raw, e, &e.Envelope, &e.Signed)
}
