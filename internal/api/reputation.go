package api

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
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
}

// Rate rates a call that this node made.
var Rate = Op[RateRequest, *Rated]{"rate", func(ctx context.Context, s *Session, r RateRequest) (*Rated, error) {
	id, err := s.receiptID(r.Receipt)
	if err != nil {
		return nil, err
	}
	rated, err := s.Node.Rate(ctx, id, r.Score, r.Tags...)
	if err != nil {
		return nil, err
	}
	return &Rated{rated.Rating.Bytes(), s.who(rated.Rating.Subject), rated.Settlement.Tool, rated.Published}, nil
}}

// A KeyRequest is about one KEY: any spelling, a prefix, or a name.
type KeyRequest struct {
	Key  string `json:"key"`
	Name string `json:"name,omitempty"` // for Trust: what to call it
}

// A StandingOf is where a key stands with this node, and why.
type StandingOf struct {
	Who
	reputation.Standing
}

// Standing explains a key's standing.
var Standing = keyOp("standing", func(_ context.Context, s *Session, key protocol.Key, _ KeyRequest) (*StandingOf, error) {
	return &StandingOf{s.who(key), s.Node.Reputation().Standing(key)}, nil
})

// Trust lets a key's ratings count, and its tools be called by bare name.
var Trust = keyOp("trust", func(_ context.Context, s *Session, key protocol.Key, r KeyRequest) (*Who, error) {
	if err := s.Node.Reputation().Trust(key, r.Name); err != nil {
		return nil, err
	}
	return new(s.who(key)), nil
})

// Untrust undoes Trust.
var Untrust = keyOp("untrust", func(_ context.Context, s *Session, key protocol.Key, _ KeyRequest) (*Who, error) {
	who := s.who(key)
	return &who, s.Node.Reputation().Untrust(key)
})

// Trusted lists the trusted keys.
var Trusted = Op[None, []Who]{"trusted", func(_ context.Context, s *Session, _ None) (trusted []Who, _ error) {
	for _, contact := range s.Node.Reputation().Trusted() {
		trusted = append(trusted, Who{contact.Key, contact.Name})
	}
	return trusted, nil
}}

func keyOp[T any](name string, run func(context.Context, *Session, protocol.Key, KeyRequest) (*T, error)) Op[KeyRequest, *T] {
	return Op[KeyRequest, *T]{name, func(ctx context.Context, s *Session, r KeyRequest) (*T, error) {
		key, err := s.Node.ResolveKey(r.Key)
		if err != nil {
			return nil, err
		}
		return run(ctx, s, key, r)
	}}
}
