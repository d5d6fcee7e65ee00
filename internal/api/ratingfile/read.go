// Package ratingfile is the file in which ratings are carried from node to node.
//
// It is written as JSON Lines, one signed record a line. It is read as people save
// it: with a byte order mark, indented, or as one JSON list. Nothing here verifies
// a signature.
package ratingfile

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/souk/souk/protocol"
)

// Limits, in bytes. A node's 200,000 ratings take about a fifth of maxSize.
const (
	maxSize   = 1 << 30
	maxRecord = 1 << 20 // as it is saved, with any indenting
)

// Open opens a file for Read, and refuses at once one that is too large.
func Open(path string) (*os.File, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, protocol.NotFound.Errorf("there is no file %s", path)
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, protocol.Malformed.Errorf("%s is a folder, not a file of ratings", path)
	case info.Size() > maxSize:
		return nil, checkSize(info.Size())
	}
	return os.Open(path)
}

func checkSize(size int64) error {
	if size > maxSize {
		return protocol.TooLarge.Errorf("a file of ratings may be up to 1 GiB").WithHint("split it, and import each part")
	}
	return nil
}

// A Record is one JSON object of a file, or a Fault in its place.
type Record struct {
	Line  int            // where it starts
	Text  jsontext.Value // with no spaces
	Fault error
}

// Read yields the records of a file in order. One that is damaged does not take the
// next with it, unless they share a line. An error ends the file.
func Read(r io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		limited := &io.LimitedReader{R: r, N: maxSize + 1}
		s := scanner{in: bufio.NewReaderSize(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)), 64<<10), line: 1}
		for {
			record, found := s.record()
			err := checkSize(maxSize + 1 - limited.N)
			if s.err != nil && s.err != io.EOF {
				err = s.err
			}
			if err != nil {
				yield(Record{Line: s.line}, err)
				return
			}
			if !found || !yield(record, nil) {
				return
			}
		}
	}
}

// A scanner finds where records start and end. A JSON decoder could not go on after
// a fault, nor bound the size of a value.
type scanner struct {
	in  *bufio.Reader
	err error // that ended the input

	line    int
	indent  int  // of that line
	midLine bool // past its indent
	list    int  // the line of a "[" that is still open
}

// peek returns the next byte, which take then passes.
func (s *scanner) peek() (byte, bool) {
	if s.err != nil {
		return 0, false
	}
	next, err := s.in.Peek(1)
	if s.err = err; err != nil {
		return 0, false
	}
	return next[0], true
}

func (s *scanner) take() {
	switch c, _ := s.in.ReadByte(); {
	case c == '\n':
		s.line, s.indent, s.midLine = s.line+1, 0, false
	case !s.midLine && (c == ' ' || c == '\t'):
		s.indent++
	default:
		s.midLine = true
	}
}

func (s *scanner) record() (_ Record, found bool) {
	for c, ok := s.peek(); ok; c, ok = s.peek() {
		switch c {
		case ' ', '\t', '\r', '\n', ',':
		case '[':
			s.list = s.line
		case ']':
			s.list = 0
		case '{':
			return s.object(), true
		default:
			return s.stray(), true
		}
		s.take()
	}
	if line := s.list; line != 0 {
		s.list = 0
		return Record{Line: line, Fault: protocol.Malformed.Errorf("the list that starts here never ends, so the file was cut short")}, true
	}
	return Record{}, false
}

// stray passes text that is no object, up to the next line or object.
func (s *scanner) stray() Record {
	var start []byte
	line := s.line
	for c, ok := s.peek(); ok && c != '\n' && c != '{'; c, ok = s.peek() {
		if s.take(); len(start) < 160 && c != '\r' {
			start = append(start, c)
		}
	}
	return Record{Line: line, Fault: protocol.Malformed.Errorf("this is not a JSON object: %.40q", start)}
}

// object reads up to the matching brace. If a line first opens another object, and is
// indented no further than this one's first, this one was cut short.
func (s *scanner) object() Record {
	record, indent := Record{Line: s.line}, s.indent
	text := make(jsontext.Value, 0, 1024)
	var depth int
	var quoted, escaped bool
	for c, ok := s.peek(); ok && !(c == '{' && depth > 0 && !s.midLine && s.indent <= indent); c, ok = s.peek() {
		if s.take(); len(text) <= maxRecord {
			text = append(text, c)
		}
		switch {
		case c == '\n':
			quoted, escaped = false, false
		case escaped:
			escaped = false
		case c == '"':
			quoted = !quoted
		case quoted:
			escaped = c == '\\'
		case c == '{':
			depth++
		case c == '}':
			if depth--; depth == 0 {
				record.Text, record.Fault = compact(text)
				return record
			}
		}
	}
	record.Fault = protocol.Malformed.Errorf("the record is cut short, or lacks a quote or a brace")
	return record
}

func compact(text jsontext.Value) (jsontext.Value, error) {
	if len(text) > maxRecord {
		return nil, protocol.TooLarge.Errorf("a record of over 1 MiB is no rating")
	}
	if err := text.Compact(jsontext.AllowInvalidUTF8(false), jsontext.AllowDuplicateNames(false)); err != nil {
		return nil, protocol.Decode(text, new(jsontext.Value)) // which words the fault
	}
	return text, nil
}
