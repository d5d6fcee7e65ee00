package anp

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// Limits on payloads. MaxPayload holds the largest that the schemas allow, even
// with every character escaped.
const (
	MaxPayload = 2 << 20 // bytes
	MaxBody    = 20_000  // code points of a message
	MaxSubject = MaxBody // ANP sets none for these two
	MaxReason  = MaxBody
)

// An Opening is the payload of the first event.
type Opening struct {
	Protocol string   `json:"protocol"`
	Agent    Identity `json:"agent"`
	Mandate  Mandate  `json:"envelope"`
}

// An Identity is who opened a session.
type Identity struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Fingerprint Hash   `json:"fingerprint"`
}

// A Message is free text.
type Message struct {
	Subject string `json:"subject,omitempty"`
	Body    string `json:"body"`
}

// A Reason is the payload of a decline or a close.
type Reason struct {
	Reason string `json:"reason,omitempty"`
}

var (
	openingShape  = shapeOf("protocol agent envelope", "")
	identityShape = shapeOf("id name fingerprint", "")
	messageShape  = shapeOf("body", "subject")
	reasonShape   = shapeOf("", "reason")
)

func (o *Opening) read(r *reader) {
	r.object(openingShape, func(name string) {
		switch name {
		case "protocol":
			o.Protocol = oneOf(r, Protocol)
		case "agent":
			o.Agent.read(r)
		case "envelope":
			o.Mandate.read(r)
		}
	})
}

func (i *Identity) read(r *reader) {
	r.object(identityShape, func(name string) {
		switch name {
		case "id":
			i.ID = r.text(1, 160)
		case "name":
			i.Name = r.text(1, 160)
		case "fingerprint":
			i.Fingerprint = r.hash()
		}
	})
}

func (m *Message) read(r *reader) {
	r.object(messageShape, func(name string) {
		if name == "subject" {
			m.Subject = r.text(0, MaxSubject)
		} else {
			m.Body = r.text(1, MaxBody)
		}
	})
}

// A Content is a payload that has been read. Only what its kind has is set.
type Content struct {
	Opening *Opening
	Mandate *Mandate // of an envelope or an opening
	Offer   *Offer
	Message *Message
	Reason  string
}

// ParsePayload reads a payload strictly, by its kind.
func ParsePayload(kind Kind, payload []byte) (Content, error) {
	content, _, err := parsePayload(kind, payload)
	return content, err
}

// parsePayload also reports whether the payload is surely in canonical form.
func parsePayload(kind Kind, payload []byte) (_ Content, canonical bool, _ error) {
	if !slices.Contains(kinds, kind) {
		return Content{}, false, protocol.Malformed.Errorf("%.40q is not a kind of event", kind)
	}
	content, err := parse(string(kind), payload, MaxPayload, func(c *Content, r *reader) {
		c.read(kind, r)
		canonical = r.canonical()
	})
	if err != nil {
		return Content{}, false, err
	}
	return *content, canonical, nil
}

func (c *Content) read(kind Kind, r *reader) {
	switch kind {
	case KindOpen:
		c.Opening = new(Opening)
		c.Opening.read(r)
		c.Mandate = &c.Opening.Mandate
	case KindEnvelope:
		c.Mandate = new(Mandate)
		c.Mandate.read(r)
	case KindOffer, KindCounter:
		c.Offer = new(Offer)
		c.Offer.read(r)
	case KindMessage:
		c.Message = new(Message)
		c.Message.read(r)
	case KindDecline, KindClose:
		r.object(reasonShape, func(string) { c.Reason = r.text(0, MaxReason) })
	}
}

// HashPayload returns the hash of a payload's canonical form.
func HashPayload(payload []byte) (Hash, error) {
	canonical, err := protocol.Canonical(payload)
	if err != nil {
		return Hash{}, err
	}
	return sha256.Sum256(canonical), nil
}

// A Draft is an event before the host has numbered it, and the body of an
// append over HTTP.
type Draft struct {
	Kind      Kind           `json:"kind"`
	Payload   jsontext.Value `json:"payload"`
	Signature string         `json:"signature"`
}

// NewDraft checks a payload and signs it as its author. The payload is one of
// this package's types, or a jsontext.Value.
func NewDraft(signer *protocol.Signer, kind Kind, payload any) (Draft, error) {
	raw, err := json.Marshal(payload)
	if err != nil {
		return Draft{}, protocol.Malformed.Errorf("%s: %v", kind, err)
	}
	if _, err := ParsePayload(kind, raw); err != nil {
		return Draft{}, err
	}
	if raw, err = protocol.Canonical(raw); err != nil {
		return Draft{}, err
	}
	return Draft{kind, raw, sign(signer, Authorship(kind, sha256.Sum256(raw)))}, nil
}

// Authorship returns the string that an event's author signs.
func Authorship(kind Kind, payload Hash) []byte {
	text := append(append(make([]byte, 0, 96), Protocol+"\n"...), kind...)
	return hex.AppendEncode(append(text, '\n'), payload[:])
}
