package store

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"github.com/go-json-experiment/json"
)

// A Reader is a Store or a Tx.
type Reader interface {
	// Get returns the value at key, and whether there is one.
	Get(key string) (value []byte, found bool, err error)
	// Scan yields a range's items in order of key. An error is the last thing yielded.
	Scan(Range) iter.Seq2[Item, error]
}

// A Range is the keys that start with Prefix.
type Range struct {
	Prefix  string
	From    string // if set, only keys whose Name is this or later
	Before  string // if set, only keys whose Name is earlier than this
	Reverse bool
}

// An Item is a key and its value.
type Item struct {
	Name  string // the key, less the range's prefix
	Value []byte
}

// Decode reads the value as JSON.
func (i Item) Decode(v any) error {
	if err := json.Unmarshal(i.Value, v); err != nil {
		return fmt.Errorf("the stored record %q is damaged: %w", i.Name, err)
	}
	return nil
}

// Load returns the JSON value at key, and whether there is one.
func Load[T any](r Reader, key string) (value T, found bool, err error) {
	raw, found, err := r.Get(key)
	if found {
		err = Item{Name: key, Value: raw}.Decode(&value)
	}
	return value, found && err == nil, err
}

// All yields the JSON values under a prefix, in order of key. An error is the last thing yielded.
func All[T any](r Reader, prefix string) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for item, err := range r.Scan(Range{Prefix: prefix}) {
			value := new(T)
			if err == nil {
				err = item.Decode(value)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// Number spells n, which must not be negative, so that keys sort as numbers do.
func Number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	return "0000000000000000000"[min(len(digits), 19):] + digits
}

// Get implements Reader.
func (s *Store) Get(key string) ([]byte, bool, error) {
	if !s.users.Enter() {
		return nil, false, ErrClosed
	}
	defer s.users.Done()
	return get(s.data.DB, key)
}

// Scan implements Reader. It sees the store as it was when the loop began.
func (s *Store) Scan(r Range) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		if !s.users.Enter() {
			yield(Item{}, ErrClosed)
			return
		}
		defer s.users.Done()
		scan(s.data.DB, r, yield)
	}
}

func get(from pebble.Reader, key string) ([]byte, bool, error) {
	value, closer, err := from.Get([]byte(key))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, readFailure(key, err)
	}
	defer closer.Close()
	return bytes.Clone(value), true, nil
}

func scan(from pebble.Reader, r Range, yield func(Item, error) bool) {
	start := append([]byte(nil), r.Prefix+r.From...) // nil if empty, which is how Pebble takes "no bound"
	end := prefixEnd(r.Prefix)
	if r.Before != "" {
		end = []byte(r.Prefix + max(r.From, r.Before))
	}
	it, err := from.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
	if err == nil {
		defer it.Close()
		first, next := it.First, it.Next
		if r.Reverse {
			first, next = it.Last, it.Prev
		}
		for ok := first(); ok; ok = next() {
			var value []byte
			if value, err = it.ValueAndErr(); err != nil {
				break
			}
			if !yield(Item{Name: string(it.Key()[len(r.Prefix):]), Value: bytes.Clone(value)}, nil) {
				return
			}
		}
		err = errors.Join(err, it.Error())
	}
	if err != nil {
		yield(Item{}, readFailure(r.Prefix, err))
	}
}

func readFailure(key string, err error) error {
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		err = damagedTable(*info)
	}
	return fmt.Errorf("read %q: %w", key, err)
}

func damagedTable(info pebble.DataCorruptionInfo) error {
	return damaged(fmt.Errorf("%s is not as it was written", info.Path))
}

// prefixEnd returns the first key after all those that start with prefix.
func prefixEnd(prefix string) []byte {
	end := []byte(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return nil
	}
	end[len(end)-1]++
	return end
}
