package store

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

var noon = time.Date(2026, 9, 6, 12, 0, 0, 0, time.UTC)

func newRow(id string) *Row {
	return &Row{ID: ahp.ReceiptID(id), Time: noon, Role: Provider, With: protocol.Key{1}, Receipt: []byte("{}"), Settlement: []byte("{}")}
}

func encode(t rapid.TB, row *Row) EncodedRow {
	e, err := row.Encode()
	check(t, err)
	return e
}

func add(t rapid.TB, s *Store, row *Row) {
	check(t, s.Update(func(tx *Tx) error { s.Ledger().Append(tx, encode(t, row)); return nil }))
}

func ids(t rapid.TB, s *Store, f Filter) (all []string) {
	for row, err := range s.Ledger().Rows(f) {
		check(t, err)
		all = append(all, string(row.ID))
	}
	return all
}

func TestRowsKeepTheirOrderUnderAClockThatJumps(t *testing.T) {
	clock := rapid.SampledFrom([]time.Time{
		noon, noon.Add(time.Nanosecond), noon.Add(time.Hour), noon.Add(-time.Hour),
		time.Unix(0, 0), time.Unix(-5, 0), noon.AddDate(100, 0, 0), {},
	})
	party := rapid.SampledFrom([]protocol.Key{{1}, {2}})
	rapid.Check(t, func(t *rapid.T) {
		options := Options{FS: vfs.NewMem()}
		s, err := OpenMemory(owner, options)
		check(t, err)
		defer func() { s.Close() }()
		rows := make([]*Row, 8)
		restart := rapid.IntRange(0, len(rows)).Draw(t, "restart")
		for n := range rows {
			if n == restart {
				check(t, s.Close())
				s, err = OpenMemory(owner, options)
				check(t, err)
			}
			rows[n] = newRow(fmt.Sprint(n))
			rows[n].Time, rows[n].With = clock.Draw(t, "time"), party.Draw(t, "with")
			add(t, s, rows[n])
		}
		seen := rapid.IntRange(0, len(rows)-1).Draw(t, "seen")
		for _, f := range []Filter{{}, {Since: clock.Draw(t, "since")}, {With: party.Draw(t, "party")}, {After: rows[seen].Place}} {
			var want []string
			for n, row := range rows {
				if !row.Time.Before(f.Since) && (f.With.IsZero() || f.With == row.With) && (f.After == 0 || n > seen) {
					want = append(want, string(row.ID))
				}
			}
			if got := ids(t, s, f); !slices.Equal(got, want) {
				t.Fatalf("%+v gave %v, want %v", f, got, want)
			}
		}
		if got := ids(t, s, Filter{After: math.MaxInt64}); got != nil {
			t.Fatalf("after the end come %v", got)
		}
	})
}

func TestLastIsTheOperatorsOwnCall(t *testing.T) {
	s := openOn(t, nil)
	if _, err := s.Ledger().Last(); !errors.Is(err, protocol.NotFound) {
		t.Errorf("an empty ledger returned %v", err)
	}
	own, agents := newRow("own"), newRow("agents")
	own.Role, agents.Role, agents.Agent = Consumer, Consumer, "scout"
	for _, row := range []*Row{own, agents, newRow("served")} {
		add(t, s, row)
	}
	if last, err := s.Ledger().Last(); err != nil || last.ID != "own" || last.Place != own.Place {
		t.Errorf("got %+v, %v", last, err)
	}
}

func TestRingsKeepOnlyTheirNewestRows(t *testing.T) {
	fs := vfs.NewMem()
	s := openOn(t, fs)
	push := func(ring string, size int64, outcome error, ids ...string) {
		for _, id := range ids {
			if err := s.Update(func(tx *Tx) error {
				check(t, s.Ledger().AppendToRing(tx, encode(t, newRow(id)), ring, size))
				return outcome
			}); err != outcome {
				t.Fatal(err)
			}
		}
	}
	want := func(rows string) {
		t.Helper()
		if got := strings.Join(ids(t, s, Filter{}), " "); got != rows {
			t.Fatalf("the ledger holds %q, want %q", got, rows)
		}
		if got := names(t, s, Range{Prefix: idPrefix}); !slices.Equal(got, slices.Sorted(strings.FieldsSeq(rows))) {
			t.Fatalf("its index holds %q, want %q", got, rows)
		}
	}
	add(t, s, newRow("paid"))
	push("free/other", 3, nil, "x")
	push("free", 3, nil, "a", "b", "c", "d")
	want("paid x b c d")
	if _, err := s.Ledger().Get("a"); !errors.Is(err, protocol.NotFound) {
		t.Errorf("a dropped row returned %v", err)
	}

	push("free", 3, errAbort, "undone")
	push("free", 3, nil, "e")
	want("paid x c d e")

	check(t, s.Close())
	s = openOn(t, fs)
	push("free", 4, nil, "f", "g")
	want("paid x d e f g")
	push("free", 2, nil, "h")
	want("paid x g h")
}

func TestARowKeepsItsReceiptVerifiable(t *testing.T) {
	r, err := ahp.SignReceipt(owner, ahp.ReceiptBody{
		Tool: "/tool/upper", Model: "<é>", RequestHash: protocol.Hash{1}, ResponseHash: protocol.Hash{2}, Amount: "0", Provider: owner.Key(),
	})
	check(t, err)
	// As another implementation might send it: escaped, and with a member that we do not know.
	members, _, _ := strings.Cut(string(r.Bytes()), `,"sig"`)
	members += `,"z":1e+21`
	sig := protocol.Base64.EncodeToString(owner.SignBytes([]byte(members + "}")))
	sent := strings.NewReplacer("<é", `\u003c\u00e9`, "1e+21", "1.0E21").Replace(members) + `,"sig":"` + sig + `"}`

	s := openOn(t, nil)
	for n, raw := range []string{sent, strings.ReplaceAll(sent, ",", ",\r\n\t")} {
		row := newRow(fmt.Sprint(n))
		row.Receipt = []byte(raw)
		add(t, s, row)
		got, err := s.Ledger().Get(row.ID)
		check(t, err)
		if _, err := ahp.OpenReceipt(got.Receipt); err != nil || string(got.Receipt) != raw {
			t.Errorf("the ledger gave back %s (%v)", got.Receipt, err)
		}
	}
}

func TestNewestGoesBackFromAPlace(t *testing.T) {
	s, err := OpenMemory(nil, Options{})
	check(t, err)
	defer s.Close()
	a, b, c := newRow("a"), newRow("b"), newRow("c")
	for _, row := range []*Row{a, b, c} {
		add(t, s, row)
	}
	for before, want := range map[int64]string{0: "cba", math.MaxInt64: "cba", c.Place: "ba", b.Place: "a", a.Place: "", 1: ""} {
		got := ""
		for row, err := range s.Ledger().Newest(before) {
			check(t, err)
			got += string(row.ID)
		}
		if got != want {
			t.Errorf("before %d: got %q, want %q", before, got, want)
		}
	}
}
