package api

import (
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// A Deal is one that both nodes signed, with what remains of it.
type Deal struct {
	ID      string         `json:"id"`
	With    protocol.Key   `json:"with"`
	Name    string         `json:"name,omitempty"`
	Role    store.Role     `json:"role"`
	Session string         `json:"session_id"`
	Starts  time.Time      `json:"starts"`
	Lines   []DealLine     `json:"lines"`
	Signed  jsontext.Value `json:"signed,omitzero"`
}

// A DealLine is the price of one tool. Its counts are of calls, or else of single units.
type DealLine struct {
	Tool string `json:"tool"`
	tool.Pricing
	Unit      string    `json:"unit"`
	Quantity  int64     `json:"quantity"`
	Remaining int64     `json:"remaining"`
	Ends      time.Time `json:"ends"`
	State     string    `json:"state"` // "live", "used up", "expired" or "waived"
}

func dealLine(l deal.Line, now time.Time) DealLine {
	shown := DealLine{l.Tool, l.Pricing, "calls", l.Pricing.Units(l.Quantity), l.Left(), l.Ends, "live"}
	if l.Pricing.Per != "" {
		shown.Unit = l.Pricing.Unit()
	}
	switch {
	case l.Left() == 0:
		shown.State = "used up"
	case !now.Before(l.Ends):
		shown.State = "expired"
	case l.CutShort:
		shown.State = "used up"
	case l.Closed:
		shown.State = "waived"
	}
	return shown
}

// Deals lists the deals, oldest first.
var Deals = Op[None, []Deal]{"deals", func(_ context.Context, s *Session, _ None) (all []Deal, _ error) {
	held, err := s.Node.Deals().List()
	for _, d := range held {
		shown := Deal{d.ID, d.With, s.who(d.With).Name, d.Role, d.Session, d.Starts, nil, d.Signed}
		for _, l := range d.Lines {
			shown.Lines = append(shown.Lines, dealLine(l, time.Now()))
		}
		all = append(all, shown)
	}
	return all, err
}}

// WaiveDeal gives up what is left of a deal in which the node buys.
var WaiveDeal = Op[IDRequest, IDRequest]{"waive-deal", func(_ context.Context, s *Session, r IDRequest) (IDRequest, error) {
	id, err := s.Node.Deals().Waive(r.ID)
	return IDRequest{id}, err
}}
