// Package reputation works out whom a node should rely on, from the keys that
// its operator trusts, the ratings that it holds, and how its own calls went.
//
// It uses no network. Ratings travel in a replica set, for which a Book supplies
// OpenRecord, HasVoice, Added and Removed. docs/reputation.md gives the policy.
package reputation

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// The book's keys. What is the node's own stays with it from network to network.
const (
	trustPrefix  = "/reputation/trust/"  // key: Contact
	ownPrefix    = "/reputation/own/"    // settlement id: the summary of the node's rating
	signedPrefix = "/reputation/signed/" // settlement id: that rating as it travels
	outboxPrefix = "/reputation/outbox/" // network/settlement id: the same, until it is published
	stayPrefix   = "/reputation/stay/"   // ledger place: the network that the node was in from then on
	callsKey     = "/reputation/calls"   // experience, by provider
)

// A Book is one node's view of everyone else. It is safe for concurrent use.
type Book struct {
	store   *store.Store
	log     *slog.Logger
	self    protocol.Key
	network string

	editing  sync.Mutex // held by the methods that write to the store
	circle   atomic.Pointer[circle]
	watchers []func()                // guarded by editing
	barred   func(protocol.Key) bool // likewise; may be nil

	mu      sync.Mutex // never held while waiting for the disk
	ratings ratings
	calls   observations
}

// Open loads the node's trust, own ratings and observations. networkID names the
// network that the node is in now.
func Open(st *store.Store, networkID string, log *slog.Logger) (*Book, error) {
	b := &Book{store: st, log: log, self: st.Signer().Key(), network: networkID, ratings: newRatings()}
	if err := cmp.Or(b.loadTrust(), b.loadOwn(), b.loadCalls(), b.noteStay()); err != nil {
		return nil, fmt.Errorf("load trust and ratings: %w", err)
	}
	return b, nil
}

// Close saves what was observed. Call it before closing the store. It is safe to
// call twice.
func (b *Book) Close() error {
	b.mu.Lock()
	b.calls.closed = true
	b.mu.Unlock()
	return b.saveCalls()
}
