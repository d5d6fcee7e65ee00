package api

import (
	"context"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

var negotiationOps = []Operation{
	Mandates, OpenNegotiation, Negotiations, NegotiationLog, WatchNegotiation, Offer, Counter, Say, Decline, Accept, CloseNegotiation, ForgetNegotiation,
	OrgHandle, Registrations, VerifyRegistration, RevokeRegistration,
	Approvals, Approve, Deny, Deals, WaiveDeal,
}

func (s *Session) negotiator() *negotiate.Negotiator { return s.Node.Negotiations().As(nil) }

// A MandateRequest gives the node a mandate or removes one, or does neither.
type MandateRequest struct {
	As     anp.Actor `json:"as,omitempty"` // both sides, if it is empty
	File   []byte    `json:"file,omitzero"`
	Remove bool      `json:"remove,omitzero"`
}

// Mandates makes that change, and returns the node's files by side: "buyer" and "vendor".
var Mandates = Op[MandateRequest, map[string]jsontext.Value]{"mandates", func(_ context.Context, s *Session, r MandateRequest) (map[string]jsontext.Value, error) {
	desk := s.Node.Negotiations()
	var err error
	if r.Remove {
		err = desk.RemoveMandate(r.As)
	} else if r.File != nil {
		err = desk.SetMandate(r.As, r.File)
	}
	if err != nil {
		return nil, err
	}
	given, err := desk.Mandates()
	files := map[string]jsontext.Value{}
	for side, file := range given {
		files[side.Word()] = file
	}
	return files, err
}}

// A Negotiation is a session in brief, with the operator's name for the other side.
type Negotiation struct {
	SessionID string `json:"session_id"`
	negotiate.Session
	Name string `json:"name,omitempty"`
}

func (s *Session) negotiation(of negotiate.Session) Negotiation {
	return Negotiation{of.ID, of, s.who(of.With).Name}
}

// A Counterpart says whom to negotiate with.
type Counterpart struct {
	With    string `json:"with" jsonschema:"a provider's key, as find_tools gives it, or the URL of an ANP host"`
	As      string `json:"as,omitempty" jsonschema:"your side: buyer or vendor"`
	Org     string `json:"org,omitempty" jsonschema:"at a URL: the buyer's org handle"`
	Sandbox bool   `json:"sandbox,omitzero" jsonschema:"at a URL: practise in its sandbox"`
}

func (c Counterpart) opening(resolve func(string) (protocol.Key, error)) (o negotiate.Opening, err error) {
	o = negotiate.Opening{Org: strings.TrimSpace(c.Org), Sandbox: c.Sandbox}
	if c.As != "" {
		if o.As, err = anp.ParseActor(c.As); err != nil {
			return o, err
		}
	}
	if strings.Contains(c.With, "://") {
		o.URL = c.With
	} else {
		o.With, err = resolve(c.With)
	}
	return o, err
}

// An OpenRequest starts a negotiation.
type OpenRequest struct {
	Counterpart
	Mandate []byte `json:"mandate,omitzero"` // for this session, in place of the node's
}

// OpenNegotiation starts a negotiation with a node or an ANP host.
var OpenNegotiation = Op[OpenRequest, *Negotiation]{"open-negotiation", func(ctx context.Context, s *Session, r OpenRequest) (*Negotiation, error) {
	opening, err := r.opening(s.Node.ResolveKey)
	if err != nil {
		return nil, err
	}
	opening.Mandate = r.Mandate
	opened, err := s.negotiator().Open(ctx, opening)
	if err != nil {
		return nil, err
	}
	return new(s.negotiation(*opened)), nil
}}

// Negotiations lists the negotiations, oldest first.
var Negotiations = Op[None, []Negotiation]{"negotiations", func(_ context.Context, s *Session, _ None) (all []Negotiation, _ error) {
	sessions, err := s.negotiator().List()
	for _, session := range sessions {
		all = append(all, s.negotiation(session))
	}
	return all, err
}}

// A Transcript is all that the node has of a negotiation.
type Transcript struct {
	negotiate.Record
	Name string `json:"name,omitempty"`
}

// NegotiationLog returns a negotiation, with the host's news if it can be reached.
// WatchNegotiation is the same for a view that asks again by itself.
var (
	NegotiationLog   = logOp("negotiation-log", (*negotiate.Negotiator).Log)
	WatchNegotiation = logOp("watch-negotiation", (*negotiate.Negotiator).Watch)
)

func logOp(name string, read func(*negotiate.Negotiator, context.Context, string) (*negotiate.Record, error)) Op[IDRequest, *Transcript] {
	return Op[IDRequest, *Transcript]{name, func(ctx context.Context, s *Session, r IDRequest) (*Transcript, error) {
		record, err := read(s.negotiator(), ctx, r.ID)
		if err != nil {
			return nil, err
		}
		return &Transcript{*record, s.who(record.Session.With).Name}, nil
	}}
}

// ForgetNegotiation deletes one that is over. Its deal stays in force.
var ForgetNegotiation = Op[IDRequest, IDRequest]{"forget-negotiation", func(ctx context.Context, s *Session, r IDRequest) (IDRequest, error) {
	return r, s.Node.Negotiations().Forget(ctx, r.ID)
}}

// An ActRequest is something to do in a negotiation. Each operation reads what it needs.
type ActRequest struct {
	Session string `json:"session"`
	Subject string `json:"subject,omitempty"`
	Text    string `json:"text,omitempty"` // a message, or a reason
	File    []byte `json:"file,omitzero"`  // a whole offer, in place of Terms
	Terms   Terms  `json:"terms,omitzero"`
	Offer   int    `json:"offer,omitzero"` // the event to accept; 0 is the one that was shown, or else the latest
}

// Acted is what became of an act.
type Acted struct {
	Fate    negotiate.Fate `json:"fate"`
	Seq     int            `json:"seq,omitzero"`
	Delay   string         `json:"delay,omitempty"` // why it is queued
	Session Negotiation    `json:"session"`
}

func actOp(name string, act func(context.Context, *negotiate.Negotiator, ActRequest) (*negotiate.Outcome, error)) Op[ActRequest, *Acted] {
	return Op[ActRequest, *Acted]{name, func(ctx context.Context, s *Session, r ActRequest) (*Acted, error) {
		out, err := act(ctx, s.negotiator(), r)
		if err != nil {
			return nil, err
		}
		return &Acted{out.Fate, out.Seq, out.Delay, s.negotiation(out.Session)}, nil
	}}
}

// The operator's acts, which need no approval.
var (
	Offer = actOp("offer", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return propose(ctx, n, r.Session, false, r.File, r.Terms)
	})
	Counter = actOp("counter", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return propose(ctx, n, r.Session, true, r.File, r.Terms)
	})
	Say = actOp("say", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return n.Say(ctx, r.Session, r.Subject, r.Text)
	})
	Decline = actOp("decline", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return n.Decline(ctx, r.Session, r.Text)
	})
	Accept = actOp("accept", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return n.Accept(ctx, r.Session, r.Offer)
	})
	CloseNegotiation = actOp("close-negotiation", func(ctx context.Context, n *negotiate.Negotiator, r ActRequest) (*negotiate.Outcome, error) {
		return n.Close(ctx, r.Session, r.Text)
	})
)
