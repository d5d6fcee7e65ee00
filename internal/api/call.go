package api

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A FindRequest is words to search for. With none, all known tools are listed.
type FindRequest struct {
	Query string `json:"query,omitempty" jsonschema:"plain words for what the tool should do"`
	Via   string `json:"via,omitempty" jsonschema:"the key or URL of a gateway, to search its directory instead"`
}

// Found is the tools that match, best first, or else names that come close.
type Found struct {
	Tools       []Listing `json:"tools"`
	Suggestions []string  `json:"suggestions,omitempty"`
	Peers       int       `json:"peers"` // how many nodes are connected
}

// An Offering is one provider's tool, as far as agents are shown it too.
type Offering struct {
	Tool     string       `json:"tool"`
	Provider protocol.Key `json:"provider"`
	About    string       `json:"about"`
	tool.Pricing
	Standing float64        `json:"standing"`
	Safe     bool           `json:"safe"`
	Schema   jsontext.Value `json:"schema,omitzero"`
}

func offering(l discovery.Listing) Offering {
	return Offering{l.Name, l.Provider, l.About, l.Pricing, l.Standing, l.Safe, l.InputSchema}
}

// A Listing is an Offering, with what the operator knows of its provider.
type Listing struct {
	Offering
	Type        string `json:"type,omitempty"`
	Name        string `json:"provider_name,omitempty"` // as the operator named it
	CallsItself string `json:"calls_itself,omitempty"`  // as in Peer
	Trusted     bool   `json:"trusted"`
	Member      bool   `json:"member"` // of this node's private network, and no guest
	Own         bool   `json:"own"`
}

// A finder is a node, or an agent of one.
type finder interface {
	Find(ctx context.Context, text string) ([]discovery.Listing, error)
	FindVia(ctx context.Context, gateway, text string) ([]discovery.Listing, error)
}

func (r FindRequest) run(ctx context.Context, f finder) ([]discovery.Listing, error) {
	if r.Via != "" {
		return f.FindVia(ctx, r.Via, r.Query)
	}
	return f.Find(ctx, r.Query)
}

// Find searches the network.
var Find = Op[FindRequest, Found]{"find", func(ctx context.Context, s *Session, r FindRequest) (Found, error) {
	listings, err := r.run(ctx, s.Node)
	found := Found{Peers: len(s.Node.Network().Peers())}
	for _, l := range listings {
		found.Tools = append(found.Tools, s.listing(l))
	}
	if err == nil && len(listings) == 0 && r.Via == "" {
		found.Suggestions = s.Node.Discovery().Suggest(r.Query)
	}
	return found, err
}}

func (s *Session) listing(l discovery.Listing) Listing {
	return Listing{
		Offering: offering(l), Type: l.Type, Name: s.who(l.Provider).Name, CallsItself: l.ProviderName,
		Trusted: s.Node.Reputation().Trusts(l.Provider), Member: s.Node.Network().IsMember(l.Provider), Own: l.Provider == s.Node.Key(),
	}
}

// A CallRequest is a call to make. Its body is the session's input, and its
// result the session's output.
type CallRequest struct {
	Tool        string `json:"tool"`             // NAME, NAME@KEY or a URL
	Params      string `json:"params,omitempty"` // a JSON object, as text so that it arrives unchanged
	HasBody     bool   `json:"has_body,omitzero"`
	BodySize    int64  `json:"body_size,omitzero"` // of the input, if it is known
	Data        []byte `json:"data,omitzero"`      // a small body, in place of the input
	ContentType string `json:"content_type,omitempty"`
	Anyone      bool   `json:"anyone,omitzero"`
	ID          string `json:"id,omitempty"`
	MaxBytes    int64  `json:"max_bytes,omitzero"`
	MaxTokens   int64  `json:"max_tokens,omitzero"`
	Via         string `json:"via,omitempty"` // a gateway's key or URL
	Rail        string `json:"rail,omitempty"`
	Unlinked    bool   `json:"unlinked,omitzero"`

	MaxCost *protocol.Amount `json:"max_cost,omitzero"` // the ceiling that was agreed to
}

func (s *Session) request(r CallRequest) node.Request {
	request := node.Request{
		Tool: r.Tool, Params: []byte(r.Params), Data: r.Data, ContentType: r.ContentType,
		Anyone: r.Anyone, ID: r.ID, MaxBytes: r.MaxBytes, MaxTokens: r.MaxTokens, Output: s.Out,
		Via: r.Via, Rail: r.Rail, Unlinked: r.Unlinked, MaxCost: r.MaxCost,
	}
	if r.HasBody && r.Data == nil {
		request.Body, request.BodySize = s.In, r.BodySize
	}
	return request
}

// Papers are the two signed objects that end a call.
type Papers struct {
	Receipt    jsontext.Value `json:"receipt"`
	Settlement jsontext.Value `json:"settlement,omitzero"` // which another kind of AHP server may not give
}

// PapersOf returns a result's papers.
func PapersOf(result *node.Result) Papers {
	papers := Papers{Receipt: result.Receipt.Bytes()}
	if result.Settlement != nil {
		papers.Settlement = result.Settlement.Bytes()
	}
	return papers
}

// Called is an answered call.
type Called struct {
	Papers
	ContentType string `json:"content_type,omitempty"`
	Unlinked    bool   `json:"unlinked,omitzero"` // so its receipt must not be cited
}

func calledOf(result *node.Result) *Called {
	return &Called{PapersOf(result), result.ContentType, result.Unlinked}
}

// A TokenRequest names an AHP server.
type TokenRequest struct {
	URL string `json:"url"`
}

// Token gets a token with which any HTTP client can call that server as this node.
var Token = Op[TokenRequest, ahp.Token]{"token", func(ctx context.Context, s *Session, r TokenRequest) (ahp.Token, error) {
	return s.Node.Token(ctx, r.URL)
}}

// Call calls a tool. One that ran and failed gives its papers with the error.
var Call = Op[CallRequest, *Called]{"call", func(ctx context.Context, s *Session, r CallRequest) (*Called, error) {
	result, err := s.Node.Call(ctx, s.request(r))
	if result == nil {
		return nil, err
	}
	return calledOf(result), err
}}

// Quoted is who would get a call, and the most that it would cost.
type Quoted struct {
	Tool     string          `json:"tool"`
	Provider protocol.Key    `json:"provider"`
	Name     string          `json:"provider_name,omitempty"`
	Ceiling  protocol.Amount `json:"ceiling"`
	Unit     string          `json:"unit"` // of the amounts
	Rails    []string        `json:"rails"`
	Pricing  tool.Pricing    `json:"pricing"`
	Deal     string          `json:"deal,omitempty"` // that sets the price

	Gateway     protocol.Key     `json:"gateway,omitzero"` // that the call would go through
	GatewayName string           `json:"gateway_name,omitempty"`
	Fee         *protocol.Amount `json:"fee,omitzero"` // what it would keep of the ceiling
}

func quoted(q *call.Quote, err error) (*Quoted, error) {
	if err != nil {
		return nil, err
	}
	shown := &Quoted{Tool: q.Tool, Provider: q.Provider, Ceiling: q.Ceiling, Unit: "sat", Rails: q.Rails, Pricing: q.Pricing, Deal: q.Deal}
	if !q.Gateway.IsZero() {
		shown.Gateway, shown.Fee = q.Gateway, &q.Fee
	}
	return shown, nil
}

// Quote says what a call would cost. It reads none of the session's input.
var Quote = Op[CallRequest, *Quoted]{"quote", func(ctx context.Context, s *Session, r CallRequest) (*Quoted, error) {
	q, err := quoted(s.Node.Quote(ctx, s.request(r)))
	if err == nil {
		q.Name, q.GatewayName = s.who(q.Provider).Name, s.who(q.Gateway).Name
	}
	return q, err
}}
