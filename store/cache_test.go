package store

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
	dstest "github.com/ipfs/go-datastore/test"

	"github.com/souk/souk/protocol"
)

func TestCacheIsADatastore(t *testing.T) {
	dstest.ElemCount = 5
	s := openOn(t, nil)
	dstest.SubtestAll(t, s.Cache("dht", 64<<20))
	check(t, s.Close()) // which waits for any query left open
}

func TestCacheKeepsToItsSpace(t *testing.T) {
	fs := vfs.NewMem()
	s := openOn(t, fs)
	cache := s.Cache("dht", 2500)
	offer := func(key string, size int, want error) {
		t.Helper()
		if err := cache.Put(t.Context(), datastore.NewKey(key), make([]byte, size)); !errors.Is(err, want) {
			t.Fatalf("putting %d bytes at %s returned %v, want %v", size, key, err, want)
		}
	}
	offer("a", 1000, nil)
	offer("b", 1000, nil)
	offer("c", 1000, protocol.Limit)
	offer("a", 1000, nil)
	offer("a", 2000, protocol.Limit)
	if size, err := cache.GetSize(t.Context(), datastore.NewKey("a")); size != 1000 {
		t.Fatalf("a refused write left %d bytes (%v)", size, err)
	}

	check(t, s.Close())
	s = openOn(t, fs)
	cache = s.Cache("dht", 2500)
	offer("c", 1000, protocol.Limit)
	check(t, cache.Delete(t.Context(), datastore.NewKey("b")))
	offer("c", 1000, nil)

	cache = s.Cache("dht", 1500) // now over its space, it may still shrink
	offer("c", 900, nil)
	check(t, cache.Clear())
	offer("d", 1400, nil)
}

func TestCachesAreApart(t *testing.T) {
	s := openOn(t, nil)
	one, two := s.Cache("dht", 100), s.Cache("dht2", 100)
	check(t, two.Put(t.Context(), datastore.NewKey("k"), nil))
	check(t, one.Clear())
	for cache, want := range map[*Cache]int{one: 0, two: 1} {
		results, err := cache.Query(t.Context(), query.Query{Prefix: "/../.."})
		check(t, err)
		if all, err := results.Rest(); err != nil || len(all) != want {
			t.Errorf("%s holds %v (%v)", cache.prefix, all, err)
		}
	}
}

func TestAQueryClosedEarlyLetsTheStoreClose(t *testing.T) {
	s := openOn(t, nil)
	cache := s.Cache("dht", 1<<20)
	for n := range int64(500) {
		check(t, cache.Put(t.Context(), datastore.NewKey(Number(n)), nil))
	}
	results, err := cache.Query(t.Context(), query.Query{})
	check(t, err)
	check(t, (<-results.Next()).Error)
	check(t, results.Close())
	check(t, results.Close())
	check(t, s.Close())
}
