package negotiate

import (
	"fmt"
	"reflect"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const (
	maxTrouble = 400          // characters
	lastSecond = 253402300799 // of the year 9999, past which a time cannot be stored
)

func (d *Desk) sign(kind anp.Kind, payload any) (*draft, error) {
	signed, err := anp.NewDraft(d.signer, kind, payload)
	return &draft{Draft: signed}, err
}

// endsOffer reports whether the offer that stood before an event can no longer be accepted after it.
func endsOffer(kind anp.Kind) bool {
	return kind.IsOffer() || kind == anp.KindDecline || kind == anp.KindClose
}

// checkFits holds an event to the limits of one session. There is always room for the close.
func (e *edit) checkFits(kind anp.Kind, size int) error {
	switch {
	case size > maxPayload:
		return protocol.TooLarge.Errorf("%s: %d bytes is over the limit of %d", kind, size, maxPayload)
	case kind != anp.KindClose && (e.Seq >= maxEvents || e.Bytes+int64(size) > maxSessionBytes):
		return protocol.TooLarge.Errorf("a negotiation can have %d events, and %d MiB of them", maxEvents, maxSessionBytes>>20).
			WithHint("close it, and open another")
	}
	return nil
}

// place numbers an event, as the host does. A refusal changes nothing.
func (e *edit) place(side anp.Actor, next *draft) error {
	if err := e.checkLive(); err != nil {
		return err
	}
	chain := e.Chain
	event, err := chain.Append(side, next.Draft, time.Now())
	if err == nil && side != e.As && event.Kind != anp.KindClose {
		err = e.desk.checkRoom(e.session, int64(len(event.Payload)))
	}
	if err != nil {
		return err
	}
	return e.keep(chain, &event)
}

// follow checks an event that the host has numbered, and adds it. A refusal changes nothing.
func (e *edit) follow(event *anp.Event) error {
	chain := e.Chain
	if err := chain.Follow(event); err != nil {
		return protocol.Mismatch.Errorf("%v", err)
	}
	return e.keep(chain, event)
}

func (e *edit) keep(chain anp.Chain, event *anp.Event) error {
	if err := e.checkFits(event.Kind, len(event.Payload)); err != nil {
		return err
	}
	if event.Kind != anp.KindMessage {
		e.Moved = event.Seq
		e.Table.Note(event)
		if event.Actor != e.As || !e.Countersigned { // the second signer cannot take its signature back
			e.dropAcceptance()
		}
	}
	if event.Kind.IsOffer() {
		offer, err := anp.ParseOffer(event.Payload)
		if err != nil {
			return err
		}
		expires, _ := anp.ParseTime(offer.ExpiresAt) // ParseOffer has read it
		e.Expires = time.Unix(min(max(expires.Unix(), 0), lastSecond), 0).UTC()
	}
	if event.Kind == anp.KindClose {
		e.withdraw(ApproveOffer)
	}
	if event.Seq <= 2 && event.Actor != e.As {
		content, err := event.Content()
		if err != nil {
			return err
		}
		e.Party = protocol.Printable(content.Mandate.Party, 160)
	}
	e.Chain, e.Bytes = chain, e.Bytes+int64(len(event.Payload))+eventOverhead
	return e.tx.Save(partsOf(e.ID)+numbered(eventPart, event.Seq), event)
}

func numbered(part string, n int) string { return part + store.Number(int64(n)) }

func loadEvent(r store.Reader, id string, seq int) (*anp.Event, error) {
	return need[anp.Event](r, id, numbered(eventPart, seq))
}

// checkOwnOpening compares the first event with what this node declared. Over HTTP the host wrote it.
func (e *edit) checkOwnOpening(event *anp.Event) error {
	m, err := e.mandate()
	if err != nil {
		return err
	}
	plain := func(m anp.Mandate) anp.Mandate { // a host may write an empty list for none
		m.WillNotDisclose = append([]string{}, m.WillNotDisclose...)
		return m
	}
	content, err := event.Content()
	if err != nil || content.Opening == nil || event.Actor != e.As || !reflect.DeepEqual(plain(*content.Mandate), plain(*m.public)) ||
		!e.HTTP && event.Signer != anp.Fingerprint(e.desk.self) {
		return protocol.Mismatch.Errorf("the host recorded another opening than the one that was sent")
	}
	return nil
}

// chainAt returns the chain as it was after an event.
func chainAt(r store.Reader, s *session, seq int) (*anp.Chain, error) {
	chain := s.Chain
	if seq != s.Seq {
		event, err := loadEvent(r, s.ID, seq)
		if err != nil {
			return nil, err
		}
		chain.Seq, chain.Head = seq, event.EventHash
	}
	return &chain, nil
}

// checkpoint returns this node's word on the log up to an event.
func (d *Desk) checkpoint(r store.Reader, s *session, seq int) (jsontext.Value, error) {
	chain, err := chainAt(r, s, seq)
	if err != nil {
		return nil, err
	}
	signed, err := chain.Checkpoint(d.signer)
	return signed.Bytes(), err
}

// takeCheckpoint keeps the other side's checkpoint, and returns its seq. One that is not of this
// log breaks the session.
func (e *edit) takeCheckpoint(raw jsontext.Value) (int, error) {
	theirs, err := anp.OpenCheckpoint(raw)
	if err != nil {
		return 0, err
	} else if theirs.By != e.With || theirs.Session != e.ID {
		return 0, protocol.Mismatch.Errorf("the checkpoint is not the other side's in this negotiation")
	}
	ours, err := chainAt(e.tx, e.session, min(theirs.Seq, e.Seq))
	switch {
	case err != nil:
		return 0, err
	case e.Broken:
	case !theirs.Matches(ours):
		e.Contrary = raw
		e.breakOff("up to event %d, the other side has signed another log than this node has", theirs.Seq)
	case theirs.Seq > e.TheirSeq:
		e.Theirs, e.TheirSeq = raw, theirs.Seq
	}
	return theirs.Seq, nil
}

func (e *edit) breakOff(format string, args ...any) {
	e.Broken, e.Trouble = true, protocol.Printable(fmt.Sprintf(format, args...), maxTrouble)
	e.dropAcceptance()
	e.withdraw(ApproveOffer)
}
