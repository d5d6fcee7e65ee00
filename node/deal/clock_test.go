package deal

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func TestAClockThatWasAheadEndsNoDeal(t *testing.T) {
	const year = 365 * 24 * time.Hour
	disk, self, vendor := vfs.NewMem(), protocol.GenerateSigner(), protocol.GenerateSigner().Key()
	// start runs a node whose clock is so far past the deal's start, and wants so many open lines.
	start := func(ahead time.Duration, want int, do func(*Book, []*Line) error) {
		t.Helper()
		synctest.Test(t, func(t *testing.T) {
			line := Line{Tool: "upper", Quantity: 5, Ends: time.Now().Add(year)}
			time.Sleep(ahead)
			st, err := store.OpenMemory(self, store.Options{FS: disk})
			if err != nil {
				t.Fatal(err)
			}
			defer st.Close()
			b, err := Open(st)
			if err != nil {
				t.Fatal(err)
			}
			added := st.Update(func(tx *store.Tx) error {
				return b.Add(tx, Deal{ID: "d", With: vendor, Role: store.Consumer}, []Line{line})
			})
			lines, err := b.Lines(store.Consumer, vendor, "upper")
			if len(lines) != want {
				t.Fatalf("%v on, %d lines are open", ahead, len(lines))
			}
			if err := errors.Join(added, err, do(b, lines)); err != nil {
				t.Fatal(err)
			}
		})
	}
	tell := func(b *Book, lines []*Line) error { return b.Close(lines[0].Key) }
	nothing := func(*Book, []*Line) error { return nil }

	start(5*year, 1, tell)
	start(5*year, 0, nothing) // the caller is told once
	start(0, 1, func(b *Book, lines []*Line) error {
		if !lines[0].IsLive(time.Now()) {
			return errors.New("the line is not live with the clock set right")
		}
		return b.store.Update(func(tx *store.Tx) error { return Count(tx, lines[0].Key, 1) })
	})
	start(2*year, 1, func(b *Book, _ []*Line) error { _, err := b.Waive("d"); return err }) // and of the true end too
	start(0, 0, nothing)
}

func TestAProviderWhoseClockIsAheadEndsNoDeal(t *testing.T) {
	l := Line{Tool: "upper", Quantity: 5, Ends: time.Now().AddDate(-1, 0, 0)}
	if err := l.Refuse(l.Ends.AddDate(0, -1, 0)); errors.Is(err, protocol.DealEnded) || !strings.Contains(err.Error(), "clocks") {
		t.Errorf("a call from within the term gets %v", err)
	}
	if err := l.Refuse(l.Ends.Add(-time.Minute)); !errors.Is(err, protocol.DealEnded) {
		t.Errorf("a call from the term's end gets %v", err)
	}
}
