package protocol

import (
	"bytes"
	"cmp"
	"encoding"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// A Speller is a Statement that writes its own canonical form. The objects of
// every call do: the general way takes longer than their signatures.
type Speller interface {
	Statement
	// Spell writes every member, "type" and "v" too, in order of name. It must give
	// the same members as encoding the statement as JSON does.
	Spell(*Spelling)
}

// A Spelling is a canonical object in the making.
type Spelling struct {
	text []byte
	err  error
}

// member starts a member, or with no name an item of an array.
func (s *Spelling) member(name string) {
	if last := s.text[len(s.text)-1]; last != '{' && last != '[' {
		s.text = append(s.text, ',')
	}
	if name != "" {
		s.text = append(append(append(s.text, '"'), name...), `":`...)
	}
}

// String writes a string, unless it is empty.
func (s *Spelling) String(name, value string) {
	if value != "" {
		s.member(name)
		text, err := jsontext.AppendQuote(s.text, value)
		s.text, s.err = text, cmp.Or(s.err, err)
	}
}

// Text writes a key or a hash, unless it is zero.
func (s *Spelling) Text(name string, value interface {
	encoding.TextAppender
	IsZero() bool
}) {
	if !value.IsZero() {
		s.member(name)
		text, err := value.AppendText(append(s.text, '"'))
		s.text, s.err = append(text, '"'), cmp.Or(s.err, err)
	}
}

// Int writes a number, which must be within MaxInteger.
func (s *Spelling) Int(name string, value int64) {
	s.member(name)
	s.text = strconv.AppendInt(s.text, value, 10)
}

// Flag writes true, and nothing for false.
func (s *Spelling) Flag(name string, value bool) {
	if value {
		s.member(name)
		s.text = append(s.text, "true"...)
	}
}

// Nest writes an object or an array, between brackets such as "{}".
func (s *Spelling) Nest(name, brackets string, inside func()) {
	s.member(name)
	s.text = append(s.text, brackets[0])
	inside()
	s.text = append(s.text, brackets[1])
}

// Confirm reports whether raw is valid, and byte for byte what Sign would make of
// the statement. It is a quick way to a yes; after a no, only Open can tell.
func Confirm(raw []byte, statement Speller) (_ Signed, ok bool) {
	end := bytes.LastIndex(raw, []byte(sigMember))
	if end < 0 || statement.Format().checkSize(raw) != nil || statement.Check() != nil {
		return Signed{}, false
	}
	canonical, err := spell(statement)
	sig, closed := bytes.CutSuffix(raw[end+len(sigMember):], []byte(`"}`))
	if err != nil || !closed || !bytes.Equal(canonical[:len(canonical)-1], raw[:end]) ||
		statement.Author().CheckSignature("", canonical, string(sig)) != nil {
		return Signed{}, false
	}
	return Signed{raw: raw}, true
}
