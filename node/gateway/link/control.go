package link

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// The messages of a call, in the order in which they can come, with their members.
const (
	TypeCall       = "call"       // consumer to gateway to provider: Envelope
	TypeSelected   = "selected"   // to the consumer, if the envelope names no provider: one of Registrations
	TypeDemand     = "demand"     // to the consumer: Demand and Header
	TypePayment    = "payment"    // from the consumer: Header
	TypeCancel     = "cancel"     // to the provider: the consumer has hung up
	TypeUsage      = "usage"      // from the provider: Usage
	TypeSettlement = "settlement" // to both: Settlement, and to the consumer any Change
	TypeAbort      = "abort"      // Problem, and to the consumer any refund as Change. It also refuses a question
)

// The questions. An answer has the type of its question. TypeSettlement is one too: it
// has an ID, and its answer the Settlement.
const (
	TypeRegister  = "register"  // Registrations, which replace all that the link had
	TypeDirectory = "directory" // any of Tool, Model, Provider, Select and After; answered with Registrations
	TypeWallet    = "wallet"    // Wallet; answered with Reply
	TypeInquiry   = "inquiry"   // Consumer, Provider and Nonce, of which the id derives; answered with State, and any Settlement
	TypeChange    = "change"    // the Header of a payment, and for an invoice its call's Provider and Nonce; answered with any Change
	TypeRating    = "rating"    // Rating, alone or with its anchor
)

// What became of a call.
const (
	StateSettled = "settled"
	StateRunning = "running"
	StateVoid    = "void" // it has not been charged, and never will be
)

// A Control is a message that the gateway reads or writes. Nothing in it has been verified.
type Control struct {
	Type string `json:"type"`

	Envelope      jsontext.Value   `json:"envelope,omitzero"`
	Usage         jsontext.Value   `json:"usage,omitzero"` // an ahp.Trailer
	Settlement    jsontext.Value   `json:"settlement,omitzero"`
	Registrations []jsontext.Value `json:"registrations,omitempty"`
	Rating        jsontext.Value   `json:"rating,omitzero"`

	Demand *ahp.Demand `json:"demand,omitzero"`
	Header http.Header `json:"header,omitempty"` // a rail's challenge or proof, as HTTP would carry it
	Change string      `json:"change,omitempty"` // a Cashu token

	Wallet *pay.Message `json:"wallet,omitzero"`
	Reply  *pay.Reply   `json:"reply,omitzero"`

	ID       ahp.SettlementID `json:"id,omitempty"`
	Consumer protocol.Key     `json:"consumer,omitzero"`
	Provider protocol.Key     `json:"provider,omitzero"`
	Nonce    string           `json:"nonce,omitempty"`
	State    string           `json:"state,omitempty"`

	Tool    string `json:"tool,omitempty"` // an ahp.ToolPath
	Model   string `json:"model,omitempty"`
	Select  bool   `json:"select,omitzero"`  // only the provider that the gateway would select
	Partial bool   `json:"partial,omitzero"` // there are more providers than fit

	After protocol.Key `json:"after,omitzero"` // only providers with a greater key

	Problem *protocol.Problem `json:"problem,omitzero"`
}

// Abort returns the message that ends a session for a reason.
func Abort(reason error) *Control {
	return &Control{Type: TypeAbort, Problem: protocol.ProblemOf(reason)}
}

// Err is the error of a message that came in place of another: an abort's problem, fit
// to show, or else that it was not expected.
func (c *Control) Err() error {
	if c.Type == TypeAbort && c.Problem != nil {
		return c.Problem.FromPeer()
	}
	return protocol.WrongType.Errorf("a message of type %.40q came out of turn", c.Type)
}
