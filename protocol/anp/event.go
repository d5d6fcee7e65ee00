package anp

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// An Event is one entry of a log.
type Event struct {
	Seq         int            `json:"seq"`
	Actor       Actor          `json:"actor"`
	Kind        Kind           `json:"kind"`
	Payload     jsontext.Value `json:"payload"`
	PayloadHash Hash           `json:"payload_hash"`
	PrevHash    Hash           `json:"prev_hash"`
	EventHash   Hash           `json:"event_hash"`
	Signature   string         `json:"signature,omitempty"` // only the first event may lack one
	Signer      Hash           `json:"signer,omitzero"`     // a fingerprint
	At          string         `json:"at"`                  // hashed as text, so kept as it came
}

// Content reads the payload.
func (e *Event) Content() (Content, error) { return ParsePayload(e.Kind, e.Payload) }

// Hash returns what EventHash must be in a session.
func (e *Event) Hash(session string) Hash {
	text := append(append(make([]byte, 0, 320), Protocol+"\n"...), session...)
	text = strconv.AppendInt(append(text, '\n'), int64(e.Seq), 10)
	text = append(append(text, '\n'), e.Actor...)
	text = append(append(text, '\n'), e.Kind...)
	text = hex.AppendEncode(append(text, '\n'), e.PayloadHash[:])
	text = hex.AppendEncode(append(text, '\n'), e.PrevHash[:])
	return sha256.Sum256(append(append(text, '\n'), e.At...))
}

// UnmarshalJSON holds an event to its schema. Chain.Follow checks what it says.
func (e *Event) UnmarshalJSON(raw []byte) error {
	read, err := parse("event", raw, MaxPayload+4096, (*Event).read)
	if err == nil {
		*e = *read
	}
	return err
}

var eventShape = shapeOf("seq actor kind payload payload_hash prev_hash event_hash at", "signature signer")

func (e *Event) read(r *reader) {
	r.object(eventShape, func(name string) {
		switch name {
		case "seq":
			e.Seq = r.whole(1, protocol.MaxInteger)
		case "actor":
			e.Actor = oneOf(r, Vendor, Buyer)
		case "kind":
			e.Kind = oneOf(r, kinds...)
		case "payload":
			e.Payload = bytes.Clone(r.raw())
		case "payload_hash":
			e.PayloadHash = r.hash()
		case "prev_hash":
			e.PrevHash = r.hash()
		case "event_hash":
			e.EventHash = r.hash()
		case "signature":
			if !r.null() {
				e.Signature = r.text(0, 120)
			}
		case "signer":
			if !r.null() {
				e.Signer = r.hash()
			}
		case "at":
			e.At = r.time()
		}
	})
}
