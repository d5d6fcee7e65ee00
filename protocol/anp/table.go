package anp

import (
	"fmt"

	"github.com/souk/souk/protocol"
)

// A Table is where a negotiation stands: each side's authority, and the latest
// offer. Like a Chain it is the same size at any length.
type Table struct {
	VendorAuthority Authority `json:"vendor_authority,omitempty"`
	BuyerAuthority  Authority `json:"buyer_authority,omitempty"`

	OfferSeq  int   `json:"offer_seq,omitzero"` // 0 before the first offer
	OfferBy   Actor `json:"offer_by,omitempty"`
	OfferHash Hash  `json:"offer_hash,omitzero"`
	Declined  bool  `json:"declined,omitzero"` // or withdrawn by its author
	Closed    bool  `json:"closed,omitzero"`
}

// Authority returns what a side declared last.
func (t *Table) Authority(side Actor) Authority { return *t.authority(side) }

func (t *Table) authority(side Actor) *Authority {
	if side == Vendor {
		return &t.VendorAuthority
	}
	return &t.BuyerAuthority
}

// A Flag is an event in which a side went beyond its declared mandate.
type Flag struct {
	Seq   int    `json:"seq"`
	Actor Actor  `json:"actor"`
	What  string `json:"what"`
}

func (f Flag) String() string {
	return fmt.Sprintf("event %d: the %s %s", f.Seq, f.Actor.Word(), f.What)
}

// Note takes in the next verified event, and returns its overreach or nil.
func (t *Table) Note(e *Event) *Flag {
	authority := t.authority(e.Actor)
	switch e.Kind {
	case KindOpen, KindEnvelope:
		content, err := e.Content()
		if err != nil {
			break
		}
		was, now := *authority, content.Mandate.OfferAuthority
		*authority = now
		if was != "" && was != now && (now.MayAccept() || !was.MayOffer()) {
			return &Flag{e.Seq, e.Actor, fmt.Sprintf("raised its own authority from %s to %s", was, now)}
		}
	case KindOffer, KindCounter:
		t.OfferSeq, t.OfferBy, t.OfferHash, t.Declined = e.Seq, e.Actor, e.PayloadHash, false
		if !authority.MayOffer() {
			return &Flag{e.Seq, e.Actor, "made an offer, though its mandate gives it no authority to"}
		}
	case KindDecline:
		t.Declined = t.OfferSeq != 0
	case KindClose:
		t.Closed = true
	}
	return nil
}

// CheckAccept reports why a side cannot be the one to accept the latest offer.
// Chain.Deal checks the offer itself.
func (t *Table) CheckAccept(side Actor) error {
	switch {
	case t.Closed:
		return protocol.Conflict.Errorf("the session is closed")
	case t.OfferSeq == 0:
		return protocol.Conflict.Errorf("there is no offer to accept")
	case t.Declined:
		return protocol.Conflict.Errorf("the latest offer, event %d, was declined", t.OfferSeq)
	case t.OfferBy == side:
		return protocol.Conflict.Errorf("the latest offer, event %d, is the %s's own", t.OfferSeq, side.Word())
	case !t.Authority(t.OfferBy).MayOffer():
		return protocol.Forbidden.Errorf("the %s's mandate gives it no authority to make offers", t.OfferBy.Word())
	case !t.Authority(side).MayAccept():
		return protocol.Forbidden.Errorf("the %s's mandate does not let it accept: that takes the offer_authority %s", side.Word(), BindWithHumanApproval)
	}
	return nil
}

// Overreach returns the events of a verified log in which a side made an offer
// with no authority, or raised its own. A mandate's topics are free text, which
// only a person can hold against what was said.
func Overreach(l *Log) []Flag {
	var table Table
	var flags []Flag
	for i := range l.Events {
		if flag := table.Note(&l.Events[i]); flag != nil {
			flags = append(flags, *flag)
		}
	}
	return flags
}
