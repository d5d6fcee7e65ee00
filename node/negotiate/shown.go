package negotiate

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
)

// What the operator was shown. An acceptance that names no offer means that one, so the other
// side gains nothing by putting another in its place.

// signable returns the event with the offer that waits for this side's signature, or has it, or 0.
func (s *session) signable() int {
	if s.HTTP || !s.hasOffer() || s.Table.OfferBy == s.As && s.AcceptedBy == "" {
		return 0
	}
	return s.Table.OfferSeq
}

func (s *session) checkShown() error {
	if s.Shown == 0 || s.Shown == s.Table.OfferSeq || s.hasBothSigned() {
		return nil
	}
	return protocol.Conflict.Errorf("you were shown the offer in event %d, and the one in event %d has superseded it", s.Shown, s.Table.OfferSeq).
		WithHint("read it with `souk negotiate log`, and accept again")
}

// show notes an offer that the operator sees. What is only in view, and may be on a screen that
// nobody watches, does not take the place of an earlier one.
func (n *Negotiator) show(ctx context.Context, s *session, offer int, read bool) {
	if n.agent != nil || s.Shown == offer || s.Shown != 0 && !read {
		return
	}
	// If the store has failed, nothing can be signed either.
	n.desk.edit(context.WithoutCancel(ctx), s.ID, func(e *edit) error {
		if e.Shown == 0 || read {
			e.Shown = offer
		}
		return nil
	})
}

// Showing notes that these approvals are in the operator's view.
func (n *Negotiator) Showing(ctx context.Context, waiting []access.Approval) {
	for _, a := range waiting {
		var p Proposal
		if s := n.desk.session(a.Subject); s != nil && (a.Kind == ApproveDeal || a.Kind == ApproveAcceptance) && json.Unmarshal(a.Detail, &p) == nil {
			n.show(ctx, s, p.Answers, false)
		}
	}
}
