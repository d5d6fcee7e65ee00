package negotiate

import (
	"context"
	"crypto/rand"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// A visit is somebody's opening of a session with this node.
type visit struct {
	id    string
	from  protocol.Key
	as    anp.Actor // the visitor's side
	first *draft    // the session_open. Over HTTP the host composes it, and it has no signature.

	http    bool
	known   bool     // not counted among the strangers
	sandbox *mandate // the sandbox's, for a session there; it comes from parseMandate
}

// hostOpen starts a session with the visitor's opening and this node's mandate for the other side.
func (d *Desk) hostOpen(ctx context.Context, v visit) (_ *session, err error) {
	if err := d.checkWelcome(v.from); err != nil {
		return nil, err
	} else if err := checkSide(v.as); err != nil {
		return nil, err
	}
	s := &session{ID: v.id, As: v.as.Other(), With: v.from, Host: true, HTTP: v.http, Sandbox: v.sandbox != nil, Stranger: !v.known}
	m := v.sandbox
	if m == nil {
		if m, err = d.mandateAs(s.As); err != nil {
			return nil, err
		} else if m == nil {
			return nil, protocol.Forbidden.Errorf("%s has no mandate to negotiate as %s", d.self.Short(), s.As.Word())
		}
	}
	second, err := d.sign(anp.KindEnvelope, m.envelope)
	if err != nil {
		return nil, err
	}
	return d.create(ctx, s, m, func(e *edit) error {
		if err := e.place(v.as, v.first); err != nil {
			return err
		}
		return e.place(e.As, second)
	})
}

// hostAppend adds the visitor's event to a session over HTTP. The caller has checked whose
// session it is. The sandbox answers with send, and logOf gives the log.
func (d *Desk) hostAppend(ctx context.Context, id string, next *draft) (*session, error) {
	return d.edit(ctx, id, func(e *edit) error {
		if err := d.checkWelcome(e.With); err != nil {
			return err
		}
		return e.place(e.As.Other(), next)
	})
}

func (d *Desk) answerOpening(ctx context.Context, peer protocol.Key, q *question) (*answer, error) {
	if q.Append == nil {
		return nil, protocol.Malformed.Errorf("an opening has no event")
	} else if q.Append.Signature == "" {
		return nil, protocol.BadSignature.Errorf("the opening is not signed")
	}
	nonce := rand.Text()
	s, err := d.hostOpen(ctx, visit{id: sessionID(q.Session, nonce), from: peer, as: q.As, first: q.Append, known: d.config.Reputation.Knows(peer)})
	if err != nil {
		return nil, err
	}
	reply, err := d.answer(ctx, &question{Session: s.ID})
	reply.Nonce = nonce
	return reply, err
}

// answer takes what an opener sent, and returns what it lacks.
func (d *Desk) answer(ctx context.Context, q *question) (*answer, error) {
	reply := new(answer)
	_, err := d.edit(ctx, q.Session, func(e *edit) error {
		var has int
		if q.Checkpoint != nil {
			theirs, err := e.takeCheckpoint(q.Checkpoint)
			if err != nil {
				return err
			}
			has = min(theirs, e.Seq)
		}
		if reply.Broken = e.Broken; e.Broken { // the opener gets this side's word on the place where they differ
			return e.addCheckpoint(reply, has)
		}
		if q.Deal != nil { // before the draft, which may be a close that came after it
			if err := refusing(e.takeDeal(q.Deal), &reply.DealRefused); err != nil {
				return err
			}
		}
		if err := e.takeDraft(q.Append, reply); err != nil {
			return err
		}
		last, err := e.addEvents(reply, has)
		if err == nil && e.DealDue && (!reply.More || e.hasBothSigned()) {
			if reply.Deal, err = e.dealBytes(); protocol.HashOf(reply.Deal) == q.Got {
				if reply.Deal, e.DealDue = nil, false; e.Countersigned { // had the opener taken it, it would have sent it back
					e.dropAcceptance()
				}
			}
		}
		if err != nil {
			return err
		}
		return e.addCheckpoint(reply, last)
	})
	return reply, err
}

// refusing sorts an error: the other side's fault goes into refusal, and this node's own is returned.
func refusing(err error, refusal **protocol.Problem) error {
	if problem := protocol.ProblemOf(err); problem != nil && problem.Kind() != protocol.Internal {
		*refusal = problem
		return nil
	}
	return err
}

// takeDraft places the opener's draft, unless it has been here before.
func (e *edit) takeDraft(next *draft, reply *answer) error {
	switch {
	case next == nil:
		return nil
	case next.Number < 1:
		return protocol.Malformed.Errorf("a draft has no number")
	case next.Number <= e.Sent:
		return nil
	}
	err := e.place(e.As.Other(), next)
	if err == nil {
		e.Sent = next.Number
	}
	return refusing(err, &reply.Refused)
}

// addEvents adds a page of the events after seq, and returns the last one's.
func (e *edit) addEvents(reply *answer, seq int) (int, error) {
	for size := 0; seq < e.Seq && size < pageBytes; {
		seq++
		event, err := loadEvent(e.tx, e.ID, seq)
		if err != nil {
			return 0, err
		}
		reply.Events, size = append(reply.Events, *event), size+len(event.Payload)+eventOverhead
	}
	reply.More = seq < e.Seq
	return seq, nil
}

func (e *edit) addCheckpoint(reply *answer, seq int) (err error) {
	if seq == 0 {
		seq = e.Seq
	}
	reply.Checkpoint, err = e.desk.checkpoint(e.tx, e.session, seq)
	return err
}
