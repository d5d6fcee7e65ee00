package call

import (
	"cmp"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// onceMemory is how long a once-only call is remembered. It is counted in the
// store's uptime, so no jump of the clock can make a node forget sooner.
const onceMemory = 24 * time.Hour

// paidMemory is that for a paid call with no id, unless it is prolonged. The
// ledger answers for it after that, if it cost anything.
const paidMemory = 10 * time.Minute

const (
	memoPrefix   = "/call/memo/"   // key: memo
	expiryPrefix = "/call/expiry/" // expiry/key: nothing
	usagePrefix  = "/call/usage/"  // account: usage

	sweepEvery = 10 * time.Minute
	sweepBatch = 500
)

// A memo is what one side remembers of a once-only call.
type memo[T any] struct {
	Expires int64   `json:"expires"`         // seconds of uptime
	Caller  *caller `json:"caller,omitzero"` // whose quota it counts against; nil if it is our own call
	Bytes   int64   `json:"bytes,omitzero"`  // of result that it keeps
	Value   T       `json:"value"`
}

func (p *Path) expiryAfter(d time.Duration) int64 { return int64((p.Store.Uptime()+d)/time.Second) + 1 }

func loadMemo[T any](r store.Reader, key string) (*memo[T], error) {
	m, _, err := store.Load[*memo[T]](r, memoPrefix+key)
	return m, err
}

func (m *memo[T]) expiryKey(key string) string {
	return expiryPrefix + store.Number(m.Expires) + "/" + key
}

// create stores a new memo, unless its caller has too many.
func (m *memo[T]) create(tx *store.Tx, key string) error {
	if err := charge(tx, m.Caller, usage{IDs: 1}); err != nil {
		return err
	}
	tx.Put(m.expiryKey(key), nil)
	return m.save(tx, key)
}

func (m *memo[T]) save(tx *store.Tx, key string) error { return tx.Save(memoPrefix+key, m) }

// replace stores a new memo in place of any that the key has.
func (m *memo[T]) replace(tx *store.Tx, key string) error {
	return cmp.Or(forgetMemo(tx, key), m.create(tx, key))
}

// forgetMemo forgets any memo that the key has.
func forgetMemo(tx *store.Tx, key string) error {
	m, err := loadMemo[jsontext.Value](tx, key)
	if m == nil {
		return err
	}
	return m.forget(tx, key)
}

func (m *memo[T]) forget(tx *store.Tx, key string) error {
	tx.Delete(memoPrefix + key)
	tx.Delete(m.expiryKey(key))
	return charge(tx, m.Caller, usage{IDs: -1, Bytes: -m.Bytes})
}

// usage is what the memos of one account hold.
type usage struct {
	IDs   int64 `json:"ids"`
	Bytes int64 `json:"bytes"`
}

// charge adds to each of a caller's accounts, or to none if that would pass a quota.
func charge(tx *store.Tx, c *caller, more usage) error {
	if c == nil {
		return nil
	}
	totals := map[string]usage{}
	for _, a := range c.accounts() {
		key := usagePrefix + a.whose
		if !a.key.IsZero() {
			key = usagePrefix + a.key.String()
		}
		used, _, err := store.Load[usage](tx, key)
		if err != nil {
			return err
		}
		used.IDs, used.Bytes = used.IDs+more.IDs, used.Bytes+more.Bytes
		if limit := onceOnlyIDs.capOf(*c, a); more.IDs > 0 && used.IDs > limit {
			return protocol.LimitReached(onceOnlyIDs.name, time.Hour,
				"the provider remembers at most %d once-only calls a day for %s", limit, a.whose)
		}
		if limit := keptBytes.capOf(*c, a); more.Bytes > 0 && used.Bytes > limit {
			return protocol.LimitReached(keptBytes.name, time.Hour, "the provider keeps at most %d bytes of results for %s", limit, a.whose)
		}
		totals[key] = used
	}
	for key, used := range totals {
		if used == (usage{}) {
			tx.Delete(key)
		} else if err := tx.Save(key, used); err != nil {
			return err
		}
	}
	return nil
}

// sweepMemos forgets expired memos until the path is closed.
func (p *Path) sweepMemos() {
	for wait := time.Minute; ; {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(wait):
		}
		more, err := sweep(p.Store, p.Store.Uptime())
		if err != nil {
			p.Log.Error("cannot forget old once-only calls", "error", err)
		}
		if wait = sweepEvery; more {
			wait = time.Millisecond
		}
	}
}

// sweep forgets a batch of the memos that have expired by uptime.
func sweep(st *store.Store, uptime time.Duration) (more bool, err error) {
	now := store.Number(int64(uptime / time.Second))
	err = st.UpdateLazily(func(tx *store.Tx) error {
		swept := 0
		for item, err := range tx.Scan(store.Range{Prefix: expiryPrefix}) {
			expires, key, _ := strings.Cut(item.Name, "/")
			if err != nil || expires > now {
				return err
			}
			if more = swept == sweepBatch; more {
				return nil
			}
			swept++
			tx.Delete(expiryPrefix + item.Name)
			if err := forgetMemo(tx, key); err != nil {
				return err
			}
		}
		return nil
	})
	return more && err == nil, err
}
