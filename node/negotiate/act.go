package negotiate

import (
	"cmp"
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// Offer makes the offer in a file, which supersedes any other. An agent's waits for approval.
func (n *Negotiator) Offer(ctx context.Context, id string, file []byte) (*Outcome, error) {
	return n.propose(ctx, id, anp.KindOffer, file)
}

// Counter is Offer in answer to the latest one.
func (n *Negotiator) Counter(ctx context.Context, id string, file []byte) (*Outcome, error) {
	return n.propose(ctx, id, anp.KindCounter, file)
}

// Say sends a message. The subject may be empty.
func (n *Negotiator) Say(ctx context.Context, id, subject, body string) (*Outcome, error) {
	return n.tell(ctx, id, anp.KindMessage, anp.Message{Subject: subject, Body: body})
}

// Decline turns down the offer that stands, or takes it back if it is this side's. The reason may be empty.
func (n *Negotiator) Decline(ctx context.Context, id, reason string) (*Outcome, error) {
	return n.tell(ctx, id, anp.KindDecline, anp.Reason{Reason: reason})
}

// Close ends a negotiation. A deal that both have signed stays in force.
func (n *Negotiator) Close(ctx context.Context, id, reason string) (*Outcome, error) {
	return n.tell(ctx, id, anp.KindClose, anp.Reason{Reason: reason})
}

func (n *Negotiator) tell(ctx context.Context, id string, kind anp.Kind, words any) (*Outcome, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	if kind == anp.KindDecline && !s.hasOffer() {
		n.desk.refresh(ctx, s) // the offer may be news
	}
	return n.desk.send(ctx, s.ID, kind, words, func(e *edit) error {
		if kind == anp.KindDecline && n.agent == nil {
			e.Shown = 0
		}
		return nil
	})
}

func (n *Negotiator) propose(ctx context.Context, id string, kind anp.Kind, file []byte) (*Outcome, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	offer, err := anp.ParseOffer(file)
	if err != nil {
		return nil, err
	}
	payload, err := json.Marshal(offer)
	if err != nil {
		return nil, err
	}
	if kind == anp.KindCounter && (!s.hasOffer() || n.agent != nil) {
		n.desk.refresh(ctx, s) // without news, the counter answers what this node has
	}
	if n.agent == nil {
		return n.desk.send(ctx, s.ID, kind, offer, nil)
	}
	if _, err := freshOffer(payload); err != nil {
		return nil, err
	}
	return n.ask(ctx, s.ID, ApproveOffer, func(e *edit) (*Proposal, error) {
		p := &Proposal{Kind: kind, Offer: payload}
		if kind == anp.KindCounter {
			p.Answers = e.Table.OfferSeq
		}
		return p, e.checkDraft(kind, payload)
	})
}

// send puts an event of this side on its way, and waits a while for it to arrive. If first is
// given, it runs in the same transaction.
func (d *Desk) send(ctx context.Context, id string, kind anp.Kind, payload any, first func(*edit) error) (*Outcome, error) {
	next, err := d.sign(kind, payload)
	if err != nil {
		return nil, err
	}
	s, err := d.edit(ctx, id, func(e *edit) error {
		if first != nil {
			if err := first(e); err != nil {
				return err
			}
		}
		if err := e.checkDraft(kind, next.Payload); err != nil {
			return err
		}
		if e.Spoke = true; kind.IsOffer() { // which the operator has made or approved
			e.Shown = 0
		}
		if e.Host {
			return e.place(e.As, next)
		}
		return e.queue(next)
	})
	if err != nil {
		return nil, err
	}
	delay := d.hurry(ctx, id)
	now := cmp.Or(d.session(id), s)
	out := queued(now, delay)
	if s.Host {
		out.Seq = s.Seq
	}
	switch {
	case s.Host && (s.HTTP || now.TheirSeq >= s.Seq):
		out.Fate, out.Delay = Appended, ""
	case !s.Host && now.Sent >= next.Number:
		out.Fate, out.Delay = Appended, ""
		out.Seq, err = d.fateOf(id, next.Number)
	default:
		err = now.checkSound()
	}
	if err != nil {
		return nil, err
	}
	return out, nil
}

// checkDraft reports why this side may not send an event now.
func (e *edit) checkDraft(kind anp.Kind, payload jsontext.Value) error {
	if err := e.checkLive(); err != nil {
		return err
	}
	m, err := e.mandate()
	if err != nil {
		return err
	}
	switch {
	case kind.IsOffer() && e.hasBothSigned():
		return protocol.Conflict.Errorf("the negotiation has its deal").WithHint("open another for new terms")
	case kind == anp.KindDecline && e.hasBothSigned():
		return protocol.Conflict.Errorf("both sides have signed the deal, so it cannot be declined")
	case kind == anp.KindDecline && !e.hasOffer() && e.Changing <= e.Sent:
		return protocol.Conflict.Errorf("no offer stands, so there is none to decline")
	case kind == anp.KindCounter && e.Table.OfferSeq == 0:
		return errNothingToCounter()
	case kind.IsOffer():
		offer, err := anp.ParseOffer(payload)
		if err == nil {
			err = cmp.Or(m.checkOffer(offer), e.checkMeters(offer))
		}
		if err != nil {
			return err
		}
	}
	return m.checkDiscreet(payload)
}

func errNothingToCounter() error {
	return protocol.Conflict.Errorf("there is no offer to counter").WithHint("make an offer instead")
}

func (e *edit) latestOffer() (jsontext.Value, error) {
	for number := e.Drafted; number > e.Sent; number-- {
		if unsent, err := need[draft](e.tx, e.ID, numbered(draftPart, number)); err != nil || unsent.Kind.IsOffer() {
			return unsent.Payload, err
		}
	}
	if e.Table.OfferSeq == 0 {
		return nil, errNothingToCounter()
	}
	event, err := loadEvent(e.tx, e.ID, e.Table.OfferSeq)
	return event.Payload, err
}

func queued(s *session, delay error) *Outcome {
	out := &Outcome{Fate: Queued, Session: s.view()}
	if delay != nil {
		out.Delay = delay.Error()
	}
	return out
}
