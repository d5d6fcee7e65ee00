package call

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/protocol"
)

// Limits on the bytes of one call.
const (
	MaxBody   = 16 << 30
	MaxResult = 16 << 30
)

// A quota caps something that peers can cause: for each known key, for each
// stranger, for all strangers together, and for everyone.
type quota struct {
	name                            string
	known, stranger, strangers, all int64
}

var (
	runningCalls = quota{"running_calls", 128, 64, 256, 1024}
	onceOnlyIDs  = quota{"once_only_ids", 1_000_000, 100_000, 250_000, 5_000_000}
	keptBytes    = quota{"kept_results", 1 << 30, 64 << 20, 256 << 20, 4 << 30}
)

// How many ledger rows of free calls that it served a node keeps.
const (
	freeRowsPerKnownKey = 1_000_000
	freeRowsOfStrangers = 100_000
)

// maxRelayedBytes is how much of large requests a node holds at once for calls through gateways.
const maxRelayedBytes = 256 << 20

// A memory is one call's share of maxRelayedBytes.
type memory struct {
	pool *atomic.Int64
	own  atomic.Int64
}

func (m *memory) reserve(bytes int) error {
	if m.own.Add(int64(bytes)); m.pool.Add(int64(bytes)) > maxRelayedBytes {
		m.release(bytes)
		return errNoMemory()
	}
	return nil
}

func (m *memory) release(bytes int) {
	m.own.Add(-int64(bytes))
	m.pool.Add(-int64(bytes))
}

func (m *memory) releaseAll() { m.release(int(m.own.Load())) }

// A caller is a consumer as the quotas see it.
type caller struct {
	Key   protocol.Key `json:"key,omitzero"` // zero for a caller over HTTP that gave none
	Known bool         `json:"known,omitzero"`
}

// An account is one of the totals that a caller counts against.
type account struct {
	key   protocol.Key // zero for a shared total
	whose string
}

var (
	allCallers   = account{whose: "all callers together"}
	allStrangers = account{whose: "all strangers together"}
)

func (c caller) accounts() []account {
	own := account{key: c.Key, whose: "one caller"}
	if c.Known {
		return []account{own, allCallers}
	}
	return []account{own, allStrangers, allCallers}
}

// capOf returns the most that an account of the caller's may hold.
func (q quota) capOf(c caller, a account) int64 {
	switch {
	case a == allCallers:
		return q.all
	case a == allStrangers:
		return q.strangers
	case c.Known:
		return q.known
	}
	return q.stranger
}

// An allowance counts running calls. The zero value is ready.
type allowance struct {
	mu   sync.Mutex
	used map[account]int64
}

// take counts one more call of c's, to be given back with give.
func (a *allowance) take(c caller) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	accounts := c.accounts()
	for _, account := range accounts {
		if limit := runningCalls.capOf(c, account); a.used[account] >= limit {
			return protocol.LimitReached(runningCalls.name, time.Second,
				"the provider runs at most %d calls at once for %s", limit, account.whose)
		}
	}
	if a.used == nil {
		a.used = map[account]int64{}
	}
	for _, account := range accounts {
		a.used[account]++
	}
	return nil
}

func (a *allowance) give(c caller) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, account := range c.accounts() {
		if a.used[account]--; a.used[account] == 0 {
			delete(a.used, account)
		}
	}
}
