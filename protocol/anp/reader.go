package anp

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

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

	// A payload that is already canonical need not be read again to be hashed.
	unread []byte
	offset int64
	loose  bool // what was read may differ from its canonical form
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// parse reads the whole of raw, which its errors call what.
func parse[T any](what string, raw []byte, limit int, read func(*T, *reader)) (*T, error) {
	if len(raw) > limit {
		return nil, protocol.TooLarge.Errorf("%s: %d bytes is over the limit of %d", what, len(raw), limit)
	}
	r := readers.Get().(*reader)
	r.input, r.err = *bytes.NewBuffer(bytes.TrimPrefix(raw, []byte("\uFEFF"))), nil
	r.unread, r.offset, r.loose = r.input.Bytes(), 0, r.input.Len() != len(raw)
	r.dec.Reset(&r.input, jsontext.AllowDuplicateNames(true)) // object refuses them at less cost
	value := new(T)
	if read(value, r); r.err == nil {
		if _, err := r.dec.ReadToken(); err != io.EOF {
			r.err = fmt.Errorf("invalid JSON: text follows the object")
		}
	}
	err := r.err
	r.input, r.unread = bytes.Buffer{}, nil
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
	r.passed(len(value))
	return value
}

// passed notes any white space before the token of this size that was just read.
func (r *reader) passed(size int) {
	step := int(r.dec.InputOffset() - r.offset)
	r.loose = r.loose || step > size+1 || step > size && r.unread[0] <= ' '
	r.unread, r.offset = r.unread[step:], r.dec.InputOffset()
}

// canonical reports whether the whole input has been read, and is surely in canonical form.
func (r *reader) canonical() bool { return r.err == nil && !r.loose && len(r.unread) == 0 }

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
		r.passed(1)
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
	var last string
	for r.bracket(); r.err == nil && r.dec.PeekKind() != '}'; {
		name := r.unquoted()
		if i := slices.IndexFunc(s.names, func(known string) bool { return known == string(name) }); i >= 0 {
			if seen&(1<<i) != 0 {
				r.fail("is a duplicate key")
			}
			seen |= 1 << i
			r.loose, last = r.loose || s.names[i] < last, s.names[i]
			member(s.names[i])
		} else if s.open {
			r.raw()
			r.loose = true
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
	r.loose = r.loose || bytes.Contains(quoted, []byte(`\u`)) || bytes.Contains(quoted, []byte(`\/`))
	text, err := jsontext.AppendUnquote(nil, quoted)
	r.syntax(err)
	return text
}
