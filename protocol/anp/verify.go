package anp

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// Evidence is what is kept beside a log, and the form of its file.
type Evidence struct {
	Checkpoints []jsontext.Value `json:"checkpoints"`
	Deal        jsontext.Value   `json:"deal,omitempty"`
}

// A Report is what a log that passed proves.
type Report struct {
	Chain Chain // after the last event
	// Pinned is up to which event each side has signed the log's order.
	Pinned map[Actor]int
	Deal   *Deal // signed by both sides, or nil
	// Unproved says, in sentences for people, what could still be false.
	Unproved []string
}

// Verify checks every event, and the log against any evidence. An error is a
// *Fault that names the first check that failed, or a *Conflict.
func (l *Log) Verify(evidence ...Evidence) (*Report, error) {
	chain, err := l.Start()
	if err != nil {
		return nil, err
	}
	for i := range l.Events {
		if err := chain.Follow(&l.Events[i]); err != nil {
			return nil, err
		}
	}
	if err := l.checkSummary(&chain); err != nil {
		return nil, &Fault{Check: "session", Err: err}
	}
	report := &Report{Chain: chain, Pinned: map[Actor]int{}}
	pins, deals, err := OpenEvidence(evidence...)
	if err != nil {
		return nil, err
	}
	if err := l.checkPins(report, pins); err != nil {
		return nil, err
	}
	for _, deal := range deals {
		if err := deal.CheckLog(l); err != nil {
			return nil, &Fault{Check: "deal", Err: err}
		}
		report.Deal = deal
	}
	report.Unproved = l.unproved(report)
	return report, nil
}

// checkSummary holds what the document says of itself, where it says it, to its events.
func (l *Log) checkSummary(c *Chain) error {
	s := l.Session
	switch {
	case c.Seq == 0:
		return protocol.Malformed.Errorf("it has no events")
	case s.EventCount != 0 && s.EventCount != c.Seq:
		return protocol.Mismatch.Errorf("it counts %d events and holds %d", s.EventCount, c.Seq)
	case !s.ChainHead.IsZero() && s.ChainHead != c.Head, !l.Chain.Head.IsZero() && l.Chain.Head != c.Head:
		return protocol.Mismatch.Errorf("the head that it states is not its last event")
	case s.Status == "open" && c.Closed, s.Status == "closed" && !c.Closed:
		return protocol.Mismatch.Errorf("its events do not bear out that it is %s", s.Status)
	}
	return nil
}

// OpenEvidence checks evidence by itself. It returns the checkpoints, among them
// each side's word in a deal, and the deals. Checkpoints that contradict each
// other give a *Conflict.
func OpenEvidence(evidence ...Evidence) (pins []*Checkpoint, deals []*Deal, _ error) {
	for _, e := range evidence {
		for _, raw := range e.Checkpoints {
			pin, err := OpenCheckpoint(raw)
			if err != nil {
				return nil, nil, err
			}
			pins = append(pins, pin)
		}
		if len(e.Deal) == 0 || e.Deal.Kind() == 'n' {
			continue
		}
		deal, err := OpenDeal(e.Deal)
		if err != nil {
			return nil, nil, err
		} else if !deal.Complete() {
			return nil, nil, protocol.BadSignature.Errorf("the deal is signed by one side only, so it binds nobody")
		}
		deals = append(deals, deal)
		for _, by := range []protocol.Key{deal.Vendor, deal.Buyer} {
			pins = append(pins, &Checkpoint{Session: deal.Session, Vendor: deal.Vendor, Buyer: deal.Buyer, Seq: deal.Seq, Head: deal.Head, By: by})
		}
	}
	if conflict := FindConflict(pins...); conflict != nil {
		return nil, nil, conflict
	}
	return pins, deals, nil
}

func (l *Log) checkPins(r *Report, pins []*Checkpoint) error {
	var fault error
	var astray []*Checkpoint
	for _, pin := range pins {
		side, seq := pin.Side().Word(), 0
		var err error
		switch {
		case pin.Session != r.Chain.Session:
			err = protocol.Mismatch.Errorf("the %s signed for session %s, and this log is under the id %s", side, pin.Session, r.Chain.Session)
		case pin.Vendor != r.Chain.Vendor || pin.Buyer != r.Chain.Buyer:
			err = protocol.Mismatch.Errorf("the checkpoint is between other keys than the log's")
		case pin.Seq > r.Chain.Seq:
			seq, err = r.Chain.Seq+1, protocol.Mismatch.Errorf("the log was cut short: the %s signed for %d events, and it holds %d", side, pin.Seq, r.Chain.Seq)
		case pin.Head != l.Events[pin.Seq-1].EventHash:
			astray = append(astray, pin)
			seq, err = pin.Seq, protocol.Mismatch.Errorf("the %s signed another history: events up to this one were reordered, dropped or changed", side)
		default:
			r.Pinned[pin.Side()] = max(r.Pinned[pin.Side()], pin.Seq)
		}
		if fault == nil && err != nil {
			fault = &Fault{seq, "checkpoint", err}
		}
	}
	// Whoever signed a later head of this log signed its earlier ones too.
	for _, pin := range astray {
		if r.Pinned[pin.Side()] >= pin.Seq {
			return &Conflict{pin.Session, pin.Seq, pin.Side(), pin.By}
		}
	}
	return fault
}

func (l *Log) unproved(r *Report) (doubts []string) {
	c := &r.Chain
	if len(r.Pinned) == 0 {
		doubts = append(doubts, "with no checkpoint, events may have been cut off, dropped, repeated, reordered, given other times or moved from another session")
	} else {
		for _, side := range []Actor{Vendor, Buyer} {
			if pinned := r.Pinned[side]; pinned < c.Seq {
				doubts = append(doubts, fmt.Sprintf("the %s has not signed the order of events from %d on", side.Word(), pinned+1))
			}
		}
		if !c.Closed {
			doubts = append(doubts, "the session is open, so there may be later events")
		}
	}
	if l.Events[0].Signer != Fingerprint(c.Key(c.Opener)) && r.Pinned[c.Opener] == 0 {
		doubts = append(doubts, fmt.Sprintf("the %s did not sign event 1, so its mandate there is the host's word", c.Opener.Word()))
	}
	return append(doubts, "the keys are the log's own: compare them with those you know")
}
