package call

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A carrier takes an order to its provider's serve, and brings back what that
// returns. So the two have one signature, and a carrier adds only these errors:
// Unreachable if nothing was sent, and OutcomeUnknown if the way broke after.
type carrier interface {
	carry(ctx context.Context, o *order, result Sink) (*Outcome, error)
}

// An order is a call on its way.
type order struct {
	envelope    *ahp.Envelope
	params      []byte
	body        source // nil if there is none
	bodySize    int64  // 0 if it is not known
	streamed    bool   // the body may keep its reader waiting
	contentType string
	unmatched   bool     // no consumer's half of this node's can have sent it
	tender      *Tender  // set if it came by Serve
	stored      *Storage // set if it came by ServeStored
	relayed     *Relayed // set if it came by AnswerRelayed
}

// A source gives a body chunk by chunk. Unlike an io.Reader it can be left
// waiting and taken up again, with nothing lost.
type source interface {
	// next returns up to ahp.MaxChunk bytes, which are good until it is called
	// again, or io.EOF.
	next(ctx context.Context) ([]byte, error)
}

// A Sink takes a result piece by piece. The first piece's head counts.
type Sink interface {
	Send(ctx context.Context, piece []byte, h Head) error
	Progress(ctx context.Context, p tool.Progress) error
}

// A Head is what is said of a result before it.
type Head struct {
	ContentType string         `json:"content_type,omitempty"`
	Freshness   tool.Freshness `json:"freshness,omitzero"`
}

// An Outcome is how an answered call ends. Nobody has checked it yet.
type Outcome struct {
	Receipt    jsontext.Value    `json:"receipt,omitzero"`
	Settlement jsontext.Value    `json:"settlement,omitzero"`
	Problem    *protocol.Problem `json:"problem,omitzero"` // set if the tool failed
}
