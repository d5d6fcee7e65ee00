package store

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"

	"github.com/souk/souk/protocol"
)

// A Cache is a go-datastore for records that the node holds on behalf of others,
// such as the DHT's. It has a space of its own, so that they cannot crowd out the
// ledger: when that is full it refuses what would take more. Writes are lazy.
type Cache struct {
	store   *Store
	prefix  string
	usedKey string
	space   int64
}

var _ datastore.Batching = (*Cache)(nil)

// Cache returns the cache of this name, which holds up to space bytes of keys
// and values.
func (s *Store) Cache(name string, space int64) *Cache {
	return &Cache{store: s, prefix: "/cache/" + name + "/items", usedKey: "/cache/" + name + "/used", space: space}
}

// Get implements datastore.Read.
func (c *Cache) Get(_ context.Context, key datastore.Key) ([]byte, error) {
	value, found, err := c.store.Get(c.prefix + key.String())
	if err == nil && !found {
		err = datastore.ErrNotFound
	}
	return value, err
}

// Has implements datastore.Read.
func (c *Cache) Has(ctx context.Context, key datastore.Key) (bool, error) {
	return datastore.GetBackedHas(ctx, c, key)
}

// GetSize implements datastore.Read.
func (c *Cache) GetSize(ctx context.Context, key datastore.Key) (int, error) {
	return datastore.GetBackedSize(ctx, c, key)
}

// Query implements datastore.Read. The store stays open until the results are closed.
func (c *Cache) Query(ctx context.Context, q query.Query) (query.Results, error) {
	if !c.store.users.Enter() {
		return nil, ErrClosed
	}
	inner, err := c.store.data.Query(ctx, query.Query{Prefix: c.prefix + datastore.NewKey(q.Prefix).String()})
	if err != nil {
		c.store.users.Done()
		return nil, err
	}
	return query.NaiveQueryApply(q, query.ResultsFromIterator(q, query.Iterator{
		Next: func() (query.Result, bool) {
			result, ok := inner.NextSync()
			result.Key, result.Size = strings.TrimPrefix(result.Key, c.prefix), len(result.Value)
			if q.KeysOnly {
				result.Value = nil
			}
			return result, ok
		},
		Close: sync.OnceValue(func() error {
			defer c.store.users.Done()
			return inner.Close()
		}),
	})), nil
}

// Put implements datastore.Write.
func (c *Cache) Put(_ context.Context, key datastore.Key, value []byte) error {
	return c.change(key, value, true)
}

// Delete implements datastore.Write.
func (c *Cache) Delete(_ context.Context, key datastore.Key) error { return c.change(key, nil, false) }

func (c *Cache) change(key datastore.Key, value []byte, keep bool) error {
	full := c.prefix + key.String()
	return c.store.UpdateLazily(func(tx *Tx) error {
		used, _, err := Load[int64](tx, c.usedKey)
		if err != nil {
			return err
		}
		old, found, err := tx.Get(full)
		if err != nil {
			return err
		}
		var growth int64
		if found {
			growth -= int64(len(full) + len(old))
			tx.Delete(full)
		}
		if keep {
			growth += int64(len(full) + len(value))
			tx.Put(full, value)
		}
		if growth > 0 && used+growth > c.space {
			return protocol.Limit.Errorf("the %d bytes set aside for others' records are full", c.space)
		}
		return tx.Save(c.usedKey, used+growth)
	})
}

// Clear empties the cache.
func (c *Cache) Clear() error {
	err := c.store.Update(func(tx *Tx) error {
		tx.DeletePrefix(c.prefix + "/")
		tx.Delete(c.usedKey)
		return nil
	})
	if err != nil {
		return fmt.Errorf("clear %s: %w", c.prefix, err)
	}
	return nil
}

// Batch implements datastore.Batching. A batch is not atomic.
func (c *Cache) Batch(context.Context) (datastore.Batch, error) {
	return datastore.NewBasicBatch(c), nil
}

// Sync implements datastore.Datastore.
func (c *Cache) Sync(context.Context, datastore.Key) error {
	return c.store.Update(func(*Tx) error { return nil })
}

// Close does nothing: the Store closes the cache.
func (c *Cache) Close() error { return nil }
