package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Format names one type of signed object and bounds its size.
type Format struct {
	Type    string // the "type" member
	MaxSize int    // in bytes, as sent
}

// A Statement is the content of a signed object: all its members but "v",
// "type" and "sig". It must encode as a JSON object.
type Statement interface {
	Format() Format
	// Author returns the key that must have signed.
	Author() Key
	// Check reports what is wrong with the members, signature aside.
	Check() error
}

// Signed holds the bytes of a signed object exactly as they were made or
// received, members unknown to us included. Only Sign and Open fill one.
type Signed struct{ raw []byte }

// Bytes returns the object as JSON. The caller must not change it.
func (s Signed) Bytes() []byte { return s.raw }

// MarshalJSON returns Bytes.
func (s Signed) MarshalJSON() ([]byte, error) { return s.raw, nil }

// Sign makes the signed object of a statement: its members, "v" and "type" in
// canonical form, then "sig" over all of those.
func Sign(signer *Signer, statement Statement) (Signed, error) {
	format := statement.Format()
	if statement.Author() != signer.key {
		return Signed{}, fmt.Errorf("sign %s: its author %s is not the signer", format.Type, statement.Author())
	}
	if err := statement.Check(); err != nil {
		return Signed{}, Malformed.Errorf("%s: %v", format.Type, err)
	}
	object, err := spell(statement)
	if err != nil {
		return Signed{}, Malformed.Errorf("%s: %v", format.Type, err)
	}
	sig := signer.SignBytes(object)
	object = append(object[:len(object)-1], sigMember...)
	object = append(Base64.AppendEncode(object, sig), `"}`...)
	if err := format.checkSize(object); err != nil {
		return Signed{}, err
	}
	return Signed{raw: object}, nil
}

// sigMember starts the member that Sign adds at the end of the canonical form.
const sigMember = `,"sig":"`

// spell returns the canonical form of a statement with its "v" and "type".
func spell(statement Statement) (jsontext.Value, error) {
	if speller, ok := statement.(Speller); ok {
		s := Spelling{text: append(make([]byte, 0, 768), '{')}
		speller.Spell(&s)
		return append(s.text, '}'), s.err
	}
	members, err := json.Marshal(statement)
	if err != nil {
		return nil, err
	}
	object := jsontext.Value(fmt.Appendf(members[:len(members)-1], `,"type":"%s","v":1}`, statement.Format().Type))
	return object, canonicalize(&object)
}

// Open checks a signed object's size, version, type, members and signature,
// and fills statement, which must be a pointer. The result keeps raw, so the
// caller must not change it afterwards.
func Open(raw []byte, statement Statement) (Signed, error) {
	format := statement.Format()
	if err := format.checkSize(raw); err != nil {
		return Signed{}, err
	}
	if speller, ok := statement.(Speller); ok && Decode(raw, statement) == nil {
		if signed, ok := Confirm(raw, speller); ok {
			return signed, nil
		}
	}
	head, signed, err := split(raw)
	if err != nil {
		return Signed{}, fmt.Errorf("%s: %w", format.Type, invalidJSON(err))
	}
	if err := canonicalize(&signed); err != nil {
		return Signed{}, fmt.Errorf("%s: %w", format.Type, err)
	}
	if head.typ != format.Type {
		return Signed{}, WrongType.Errorf("expected an object of type %q, got %.60q", format.Type, head.typ)
	}
	if head.version != 1 {
		return Signed{}, WrongType.Errorf("%s: this node reads only objects whose \"v\" is 1", format.Type)
	}
	// Read the canonical form, so that what we believe is exactly what was signed.
	if err := Decode(signed, statement); err != nil {
		return Signed{}, Malformed.Errorf("%s: %v", format.Type, err)
	}
	if err := statement.Check(); err != nil {
		return Signed{}, Malformed.Errorf("%s: %v", format.Type, err)
	}
	if err := statement.Author().CheckSignature(format.Type, signed, head.sig); err != nil {
		return Signed{}, err
	}
	return Signed{raw: raw}, nil
}

// CheckSignature is Verify for a signature as the wire spells it. Its error
// calls the signed thing what.
func (k Key) CheckSignature(what string, message []byte, sig string) error {
	if sig == "" {
		return BadSignature.Errorf("%s: it is not signed", what)
	}
	raw, err := Base64.DecodeString(sig)
	// The decoder skips line breaks, which would give one signature many spellings.
	if err != nil || len(sig) != Base64.EncodedLen(len(raw)) || !k.Verify(message, raw) {
		return BadSignature.Errorf("%s: it was altered, or not signed by %s", what, k)
	}
	return nil
}

func (f Format) checkSize(raw []byte) error {
	if len(raw) > f.MaxSize {
		return TooLarge.Errorf("%s: %d bytes is over the limit of %d", f.Type, len(raw), f.MaxSize)
	}
	return nil
}

// head is the members that every signed object has.
type head struct {
	version  float64
	typ, sig string
}

// A scanner is a decoder kept for reuse: a call opens two objects, and a fresh
// decoder for each is a measurable share of its cost.
type scanner struct {
	input   bytes.Buffer
	decoder jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// split returns an object's head, and the object without "sig".
func split(raw []byte) (h head, rest jsontext.Value, err error) {
	s := scanners.Get().(*scanner)
	defer scanners.Put(s)
	s.input.Reset()
	s.input.Write(raw)
	dec := &s.decoder
	dec.Reset(&s.input)

	if open, err := dec.ReadToken(); err != nil {
		return h, nil, err
	} else if open.Kind() != '{' {
		return h, nil, errors.New("not an object")
	}
	rest = append(make([]byte, 0, len(raw)), '{')
	for dec.PeekKind() == '"' {
		start := dec.InputOffset()
		token, err := dec.ReadToken()
		if err != nil {
			return h, nil, err
		}
		name := token.String()
		switch name {
		case "v":
			err = json.UnmarshalDecode(dec, &h.version)
		case "type":
			err = json.UnmarshalDecode(dec, &h.typ)
		case "sig":
			err = json.UnmarshalDecode(dec, &h.sig)
		default:
			_, err = dec.ReadValue()
		}
		if _, wrongType := errors.AsType[*json.SemanticError](err); wrongType {
			return h, nil, fmt.Errorf("member %q has the wrong JSON type", name)
		} else if err != nil {
			return h, nil, err
		}
		if name != "sig" {
			if len(rest) > 1 {
				rest = append(rest, ',')
			}
			rest = append(rest, bytes.TrimLeft(raw[start:dec.InputOffset()], ", \t\r\n")...)
		}
	}
	if _, err := dec.ReadToken(); err != nil {
		return h, nil, err
	}
	if len(bytes.Trim(raw[dec.InputOffset():], " \t\r\n")) > 0 {
		return h, nil, errors.New("text follows the object")
	}
	return h, append(rest, '}'), nil
}
