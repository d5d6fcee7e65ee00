// Package msg is the signed envelope in which nodes and small devices send each other
// messages and tasks, and the DIDs that sign it.
//
// A signature covers the RFC 8785 form of the envelope without "signature", so an envelope
// that was reformatted on its way still verifies. docs/hub.md has the format.
package msg

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// The limits of an envelope, in bytes.
const (
	MaxSize = 256 << 10
	MaxID   = 128
	MaxType = 64
)

// A Body is what an envelope says.
type Body struct {
	ID        string         `json:"msg_id"` // the same in every retry
	Type      string         `json:"type"`
	Sender    DID            `json:"sender"`
	Recipient Address        `json:"recipient"`
	CreatedAt int64          `json:"created_at"`          // Unix milliseconds; later in every retry
	Payload   jsontext.Value `json:"payload"`             // an object
	ExpiresIn int64          `json:"expires_in,omitzero"` // seconds for which it is worth delivering
}

// A Message is an envelope whose form and signature have been checked. Only Sign and Open make one.
type Message struct {
	Body
	raw []byte
}

// Bytes returns the envelope as it was made or received. The caller must not change it.
func (m *Message) Bytes() []byte { return m.raw }

// MarshalJSON returns Bytes.
func (m *Message) MarshalJSON() ([]byte, error) { return m.raw, nil }

// UnmarshalJSON is Open.
func (m *Message) UnmarshalJSON(raw []byte) error {
	opened, err := Open([]byte(string(raw)))
	if err == nil {
		*m = *opened
	}
	return err
}

// Decode reads the payload into v.
func (m *Message) Decode(v any) error {
	if err := protocol.Decode(m.Payload, v); err != nil {
		return protocol.Malformed.Errorf("the payload of the %s: %v", m.Type, err)
	}
	return nil
}

// NewID returns a random msg_id.
func NewID() string { return "msg_" + strings.ToLower(rand.Text()) }

// Compose signs a new message, whose payload is any value that encodes as a JSON object.
func (s *Signer) Compose(typ string, to Address, payload any) (*Message, error) {
	encoded, err := json.Marshal(payload)
	if err != nil {
		return nil, protocol.Malformed.Errorf("encode the payload of a %s: %v", typ, err)
	}
	return s.Sign(Body{Type: typ, Recipient: to, Payload: encoded})
}

// Sign makes an envelope from the signer. A body with no ID gets a new one, and with no
// CreatedAt the present time: so a retry is the same body, signed again.
func (s *Signer) Sign(b Body) (*Message, error) {
	if b.Sender = s.did; b.ID == "" {
		b.ID = NewID()
	}
	if b.CreatedAt == 0 {
		b.CreatedAt = s.stamp()
	}
	if err := cmp.Or(checkSize(len(b.Payload)), b.check(), checkNumbers(b.Payload)); err != nil {
		return nil, err
	}
	var err error
	if b.Payload, err = protocol.Canonical(b.Payload); err != nil {
		return nil, err
	}
	text, err := json.Marshal(b)
	if err == nil {
		text, err = protocol.Canonical(text)
	}
	if err != nil {
		return nil, protocol.Malformed.Errorf("encode a %s: %v", b.Type, err)
	}
	sig, err := s.sign(text)
	if err != nil {
		return nil, err
	}
	raw := append(hex.AppendEncode(append(text[:len(text)-1], `,"signature":"`...), sig), `"}`...)
	if err := checkSize(len(raw)); err != nil {
		return nil, err
	}
	return &Message{b, raw}, nil
}

// Open checks an envelope's size, form and signature. It reads no clock, so a stored message
// can be checked later; one that has just arrived must pass Fresh too. The result keeps raw.
func Open(raw []byte) (*Message, error) {
	if err := checkSize(len(raw)); err != nil {
		return nil, err
	}
	var parts struct {
		Signature string         `json:"signature"`
		Signed    jsontext.Value `json:",embed"`
	}
	if err := protocol.Decode(raw, &parts); err != nil {
		return nil, err
	} else if len(parts.Signed) == 0 {
		return nil, protocol.Malformed.Errorf("the envelope is empty")
	}
	text, err := protocol.Canonical(parts.Signed)
	if err != nil {
		return nil, err
	}
	// Read the canonical form, so that what we believe is exactly what was signed.
	m := &Message{raw: raw}
	if err := cmp.Or(checkDigits(raw), protocol.Decode(text, &m.Body), m.check()); err != nil {
		return nil, err
	}
	if sig, err := hex.DecodeString(parts.Signature); err != nil || len(sig) == 0 {
		return nil, protocol.BadSignature.Errorf("the envelope has no signature in hex")
	} else if !m.Sender.verify(text, sig) {
		return nil, protocol.BadSignature.Errorf("the envelope was altered, or not signed by %s: the %d bytes to be signed have the hash %s",
			m.Sender, len(text), protocol.HashOf(text))
	}
	return m, nil
}

// IDOf returns the msg_id that some bytes claim, fit for a log, or "" if they have none. They
// may be cut short after it.
func IDOf(raw []byte) string {
	var claim struct {
		ID string `json:"msg_id"`
	}
	json.Unmarshal(raw, &claim) // what was read before an error is kept
	return protocol.Printable(claim.ID, MaxID)
}

func checkSize(size int) error {
	if size > MaxSize {
		return protocol.TooLarge.Errorf("a message is at most %d bytes, with its payload", MaxSize)
	}
	return nil
}

func (b *Body) check() error {
	switch {
	case !isWord(b.ID, MaxID):
		return protocol.Malformed.Errorf("msg_id must be 1 to %d printable ASCII characters, with no space", MaxID)
	case !isWord(b.Type, MaxType):
		return protocol.Malformed.Errorf("type must be 1 to %d printable ASCII characters, with no space", MaxType)
	case b.Sender == "" || b.Recipient == "":
		return protocol.Malformed.Errorf("an envelope needs a sender and a recipient")
	case b.CreatedAt <= 0 || b.CreatedAt > protocol.MaxInteger:
		return protocol.Malformed.Errorf("created_at must be a Unix time in milliseconds")
	case b.ExpiresIn < 0 || b.ExpiresIn > protocol.MaxInteger:
		return protocol.Malformed.Errorf("expires_in must be a number of seconds")
	case b.Payload.Kind() != '{':
		return protocol.Malformed.Errorf("the payload must be a JSON object")
	}
	return nil
}

func isWord(text string, limit int) bool {
	return text != "" && len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
