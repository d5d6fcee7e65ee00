package store

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
	"pgregory.net/rapid"

	"github.com/souk/souk/protocol"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(childFolder); dir != "" {
		writeUntilKilled(dir)
		return
	}
	flag.Set("rapid.seed", "1")
	m.Run()
}

var owner = protocol.NewSigner([32]byte{1})

// openOn opens the store that fs holds, or with a nil fs a fresh one.
func openOn(t *testing.T, fs vfs.FS) *Store {
	t.Helper()
	s, err := OpenMemory(owner, Options{FS: fs})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(key, value string) func(*Tx) error {
	return func(tx *Tx) error { tx.Put(key, []byte(value)); return nil }
}

func has(t *testing.T, r Reader, key string) bool {
	t.Helper()
	_, found, err := r.Get(key)
	check(t, err)
	return found
}

func names(t rapid.TB, r Reader, keys Range) (all []string) {
	t.Helper()
	for item, err := range r.Scan(keys) {
		check(t, err)
		all = append(all, item.Name)
	}
	return all
}

var errAbort = errors.New("abort")

func TestUpdatesMatchAMap(t *testing.T) {
	s := openOn(t, nil)
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte("a/\x00\xff")), 0, 3), func(b []byte) string { return string(b) })
	round := 0
	rapid.Check(t, func(t *rapid.T) {
		round++
		root, kept := fmt.Sprintf("/%d/", round), map[string]bool{}
		compare := func(r Reader, model map[string]bool) {
			keys := Range{Prefix: root + text.Draw(t, "prefix"), From: text.Draw(t, "from"), Reverse: rapid.Bool().Draw(t, "reverse")}
			var want []string
			for _, key := range slices.Sorted(maps.Keys(model)) {
				if name, ok := strings.CutPrefix(key, keys.Prefix); ok && name >= keys.From {
					want = append(want, name)
				}
			}
			if keys.Reverse {
				slices.Reverse(want)
			}
			if got := names(t, r, keys); !slices.Equal(got, want) {
				t.Fatalf("scan of %+v gave %q, want %q", keys, got, want)
			}
		}
		for range 10 {
			draft, abort := maps.Clone(kept), rapid.Bool().Draw(t, "abort")
			err := s.update(func(tx *Tx) error {
				for _, key := range rapid.SliceOfN(text, 0, 6).Draw(t, "keys") {
					switch key = root + key; rapid.IntRange(0, 4).Draw(t, "action") {
					case 3:
						tx.Delete(key)
						delete(draft, key)
					case 4:
						tx.DeletePrefix(key)
						maps.DeleteFunc(draft, func(k string, _ bool) bool { return strings.HasPrefix(k, key) })
					default:
						tx.Put(key, nil)
						draft[key] = true
					}
				}
				compare(tx, draft)
				if abort {
					return errAbort
				}
				kept = draft
				return nil
			}, rapid.Bool().Draw(t, "wait"))
			if abort != (err == errAbort) || !abort && err != nil {
				t.Fatalf("abort is %v, but the update returned %v", abort, err)
			}
			compare(s, kept)
		}
	})
}

func TestAPanicInAnUpdateWritesNothing(t *testing.T) {
	s := openOn(t, nil)
	func() {
		defer func() {
			if recover() == nil {
				t.Error("the caller's panic was swallowed")
			}
		}()
		s.Update(func(tx *Tx) error { tx.Put("/half", nil); panic("a bug") })
	}()
	check(t, s.Update(put("/next", "")))
	if has(t, s, "/half") {
		t.Error("half of an update was applied")
	}
}

func TestConcurrentUpdatesLoseNoCount(t *testing.T) {
	s := openOn(t, nil)
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() {
			for range 50 {
				s.Update(func(tx *Tx) error { _, err := tx.Next("/count"); return err })
			}
		})
	}
	group.Wait()
	if n, _, err := Load[int64](s, "/count"); n != 800 {
		t.Errorf("counted %d (%v), want 800", n, err)
	}
}

func TestLoadNamesADamagedRecord(t *testing.T) {
	s := openOn(t, nil)
	check(t, s.Update(put("/count", "{")))
	if _, found, err := Load[int64](s, "/count"); found || err == nil || !strings.Contains(err.Error(), "/count") {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestUseAfterClose(t *testing.T) {
	s := openOn(t, nil)
	cache, key := s.Cache("dht", 100), datastore.NewKey("k")
	check(t, s.Close())
	check(t, s.Close())

	errs := map[string]error{
		"Update":       s.Update(put("/k", "")),
		"UpdateLazily": s.UpdateLazily(put("/k", "")),
		"Cache.Put":    cache.Put(t.Context(), key, nil),
		"Cache.Clear":  cache.Clear(),
		"Scan":         nil,
		"Ledger.Rows":  nil,
	}
	_, _, errs["Get"] = s.Get("/k")
	_, errs["Ledger.Get"] = s.Ledger().Get("id")
	_, errs["Ledger.Last"] = s.Ledger().Last()
	_, errs["Cache.Query"] = cache.Query(t.Context(), query.Query{})
	for _, errs["Scan"] = range s.Scan(Range{}) {
	}
	for _, errs["Ledger.Rows"] = range s.Ledger().Rows(Filter{}) {
	}
	for method, err := range errs {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("%s returned %v", method, err)
		}
	}
}

func TestCloseWaitsForAScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openOn(t, nil)
		closed := make(chan error, 1)
		for range s.Scan(Range{}) {
			go func() { closed <- s.Close() }()
			synctest.Wait()
			if len(closed) > 0 {
				t.Fatal("Close did not wait")
			}
			break
		}
		check(t, <-closed)
	})
}

func TestUptime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewCrashableMem()
		s := openOn(t, fs)
		const first = time.Minute + time.Second/2
		time.Sleep(first)
		check(t, s.Close())
		time.Sleep(24 * time.Hour)

		s = openOn(t, fs)
		if got := s.Uptime(); got != first {
			t.Errorf("after a day's rest the uptime is %v, want %v", got, first)
		}
		time.Sleep(35 * time.Minute)
		if got := s.Uptime(); got != first+35*time.Minute {
			t.Errorf("the uptime is %v", got)
		}
		if got := afterCrash(t, fs).Uptime(); got != first+30*time.Minute {
			t.Errorf("after a crash the uptime is %v", got)
		}
	})
}
