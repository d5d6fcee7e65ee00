package negotiate

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// A deal is signed first by the side that did not make the offer, and then by its author. Each
// signs only while the offer stands in its own log. The first signer can take its signature back
// until the second reaches it, so it alone knows whether there is a deal: it puts the deal into
// force and sends it back, and only then does the second.

// maxClockGap is how far the other side's clock may have put the start of a deal out.
const maxClockGap = time.Hour

// Accept signs the deal for an offer, given by its event's number. With 0 it is the one that the
// operator was shown and has not answered, or else the latest that this node has. The offer must
// still stand. An agent's acceptance waits for approval. Accepting again changes nothing.
func (n *Negotiator) Accept(ctx context.Context, id string, offer int) (*Outcome, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	plain := offer == 0
	offer = cmp.Or(offer, s.Table.OfferSeq) // news that comes now is not what the caller meant
	n.desk.refresh(ctx, s)                  // what this node knows will do, if the host is away
	if s, err = n.find(s.ID); err != nil {
		return nil, err
	}
	if n.agent == nil {
		return n.desk.accept(ctx, s.ID, func(e *edit) error {
			if plain {
				if err := e.checkShown(); err != nil {
					return err
				}
			}
			return e.signDeal(offer)
		})
	} else if s.hasBothSigned() || s.AcceptedBy == s.As && (offer == 0 || offer == s.Table.OfferSeq) {
		return n.desk.accept(ctx, s.ID, func(*edit) error { return nil })
	}
	return n.ask(ctx, s.ID, ApproveAcceptance, func(e *edit) (*Proposal, error) {
		unsigned, err := e.dealToSign(offer)
		if err != nil {
			return nil, err
		}
		return &Proposal{Offer: unsigned.Offer, Answers: e.Table.OfferSeq}, nil
	})
}

// accept runs sign, and waits a while for the signature to arrive.
func (d *Desk) accept(ctx context.Context, id string, sign func(*edit) error) (*Outcome, error) {
	s, err := d.edit(ctx, id, sign)
	if err != nil {
		return nil, err
	}
	var delay error
	if s.DealDue {
		delay = d.hurry(ctx, id)
	}
	switch s = cmp.Or(d.session(id), s); {
	case s.Broken:
		return nil, s.checkSound()
	case s.AcceptedBy == "":
		return nil, protocol.Conflict.Errorf("%s", cmp.Or(s.Trouble, "the offer was superseded, declined or closed before the acceptance arrived"))
	case s.DealDue || s.Countersigned:
		return queued(s, delay), nil
	}
	return &Outcome{Fate: Appended, Session: s.view()}, nil
}

// dealToSign returns the deal for an offer, if this side may sign it now.
func (e *edit) dealToSign(offer int) (*anp.Deal, error) {
	latest := e.Table.OfferSeq
	if e.HTTP {
		return nil, protocol.Conflict.Errorf("there is no deal with a party over HTTP: ANP has no way to accept an offer").
			WithHint("say that you agree in a message, and make the contract elsewhere")
	} else if err := e.checkLive(); err != nil {
		return nil, err
	} else if offer != 0 && offer != latest && latest != 0 {
		return nil, protocol.Conflict.Errorf("event %d is superseded, or is no offer: the latest offer is event %d", offer, latest)
	} else if e.Changing > e.Sent {
		return nil, protocol.Conflict.Errorf("the offer is superseded by an event of this side that is yet to be delivered")
	} else if err := e.Table.CheckAccept(cmp.Or(e.AcceptedBy, e.As)); err != nil {
		return nil, err
	}
	if err := e.checkTerms(); err != nil {
		return nil, err
	}
	if e.AcceptedBy == "" {
		event, err := loadEvent(e.tx, e.ID, latest)
		if err != nil {
			return nil, err
		}
		return e.Chain.Deal(event, time.Now())
	}
	raw, err := e.dealBytes()
	if err != nil {
		return nil, err
	}
	half, err := anp.OpenDeal(raw)
	if err == nil && (time.Until(half.StartTime()) > maxClockGap || e.Opened.Sub(half.StartTime()) > maxClockGap) {
		return nil, protocol.Mismatch.Errorf("the deal starts at %s, which is not when it was accepted", half.Starts).
			WithHint("one of the two clocks is wrong")
	}
	return half, err
}

// checkTerms holds the latest offer to the time and to the mandate.
func (e *edit) checkTerms() error {
	event, err := loadEvent(e.tx, e.ID, e.Table.OfferSeq)
	if err != nil {
		return err
	}
	offer, err := freshOffer(event.Payload)
	if err != nil {
		return err
	}
	m, err := e.mandate()
	if err != nil {
		return err
	}
	return cmp.Or(m.private.check(offer), e.checkMeters(offer))
}

// freshOffer reads an offer that has not expired.
func freshOffer(payload jsontext.Value) (*anp.Offer, error) {
	offer, err := anp.ParseOffer(payload)
	if err == nil && offer.Expired(time.Now()) {
		return nil, protocol.Expired.Errorf("the offer expired at %s, and the clock says %s", offer.ExpiresAt, anp.FormatTime(time.Now()))
	}
	return offer, err
}

// checkMeters keeps a vendor from a deal in a unit that its tool does not count.
func (e *edit) checkMeters(offer *anp.Offer) error {
	if e.As != anp.Vendor || e.HTTP {
		return nil
	}
	terms, _ := offer.Terms() // if they are faulty, no deal is made of them
	for _, t := range terms {
		if err := e.desk.config.CheckMeter(t.Tool, e.With, t.Pricing); err != nil {
			return err
		}
	}
	return nil
}

func (e *edit) signDeal(offer int) error {
	if e.hasBothSigned() {
		return nil
	}
	agreed, err := e.dealToSign(offer)
	if err == nil {
		err = agreed.Sign(e.desk.signer)
	}
	if err != nil {
		return err
	}
	e.Spoke, e.DealDue, e.Countersigned = true, true, agreed.Complete()
	if e.Shown != 0 {
		e.Shown = e.Table.OfferSeq
	}
	if e.withdraw(ApproveAcceptance); e.Countersigned {
		e.withdraw(ApproveOffer, ApproveDeal)
	}
	e.keepDeal(agreed, cmp.Or(e.AcceptedBy, e.As))
	return nil
}

// takeDeal takes the other side's signature. A refusal changes nothing.
func (e *edit) takeDeal(raw jsontext.Value) error {
	given, err := anp.OpenDeal(raw)
	switch other := e.As.Other(); {
	case err != nil:
		return err
	case given.Session != e.ID || given.Vendor != e.Vendor || given.Buyer != e.Buyer || !given.SignedBy(other):
		return protocol.Mismatch.Errorf("the deal is not the other side's in this negotiation")
	case e.Deal == dealID(given):
		return nil
	case e.Deal != "":
		return protocol.Conflict.Errorf("the negotiation has its deal")
	case given.Complete():
		return e.conclude(given)
	case e.Countersigned: // it has come twice
		return nil
	}
	if err := e.Table.CheckAccept(e.As.Other()); err != nil {
		return err
	}
	then, err := chainAt(e.tx, e.session, min(given.Seq, e.Seq))
	if err != nil {
		return err
	} else if given.Seq != then.Seq || given.Head != then.Head || given.Seq < e.Moved || given.OfferHash != e.Table.OfferHash {
		return protocol.Conflict.Errorf("the deal is not for the offer that stands, which is event %d", e.Table.OfferSeq)
	}
	if _, err := e.askOperator(ApproveDeal, "", &Proposal{Offer: given.Offer, Answers: e.Table.OfferSeq}); err != nil {
		return err
	}
	e.keepDeal(given, e.As.Other())
	return nil
}

func (e *edit) keepDeal(agreed *anp.Deal, first anp.Actor) {
	e.AcceptedBy, e.Trouble = first, ""
	e.tx.Put(partsOf(e.ID)+dealPart, agreed.Bytes())
}

// conclude puts into force a deal that has come with both signatures, if this side's still stands.
func (e *edit) conclude(agreed *anp.Deal) error {
	raw, err := e.dealBytes()
	if err != nil {
		return err
	}
	if ours, err := anp.OpenDeal(raw); err != nil || ours.ID() != agreed.ID() || e.AcceptedBy != e.As && !e.Countersigned {
		return protocol.Conflict.Errorf("the offer was superseded, declined or closed before the second signature arrived")
	}
	e.keepDeal(agreed, e.AcceptedBy)
	e.Deal, e.DealDue, e.Countersigned = dealID(agreed), e.AcceptedBy == e.As, false
	e.withdraw(ApproveOffer, ApproveAcceptance, ApproveDeal)
	terms, err := agreed.Terms()
	if err != nil {
		return err
	}
	entry := deal.Deal{ID: e.Deal, With: e.With, Role: store.Provider, Session: e.ID, Starts: agreed.StartTime(), Signed: agreed.Bytes()}
	if e.As == anp.Buyer {
		entry.Role = store.Consumer
	}
	lines := make([]deal.Line, len(terms))
	for i, t := range terms {
		lines[i] = deal.Line{Tool: t.Tool, Pricing: t.Pricing, Quantity: t.Quantity, Ends: monthsAfter(entry.Starts, t.Months)}
	}
	return e.desk.config.Deals.Add(e.tx, entry, lines)
}

// dealID spells a deal's id in hex alone, which is as long as a call's envelope allows.
func dealID(d *anp.Deal) string { return anp.Hash(d.ID()).String() }

// monthsAfter counts in UTC, and ends on the last day of a month that is too short.
func monthsAfter(start time.Time, months int) time.Time {
	start = start.UTC()
	end := start.AddDate(0, months, 0)
	if end.Day() != start.Day() {
		end = end.AddDate(0, 0, -end.Day())
	}
	return end
}

// dropAcceptance forgets a deal that is not in force, and the questions about it.
func (e *edit) dropAcceptance() {
	if e.Deal == "" {
		e.AcceptedBy, e.DealDue, e.Countersigned = "", false, false
		e.withdraw(ApproveAcceptance, ApproveDeal)
	}
}

// endTransit stops sending a deal to a side that has forgotten the negotiation. None does that
// while it has a deal in force that the other lacks.
func (e *edit) endTransit() error {
	if !e.isDealInTransit() {
		return nil
	} else if e.Countersigned {
		e.Trouble = "the other side has closed the negotiation and forgotten it, so there is no deal"
	}
	e.dropAcceptance()
	e.DealDue, e.Got = false, protocol.Hash{}
	return nil
}

func (e *edit) dealBytes() (jsontext.Value, error) {
	raw, _, err := e.tx.Get(partsOf(e.ID) + dealPart)
	return raw, err
}
