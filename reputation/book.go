// Package reputation works out whom a node should rely on, from the keys that its
// operator trusts, the vouches and ratings that it holds, and how its own calls went.
//
// Evidence is the ratings and vouches, a View is one viewer's look at them, and a
// Policy turns that into standing. A Book keeps all three for a node. It uses no
// network: records travel in replica sets, for which it supplies OpenRecord, Voice,
// Added and Removed. docs/reputation.md gives the policies.
package reputation

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// The book's keys. What is the node's own stays with it from network to network.
const (
	trustPrefix  = "/reputation/trust/"  // key: Contact
	blockPrefix  = "/reputation/block/"  // key: the key
	ownPrefix    = "/reputation/own/"    // call: the node's Rating of it
	signedPrefix = "/reputation/signed/" // call: the latest that may travel, as it does
	outboxPrefix = "/reputation/outbox/" // network/call: the same, until it is published
	stayPrefix   = "/reputation/stay/"   // ledger place: the network that the node was in from then on
	callsKey     = "/reputation/calls"   // Experience, by provider
	vouchSeqKey  = "/reputation/vouches" // counts the node's lists of vouches
)

// Config is what a book runs on. Only Store and Network are required.
type Config struct {
	Store   *store.Store
	Network string // the id of the one that the node is in now
	Log     *slog.Logger

	Policy   Policy         // Voice, if nil
	Gateways []protocol.Key // as in a Circle
	// MoreGateways, if set, returns others that can change. Call Reconsider when they do.
	MoreGateways func() []protocol.Key

	// Members returns those of a private network, IsMember tells one, and Barred reports
	// whether a key was kicked or revoked. Call Reconsider when their answers change.
	Members  func() []protocol.Key
	IsMember func(protocol.Key) bool
	Barred   func(protocol.Key) bool
}

// A Book is one node's view of everyone else. It is safe for concurrent use. What
// a call needs of it waits neither for the disk nor for the policy.
type Book struct {
	config Config
	store  *store.Store
	policy Policy
	self   protocol.Key

	editing  sync.Mutex // held by the methods that write to the store
	publish  Publisher  // guarded by editing; nil until SpreadWith
	contacts atomic.Pointer[contacts]
	edited   []func() // guarded by editing; told when contacts have changed

	evidenceMu sync.RWMutex
	evidence   *Evidence
	lists      map[protocol.Key]string // the summary of each list of vouches
	out        map[callID]Rating       // the latest of the node's own that this network's sets hold

	sharing     sync.Mutex // held while voices are worked out; guards watchers
	voicesStale atomic.Bool
	watchers    []func()
	view        atomic.Pointer[View]

	tabulating sync.Mutex
	table      atomic.Pointer[Table]

	callsMu sync.Mutex
	calls   observations

	changes atomic.Int64
	changed work.Bell
	stop    context.CancelFunc
	tasks   work.Group
}

// Open loads the node's trust, own ratings and observations.
func Open(config Config) (*Book, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Members == nil {
		config.Members = func() []protocol.Key { return nil }
	}
	if config.IsMember == nil {
		config.IsMember = func(key protocol.Key) bool { return slices.Contains(config.Members(), key) }
	}
	if config.Barred == nil {
		config.Barred = func(protocol.Key) bool { return false }
	}
	b := &Book{
		config: config, store: config.Store, policy: config.Policy, self: config.Store.Signer().Key(),
		evidence: NewEvidence(), lists: map[protocol.Key]string{}, out: map[callID]Rating{}, changed: work.NewBell(),
	}
	if b.policy == nil {
		b.policy = Voice{}
	}
	if err := cmp.Or(b.loadContacts(), b.loadOwn(), b.loadCalls(), b.noteStay()); err != nil {
		return nil, fmt.Errorf("load trust and ratings: %w", err)
	}
	b.voicesStale.Store(true)
	b.Refresh()
	var ctx context.Context
	ctx, b.stop = context.WithCancel(context.Background())
	b.tasks.Go(func() { b.keepFresh(ctx) })
	return b, nil
}

// Policy returns the policy by which the node chooses providers.
func (b *Book) Policy() Policy { return b.policy }

// update is the store's, until the book closes: the one that takes its place would miss a later change.
func (b *Book) update(change func(*store.Tx) error) error {
	return b.tasks.Do(func() error { return b.store.Update(change) })
}

// Close saves what was observed. Call it before closing the store. It is safe to
// call twice.
func (b *Book) Close() error {
	b.stop()
	b.tasks.Wait()
	b.callsMu.Lock()
	b.calls.closed = true
	b.callsMu.Unlock()
	return b.saveCalls()
}
