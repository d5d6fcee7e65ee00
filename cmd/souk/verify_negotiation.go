package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// A negotiationVerdict is what verify adds for a log, checkpoints or a deal.
type negotiationVerdict struct {
	// Of one that passed.
	Session   string       `json:"session,omitempty"`
	Vendor    protocol.Key `json:"vendor,omitzero"`
	Buyer     protocol.Key `json:"buyer,omitzero"`
	Events    int          `json:"events,omitzero"`
	Overreach []anp.Flag   `json:"overreach,omitzero"`
	Unproved  []string     `json:"unproved,omitzero"`

	// Of one that failed.
	Event   int          `json:"event,omitzero"`
	Check   string       `json:"check,omitempty"`
	Cheater protocol.Key `json:"cheater,omitzero"`
}

// negotiationPapers are what one file holds of a negotiation, as yet unchecked.
type negotiationPapers struct {
	log      jsontext.Value
	evidence anp.Evidence
}

// negotiationPapersOf knows a log, a checkpoint, a deal, a list of checkpoints, and
// an object with the members "log", "checkpoints" or "deal".
func negotiationPapersOf(text jsontext.Value) (p negotiationPapers, ok bool) {
	if text.Kind() == '[' {
		var list []struct {
			Type string `json:"type"`
		}
		ok = protocol.Decode(text, &list) == nil && len(list) > 0 && list[0].Type == anp.CheckpointType
		return p, ok && protocol.Decode(text, &p.evidence.Checkpoints) == nil
	}
	var shape struct {
		Type     string         `json:"type"`
		Protocol string         `json:"protocol"`
		Log      jsontext.Value `json:"log"`
		anp.Evidence
	}
	switch {
	case protocol.Decode(text, &shape) != nil:
		return p, false
	case shape.Type == anp.CheckpointType:
		p.evidence.Checkpoints = []jsontext.Value{text}
	case shape.Type == anp.DealType:
		p.evidence.Deal = text
	case shape.Type != "":
		return p, false
	case shape.Log.Kind() == '{':
		p = negotiationPapers{shape.Log, shape.Evidence}
	case strings.HasPrefix(shape.Protocol, "ANP/"):
		p = negotiationPapers{text, shape.Evidence}
	default:
		p.evidence = shape.Evidence
	}
	return p, p.log != nil || p.hasEvidence()
}

func (p negotiationPapers) hasEvidence() bool {
	return len(p.evidence.Checkpoints) > 0 || p.evidence.Deal.Kind() == '{'
}

// readEvidence refuses a file that has none, with which any log would pass.
func readEvidence(path string) (anp.Evidence, error) {
	name, text, err := readToVerify(path)
	if err == nil {
		err = textfile.CheckJSON(name, text)
	}
	papers, _ := negotiationPapersOf(text)
	if err == nil && !papers.hasEvidence() {
		err = protocol.WrongType.Errorf("%s holds no checkpoint and no deal", name)
	}
	return papers.evidence, err
}

// checkNegotiation verifies papers together with the evidence in other files.
func (v *verdict) checkNegotiation(papers negotiationPapers) (err error) {
	evidence := []anp.Evidence{papers.evidence}
	for _, path := range v.beside {
		more, err := readEvidence(path)
		if err != nil {
			return err
		}
		evidence = append(evidence, more)
	}
	switch {
	case papers.log != nil:
		v.Type, err = "anp-log", v.checkLog(papers.log, evidence)
	case papers.evidence.Deal.Kind() == '{':
		v.Type, err = anp.DealType, v.checkEvidence(evidence)
	default:
		v.Type, err = anp.CheckpointType, v.checkEvidence(evidence)
	}
	if fault, ok := errors.AsType[*anp.Fault](err); ok {
		v.Event, v.Check = fault.Seq, fault.Check
	} else if conflict, ok := errors.AsType[*anp.Conflict](err); ok {
		v.Event, v.Check, v.Cheater = conflict.Seq, "checkpoint", conflict.By
	} else if err == nil {
		for _, e := range evidence {
			v.count(kind{noun: "checkpoint"}, len(e.Checkpoints))
			if e.Deal.Kind() == '{' {
				v.count(kind{noun: "deal"}, 1)
			}
		}
	}
	return err
}

func (v *verdict) count(k kind, n int) {
	if n > 0 {
		v.kinds[k] += n
		v.Count += n
	}
}

func (v *verdict) checkLog(text jsontext.Value, evidence []anp.Evidence) error {
	log, err := anp.ParseLog(text)
	if err != nil {
		return err
	}
	report, err := log.Verify(evidence...)
	if err != nil {
		return err
	}
	c := report.Chain
	v.negotiationVerdict = negotiationVerdict{Session: c.Session, Vendor: c.Vendor, Buyer: c.Buyer, Events: c.Seq,
		Overreach: anp.Overreach(log), Unproved: report.Unproved}
	v.count(kind{"log", " of " + plural(c.Seq, "event")}, 1)
	return nil
}

// checkEvidence is for checkpoints and deals with no log. They must agree with each other.
func (v *verdict) checkEvidence(evidence []anp.Evidence) error {
	pins, _, err := anp.OpenEvidence(evidence...)
	if err != nil {
		return err
	}
	first, heads := pins[0], map[int]anp.Hash{}
	for _, pin := range pins {
		if pin.Session != first.Session || pin.Vendor != first.Vendor || pin.Buyer != first.Buyer {
			return protocol.Mismatch.Errorf("the checkpoints are not all of one session between the same two keys")
		} else if head, ok := heads[pin.Seq]; ok && head != pin.Head {
			return &anp.Fault{Seq: pin.Seq, Check: "checkpoint", Err: protocol.Mismatch.Errorf("the two sides signed different histories, and neither contradicts itself")}
		}
		heads[pin.Seq] = pin.Head
	}
	v.Session, v.Vendor, v.Buyer = first.Session, first.Vendor, first.Buyer
	v.Unproved = []string{"with no log, the events that led here are unchecked"}
	return nil
}

func (n *negotiationVerdict) printFindings() {
	if n.Session == "" {
		return
	}
	fmt.Printf("session: %s\nvendor: %s\nbuyer: %s\n", n.Session, n.Vendor, n.Buyer)
	for _, flag := range n.Overreach {
		fmt.Printf("overreach: %s\n", flag)
	}
	for _, doubt := range n.Unproved {
		fmt.Printf("not proved: %s\n", doubt)
	}
}
