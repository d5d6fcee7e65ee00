package anp

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// A reader holds JSON to ANP's schemas as it reads. Decoding into structs would
// not tell a missing member from null or zero. After the first fault, which it
// words with its path, every method does nothing.
type reader struct {
	input bytes.Buffer
	dec   jsontext.Decoder
	err   error
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// parse reads the whole of raw, which its errors call what.
func parse[T any](what string, raw []byte, limit int, read func(*T, *reader)) (*T, error) {
	if len(raw) > limit {
		return nil, protocol.TooLarge.Errorf("%s: %d bytes is over the limit of %d", what, len(raw), limit)
	}
	r := readers.Get().(*reader)
	r.input, r.err = *bytes.NewBuffer(bytes.TrimPrefix(raw, []byte("\uFEFF"))), nil
	r.dec.Reset(&r.input)
	value := new(T)
	if read(value, r); r.err == nil {
		if _, err := r.dec.ReadToken(); err != io.EOF {
			r.err = fmt.Errorf("invalid JSON: text follows the object")
		}
	}
	err := r.err
	r.input = bytes.Buffer{}
	r.dec.Reset(&r.input) // so that the pool does not keep raw
	readers.Put(r)
	if err != nil {
		return nil, protocol.Malformed.Errorf("%s: %v", what, err)
	}
	return value, nil
}

// fail blames the value or name that was read last.
func (r *reader) fail(format string, args ...any) {
	if r.err != nil {
		return
	}
	place := "it"
	if path := r.dec.StackPointer(); path != "" {
		place = fmt.Sprintf("%.120q", path)
	}
	r.err = fmt.Errorf("%s %s", place, fmt.Sprintf(format, args...))
}

func (r *reader) syntax(err error) {
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("invalid JSON: %.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
}

// raw returns the next value, which is good until the next read.
func (r *reader) raw() jsontext.Value {
	if r.err != nil {
		return nil
	}
	value, err := r.dec.ReadValue()
	r.syntax(err)
	return value
}

// expect reports whether a value of this kind comes next.
func (r *reader) expect(kind jsontext.Kind, words string) bool {
	if r.err == nil && r.dec.PeekKind() != kind {
		r.raw()
		r.fail("must be %s", words)
	}
	return r.err == nil
}

// bracket reads the start or end of an object or array.
func (r *reader) bracket() {
	if r.err == nil {
		_, err := r.dec.ReadToken()
		r.syntax(err)
	}
}

// null reads a null, if one comes next.
func (r *reader) null() bool { return r.err == nil && r.dec.PeekKind() == 'n' && r.raw() != nil }

// A shape is the members that an object may have, the required ones first.
type shape struct {
	names    []string
	required int
	open     bool // others are passed over
}

func shapeOf(required, optional string) shape {
	return shape{names: strings.Fields(required + " " + optional), required: len(strings.Fields(required))}
}

// object calls member to read the value of each name.
func (r *reader) object(s shape, member func(name string)) {
	if !r.expect('{', "an object") {
		return
	}
	var seen uint
	for r.bracket(); r.err == nil && r.dec.PeekKind() != '}'; {
		name := r.unquoted()
		if i := slices.IndexFunc(s.names, func(known string) bool { return known == string(name) }); i >= 0 {
			seen |= 1 << i
			member(s.names[i])
		} else if s.open {
			r.raw()
		} else {
			r.fail("is an unknown key: the keys here are %s", strings.Join(s.names, ", "))
		}
	}
	r.bracket()
	for i, name := range s.names[:s.required] {
		if seen&(1<<i) == 0 && r.err == nil {
			r.err = fmt.Errorf("%q is missing", r.dec.StackPointer().AppendToken(name))
		}
	}
}

// list calls item to read each of least to most items.
func (r *reader) list(least, most int, item func()) {
	if !r.expect('[', "a list") {
		return
	}
	n := 0
	for r.bracket(); r.err == nil && r.dec.PeekKind() != ']'; n++ {
		if item(); n == most {
			r.fail("is over the limit of %d items", most)
		}
	}
	if r.bracket(); n < least {
		r.fail("must not be empty")
	}
}

// unquoted returns the next string, which is good until the next read.
func (r *reader) unquoted() []byte {
	if !r.expect('"', "a string") {
		return nil
	}
	quoted := r.raw()
	if r.err != nil {
		return nil
	} else if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, err := jsontext.AppendUnquote(nil, quoted)
	r.syntax(err)
	return text
}

// text reads a string of up to most code points, which is not empty if least is 1.
func (r *reader) text(least, most int) string {
	text := r.unquoted()
	if len(text) < least {
		r.fail("must not be empty")
	} else if len(text) > most && utf8.RuneCount(text) > most {
		r.fail("has %d characters, over the limit of %d", utf8.RuneCount(text), most)
	}
	return string(text)
}

// texts reads a list of strings, each of 1 to length code points.
func (r *reader) texts(least, most, length int) []string {
	texts := []string{}
	r.list(least, most, func() { texts = append(texts, r.text(1, length)) })
	return texts
}

func oneOf[T ~string](r *reader, choices ...T) T {
	text := r.unquoted()
	for _, choice := range choices {
		if string(choice) == string(text) {
			return choice
		}
	}
	r.fail("is %.40q, and must be one of %q", text, slices.Clone(choices))
	return ""
}

func (r *reader) number(least, most float64) Decimal {
	if !r.expect('0', "a number") {
		return Decimal{}
	}
	n, err := strconv.ParseFloat(string(r.raw()), 64)
	if n < least {
		r.fail("must be at least %v", Decimal{least})
	} else if err != nil || n > most {
		r.fail("must be at most %.15g", most)
	}
	return decimalOf(n)
}

func (r *reader) whole(least, most float64) int {
	n := r.number(least, most).nearest
	if n != math.Trunc(n) {
		r.fail("must be a whole number")
	}
	return int(n)
}

func (r *reader) boolean() bool {
	kind := r.raw().Kind()
	if kind != 't' && kind != 'f' {
		r.fail("must be true or false")
	}
	return kind == 't'
}

func (r *reader) hash() (h Hash) {
	if h.UnmarshalText(r.unquoted()) != nil {
		r.fail("must be 64 lower-case hex digits")
	}
	return h
}

// time returns the text as it stands, since that is what is hashed.
func (r *reader) time() string {
	text := string(r.unquoted())
	if _, err := ParseTime(text); err != nil {
		r.fail("is invalid: %v", err)
	}
	return text
}
