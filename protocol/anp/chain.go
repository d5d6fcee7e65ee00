package anp

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/souk/souk/protocol"
)

// A Chain is all that is needed to add the next event to a log, or to check it.
// It is the same size at any length. Start one with its session and both keys.
type Chain struct {
	Session string       `json:"session"`
	Vendor  protocol.Key `json:"vendor"`
	Buyer   protocol.Key `json:"buyer"`

	Seq    int   `json:"seq"` // of the last event
	Head   Hash  `json:"head"`
	Opener Actor `json:"opener,omitempty"`
	Closed bool  `json:"closed,omitzero"`
}

// Key returns the key of one side.
func (c *Chain) Key(side Actor) protocol.Key {
	if side == Vendor {
		return c.Vendor
	}
	return c.Buyer
}

// Append numbers a side's draft, as the host does. The first draft may be the
// host's own, or unsigned, since over HTTP the host composes it. An error leaves
// the chain as it was.
func (c *Chain) Append(side Actor, d Draft, now time.Time) (Event, error) {
	payload, err := protocol.Canonical(d.Payload)
	if err != nil {
		return Event{}, fmt.Errorf("payload: %w", err)
	}
	e := Event{Seq: c.Seq + 1, Actor: side, Kind: d.Kind, Payload: payload, PayloadHash: sha256.Sum256(payload),
		PrevHash: c.Head, Signature: d.Signature, At: FormatTime(now)}
	if d.Signature != "" {
		e.Signer = Fingerprint(c.Key(side))
		if host := c.Key(side.Other()); c.Seq == 0 && e.checkSignature(host) == nil {
			e.Signer = Fingerprint(host)
		}
	}
	e.EventHash = e.Hash(c.Session)
	if faults := c.check(&e); len(faults) > 0 {
		return Event{}, faults[0].Err
	}
	c.advance(&e)
	return e, nil
}

// Follow checks the next event and moves past it. An error is a *Fault, and
// leaves the chain as it was.
func (c *Chain) Follow(e *Event) error {
	if faults := c.check(e); len(faults) > 0 {
		return faults[0]
	}
	c.advance(e)
	return nil
}

func (c *Chain) advance(e *Event) {
	if c.Seq == 0 {
		c.Opener = e.Actor
	}
	c.Seq, c.Head, c.Closed = c.Seq+1, e.EventHash, c.Closed || e.Kind == KindClose
}

// A Fault is a check that a log failed.
type Fault struct {
	Seq   int    // the event's place in the log, or 0 for the log as a whole
	Check string // such as "payload_hash"; docs/protocol.md lists them
	Err   error
}

func (f *Fault) Error() string {
	if f.Seq == 0 {
		return fmt.Sprintf("the log fails the %s check: %v", f.Check, f.Err)
	}
	return fmt.Sprintf("event %d fails the %s check: %v", f.Seq, f.Check, f.Err)
}

func (f *Fault) Unwrap() error { return f.Err }

// check returns every reason why e cannot come next.
func (c *Chain) check(e *Event) (faults []*Fault) {
	note := func(check string, err error) {
		if err != nil {
			faults = append(faults, &Fault{c.Seq + 1, check, err})
		}
	}
	if e.Seq != c.Seq+1 {
		note("seq", protocol.Mismatch.Errorf("it is numbered %d, so events are missing or out of order", e.Seq))
	}
	note(c.checkPayload(e))
	if e.PrevHash != c.Head {
		note("prev_hash", protocol.Mismatch.Errorf("it does not link to the event before it"))
	}
	if e.Hash(c.Session) != e.EventHash {
		note("event_hash", protocol.Mismatch.Errorf("it was altered, or belongs to another session"))
	}
	note(c.checkAuthor(e))
	note("order", c.checkOrder(e))
	return faults
}

func (c *Chain) checkPayload(e *Event) (check string, _ error) {
	content, canonical, unfit := parsePayload(e.Kind, e.Payload)
	payload, err := []byte(e.Payload), error(nil)
	if !canonical {
		payload, err = protocol.Canonical(payload)
	}
	switch {
	case err != nil:
		return "payload_hash", err
	case sha256.Sum256(payload) != e.PayloadHash:
		return "payload_hash", protocol.Mismatch.Errorf("the payload was altered")
	case content.Opening != nil && content.Opening.Agent.Fingerprint != Fingerprint(c.Key(e.Actor)):
		return "payload", protocol.Mismatch.Errorf("the agent that it names does not have the %s's key", e.Actor.Word())
	}
	return "payload", unfit
}

func (c *Chain) checkAuthor(e *Event) (check string, _ error) {
	key, first := c.Key(e.Actor), c.Seq == 0
	if first && e.Signature == "" && e.Signer.IsZero() {
		return "", nil
	} else if host := c.Key(e.Actor.Other()); first && e.Signer == Fingerprint(host) {
		key = host
	}
	if e.Signature != "" && e.Signer != Fingerprint(key) {
		return "signer", protocol.BadSignature.Errorf("its signer is not the %s, whose event it claims to be", e.Actor.Word())
	}
	return "signature", e.checkSignature(key)
}

func (e *Event) checkSignature(key protocol.Key) error {
	return key.CheckSignature(string(e.Kind), Authorship(e.Kind, e.PayloadHash), e.Signature)
}

func (c *Chain) checkOrder(e *Event) error {
	switch {
	case e.Actor != Vendor && e.Actor != Buyer:
		return protocol.Malformed.Errorf("%.40q is not an actor", e.Actor)
	case c.Closed:
		return protocol.Conflict.Errorf("the session is closed")
	case (c.Seq == 0) != (e.Kind == KindOpen):
		return protocol.Conflict.Errorf("a session has one session_open, which comes first")
	case c.Seq == 1 && (e.Kind != KindEnvelope || e.Actor == c.Opener):
		return protocol.Conflict.Errorf("the second event must be the %s's envelope", c.Opener.Other().Word())
	}
	return nil
}
