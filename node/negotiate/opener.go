package negotiate

import (
	"context"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// maxRounds bounds one sync: enough for the longest log and every draft.
const maxRounds = maxSessionBytes/pageBytes + 4*maxUnsent

// A refusal is a draft that the host would not take.
type refusal struct {
	draft
	Problem *protocol.Problem `json:"problem"`
}

func slot(number int) string { return numbered("", number%maxUnsent) }

// queue keeps a draft of the opener's until the host has it.
func (e *edit) queue(next *draft) error {
	if e.Drafted-e.Sent >= maxUnsent && next.Kind != anp.KindClose {
		return protocol.LimitReached("unsent", time.Minute, "%d events already wait for the other side to come back", maxUnsent)
	} else if err := e.checkFits(next.Kind, len(next.Payload)); err != nil {
		return err
	}
	e.Drafted++
	next.Number = e.Drafted
	if endsOffer(next.Kind) {
		e.Changing, e.Closing = next.Number, next.Kind == anp.KindClose
		if e.AcceptedBy == e.As { // this takes the first signature back
			e.dropAcceptance()
		}
	}
	return e.tx.Save(partsOf(e.ID)+numbered(draftPart, next.Number), next)
}

// nextDraft returns the oldest that is unsent, or nil.
func nextDraft(r store.Reader, s *session) (*draft, error) {
	if s.Sent == s.Drafted {
		return nil, nil
	}
	return need[draft](r, s.ID, numbered(draftPart, s.Sent+1))
}

// settle ends the oldest draft, which has the place seq or was refused.
func (e *edit) settle(sent *draft, seq int, refused *protocol.Problem) error {
	e.Sent++
	parts := partsOf(e.ID)
	e.tx.Delete(parts + numbered(draftPart, sent.Number))
	if refused == nil {
		return e.tx.Save(parts+placedPart+slot(sent.Number), seq)
	}
	if sent.Kind == anp.KindClose && !e.Closed {
		e.breakOff("the host would not take the close: %v", refused)
	}
	return e.tx.Save(parts+refusedPart+slot(sent.Number), refusal{*sent, refused})
}

// fateOf returns the place of a draft that was lately settled, or why it has none.
func (d *Desk) fateOf(id string, number int) (int, error) {
	refused, _, err := store.Load[refusal](d.config.Store, partsOf(id)+refusedPart+slot(number))
	if err != nil {
		return 0, err
	} else if refused.Number == number {
		return 0, refused.Problem
	}
	seq, err := need[int](d.config.Store, id, placedPart+slot(number))
	return *seq, err
}

// sync asks the host until both sides have all that the other has.
func (d *Desk) sync(ctx context.Context, id string) error {
	done, err := d.syncing.Take(ctx, id)
	if err != nil {
		return err
	}
	defer done()
	for round := range maxRounds {
		more, err := d.round(ctx, id, round == 0)
		if err != nil || !more {
			return err
		}
	}
	return protocol.Unavailable.Errorf("the host's answers lead nowhere")
}

func (d *Desk) round(ctx context.Context, id string, first bool) (more bool, err error) {
	q := &question{Session: id}
	before, err := d.edit(ctx, id, func(e *edit) error { return e.compose(q, first) })
	if err != nil {
		return false, err
	}
	reply, err := d.wayOf(before).exchange(ctx, before, q)
	if err != nil {
		return false, err
	}
	// The answer is kept even if the caller has gone meanwhile.
	after, err := d.edit(context.WithoutCancel(ctx), id, func(e *edit) error { return e.takeAnswer(q, reply) })
	if err != nil {
		return false, err
	} else if err := after.checkSound(); err != nil {
		return false, err
	}
	if q.Append != nil && after.Sent < q.Append.Number && !reply.More {
		return false, protocol.Unavailable.Errorf("the host has neither placed the event nor refused it")
	}
	return reply.More || after.isDue(), nil
}

func (e *edit) compose(q *question, first bool) (err error) {
	if err := e.checkSound(); err != nil || e.HTTP && first { // see way.exchange
		return err
	}
	if q.Append, err = nextDraft(e.tx, e.session); err != nil || e.HTTP {
		return err
	}
	if e.DealDue {
		if q.Deal, err = e.dealBytes(); err != nil {
			return err
		}
	}
	q.Got = e.Got
	q.Checkpoint, err = e.desk.checkpoint(e.tx, e.session, e.Seq)
	return err
}

// takeAnswer keeps what is sound of the host's answer. Anything else breaks the session.
func (e *edit) takeAnswer(q *question, reply *answer) error {
	e.Told = e.Seq // only a sync adds to an opener's log, so this is what q had
	if given, err := anp.OpenDeal(reply.Deal); err == nil && given.Complete() {
		// Before the events, which may end in a close that came after it. takeHostsDeal notes a refusal.
		if err := refusing(e.takeDeal(reply.Deal), new(*protocol.Problem)); err != nil {
			return err
		}
	}
	var fault *protocol.Problem
	err := refusing(e.takeEvents(reply), &fault)
	if err == nil {
		// It is read after a fault too: it may be the proof of one.
		var second *protocol.Problem
		if err = refusing(e.takeHostsCheckpoint(reply), &second); fault == nil {
			fault = second
		}
	}
	if fault != nil {
		e.breakOff("%v", fault)
	} else if reply.Broken && !e.Broken {
		e.breakOff("the host says that the two logs differ")
	}
	if err != nil || e.Broken {
		return err
	}
	if q.Append != nil && reply.Refused != nil && e.Sent < q.Append.Number && !reply.More {
		if err := e.settle(q.Append, 0, reply.Refused.FromPeer()); err != nil {
			return err
		}
	}
	return e.takeHostsDeal(q, reply)
}

func (e *edit) takeHostsDeal(q *question, reply *answer) error {
	if q.Deal != nil && e.DealDue {
		now, err := e.dealBytes()
		if err != nil {
			return err
		}
		if e.DealDue = protocol.HashOf(now) != protocol.HashOf(q.Deal); !e.DealDue && reply.DealRefused != nil {
			e.Trouble = "the other side refused the deal: " + reply.DealRefused.FromPeer().Error()
			e.dropAcceptance()
		}
	}
	if e.Got = (protocol.Hash{}); reply.Deal == nil || e.HTTP {
		return nil
	}
	e.Got = protocol.HashOf(reply.Deal)
	var refused *protocol.Problem
	err := refusing(e.takeDeal(reply.Deal), &refused)
	if refused != nil {
		e.Trouble = protocol.Printable("the other side's acceptance was refused: "+refused.Error(), maxTrouble)
	}
	return err
}

// takeEvents adds the host's new events to the log.
func (e *edit) takeEvents(reply *answer) error {
	events := reply.Events
	if reply.whole && e.Seq > 0 {
		if len(events) < e.Seq {
			return protocol.Mismatch.Errorf("the host's log has %d events, and it had %d", len(events), e.Seq)
		} else if events[e.Seq-1].EventHash != e.Head {
			return protocol.Mismatch.Errorf("the host has rewritten the log up to event %d", e.Seq)
		}
		events = events[e.Seq:]
	}
	for i := range events {
		if err := e.takeEvent(&events[i]); err != nil {
			return err
		}
	}
	return nil
}

// takeEvent takes an event in this side's name only if it is the one that was sent: ANP's
// signatures would let a host repeat an old offer.
func (e *edit) takeEvent(event *anp.Event) error {
	switch {
	case e.Seq == 0:
		if err := e.checkOwnOpening(event); err != nil {
			return err
		}
	case event.Actor == e.As:
		sent, err := nextDraft(e.tx, e.session)
		if err != nil {
			return err
		} else if sent == nil || sent.Kind != event.Kind || sent.Signature != event.Signature {
			return protocol.Mismatch.Errorf("event %d is in this node's name, and is not what it sent", event.Seq)
		} else if err := e.follow(event); err != nil {
			return err
		}
		return e.settle(sent, event.Seq, nil)
	}
	return e.follow(event)
}

func (e *edit) takeHostsCheckpoint(reply *answer) error {
	if e.HTTP {
		return nil
	}
	seq, err := e.takeCheckpoint(reply.Checkpoint)
	if err != nil || e.Broken {
		return err
	} else if seq < e.Seq {
		e.Contrary = reply.Checkpoint
		return protocol.Mismatch.Errorf("the host's log ends at event %d, and it had %d", seq, e.Seq)
	}
	return nil
}
