package negotiate

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// A way carries the opener's questions to the host. It only carries: the desk checks all that
// comes back. An error means that the host's answer is not known, and the desk asks again later.
type way interface {
	// open starts a session in which this node declares m.envelope.
	open(ctx context.Context, o *Opening, m *mandate) (*opened, error)
	// exchange appends q.Append, if there is one, and returns the host's events. Before each
	// append over HTTP the desk asks once without it, so an event that did arrive is not sent again.
	exchange(ctx context.Context, s *session, q *question) (*answer, error)
}

// opened is a host's answer to an opening.
type opened struct {
	id   string
	host protocol.Key
	answer
}

// A draft is a signed event that has no place in the log yet.
type draft struct {
	// Number counts the opener's drafts from 1, so that the host takes each once. Over HTTP it is 0.
	Number int `json:"number,omitzero"`
	anp.Draft
}

type question struct {
	Session string `json:"session"` // in an opening, the opener's part of the id
	// News is the one thing that a host says unasked: that the opener should ask.
	News bool `json:"news,omitzero"`
	// As is the opener's side, when Append is the event that opens the session.
	As     anp.Actor `json:"as,omitempty"`
	Append *draft    `json:"append,omitzero"`

	Checkpoint jsontext.Value `json:"checkpoint,omitzero"` // of all that the opener has
	Deal       jsontext.Value `json:"deal,omitzero"`
	Got        protocol.Hash  `json:"got,omitzero"` // of the deal as the host last sent it
}

type answer struct {
	Nonce string `json:"nonce,omitempty"` // the host's part of a new session's id
	// Events are those after the opener's checkpoint, unless they are the whole log, as over HTTP.
	Events []anp.Event `json:"events,omitempty"`
	whole  bool
	Broken bool `json:"broken,omitzero"`
	More   bool `json:"more,omitzero"`
	// Refused is the host's last word on q.Append, which is then not sent again.
	Refused *protocol.Problem `json:"refused,omitzero"`

	Checkpoint  jsontext.Value    `json:"checkpoint,omitzero"` // up to the last of Events
	Deal        jsontext.Value    `json:"deal,omitzero"`
	DealRefused *protocol.Problem `json:"deal_refused,omitzero"`
	Problem     *protocol.Problem `json:"problem,omitzero"` // in place of all else
}
