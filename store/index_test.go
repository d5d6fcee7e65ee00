package store

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/souk/souk/protocol"
)

// addAmongOthers adds 30 rows, and returns the ids of the three that are with party.
func addAmongOthers(t *testing.T, s *Store, party protocol.Key, series string) (theirs []string) {
	for n := range 30 {
		row := newRow(fmt.Sprint(series, n))
		if n%10 == 5 {
			row.With, theirs = party, append(theirs, string(row.ID))
		} else if n%10 == 6 {
			row.With = protocol.Key{} // a caller with no key
		}
		add(t, s, row)
	}
	return theirs
}

func keysUnder(t *testing.T, s *Store, prefix string) (keys []string) {
	for item, err := range s.Scan(Range{Prefix: prefix}) {
		check(t, err)
		keys = append(keys, prefix+item.Name)
	}
	return keys
}

func TestOnePartysRowsAreFoundWithoutReadingOthers(t *testing.T) {
	s, party := openOn(t, nil), protocol.Key{2}
	want := addAmongOthers(t, s, party, "a")
	check(t, s.Update(func(tx *Tx) error {
		for row, err := range s.Ledger().Rows(Filter{}) {
			if check(t, err); row.With != party {
				tx.Put(rowPrefix+Number(row.Place), []byte("unreadable"))
			}
		}
		return nil
	}))
	if got := ids(t, s, Filter{With: party}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRowsOfAnEarlierVersionAreIndexedAtOpen(t *testing.T) {
	for _, test := range []struct {
		name    string
		indexed bool // the first half of the rows
	}{{"an upgrade", false}, {"a spell with the earlier version, or a crash while indexing", true}} {
		t.Run(test.name, func(t *testing.T) {
			fs, party := vfs.NewMem(), protocol.Key{2}
			s := openOn(t, fs)
			want := addAmongOthers(t, s, party, "a")
			kept := keysUnder(t, s, byParty.Prefix)
			want = append(want, addAmongOthers(t, s, party, "b")...)
			whole := keysUnder(t, s, byParty.Prefix)
			check(t, s.Update(func(tx *Tx) error {
				for _, key := range whole {
					if !test.indexed || !slices.Contains(kept, key) {
						tx.Delete(key)
					}
				}
				return nil
			}))
			check(t, s.Close())
			s = openOn(t, fs)
			if got := ids(t, s, Filter{With: party}); !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			if got := keysUnder(t, s, byParty.Prefix); !slices.Equal(got, whole) {
				t.Errorf("the index is %v, and was %v", got, whole)
			}
		})
	}
}

func TestAnIndexThatIsUpToDateReadsOneRecordAtOpen(t *testing.T) {
	s, read, counting := openOn(t, nil), 0, byParty
	addAmongOthers(t, s, protocol.Key{2}, "a")
	counting.Labels = func(item Item) ([]string, error) { read++; return byParty.Labels(item) }
	if check(t, counting.CatchUp(s)); read != 1 {
		t.Errorf("it read %d", read)
	}
}

func TestARingsOldRowsLeaveTheIndex(t *testing.T) {
	s := openOn(t, nil)
	for n := range 20 {
		row := newRow(fmt.Sprint(n))
		row.With = protocol.Key{byte(n)}
		check(t, s.Update(func(tx *Tx) error { return s.Ledger().AppendToRing(tx, encode(t, row), "strangers", 3) }))
	}
	if keys := keysUnder(t, s, byParty.Prefix); len(keys) != 3 {
		t.Errorf("the index holds %v", keys)
	}
}
