package api

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
)

// A RateRequest gives a call a score from 1 to 5.
type RateRequest struct {
	Receipt string   `json:"receipt"` // its id, or "last"
	Score   int      `json:"score"`
	Tags    []string `json:"tags,omitempty"`
}

// Rated is a signed rating, and whether it goes to the network.
type Rated struct {
	Rating    jsontext.Value `json:"rating"`
	Subject   Who            `json:"subject"`
	Tool      string         `json:"tool"`
	Published bool           `json:"published"`
	Elsewhere bool           `json:"elsewhere"`         // only in another network, where the call was made
	ByReceipt bool           `json:"by_receipt"`        // the call has no settlement
	Replaces  int            `json:"replaces,omitzero"` // the score that the call had before
}

// Rate rates a call that this node made, in place of any earlier rating.
var Rate = Op[RateRequest, *Rated]{"rate", func(ctx context.Context, s *Session, r RateRequest) (*Rated, error) {
	id, err := s.receiptID(r.Receipt)
	if err != nil {
		return nil, err
	}
	row, err := s.Node.Ledger().Get(id)
	if err != nil {
		return nil, err
	}
	receipt, err := ahp.OpenReceipt(row.Receipt)
	if err != nil {
		return nil, err
	}
	var replaces int
	if earlier, found := s.Node.Reputation().Rated(receipt); found {
		replaces = earlier.Score()
	}
	rated, err := s.Node.Rate(ctx, id, r.Score, r.Tags...)
	if err != nil {
		return nil, err
	}
	return &Rated{rated.Rating.Bytes(), s.who(rated.Rating.Subject), receipt.Tool, rated.Published, rated.Elsewhere, rated.Receipt != nil, replaces}, nil
}}

// A ComplainRequest makes a complaint, or takes one back.
type ComplainRequest struct {
	KeyRequest
	Tags     []string `json:"tags,omitempty"`
	Withdraw bool     `json:"withdraw,omitzero"`
}

// Complained is a signed complaint, or its withdrawal.
type Complained struct {
	Complaint jsontext.Value `json:"complaint"`
	Subject   Who            `json:"subject"`
	Elsewhere bool           `json:"elsewhere"` // the complaint was made in another network
}

// Complain publishes a complaint of a provider, in place of any earlier one.
var Complain = keyOp("complain", func(ctx context.Context, s *Session, key protocol.Key, r ComplainRequest) (_ *Complained, err error) {
	var complaint *ahp.Complaint
	if r.Withdraw {
		complaint, err = s.Node.Reputation().Withdraw(ctx, key)
	} else {
		complaint, err = s.Node.Reputation().Complain(ctx, key, r.Tags)
	}
	if err != nil {
		return nil, err
	}
	return &Complained{complaint.Bytes(), s.who(key), !s.Node.Reputation().IsOut(reputation.ComplaintOf(complaint))}, nil
})
