// Package mail sends signed messages to a DID or a group, at least once, and takes those that
// come, once each. docs/messages.md has the rules and the wire format.
package mail

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replay"
	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// Config is the parts that an Office stands on.
type Config struct {
	Store      *store.Store
	Network    *network.Network
	Replica    *replica.Replica
	Discovery  *discovery.Discovery
	Reputation *reputation.Book
	Log        *slog.Logger
}

// An Office is a node's outbox, inbox and groups. It is safe for concurrent use.
type Office struct {
	config Config
	self   protocol.Key
	signer *msg.Signer
	seen   *replay.Memory
	branch atomic.Pointer[Branch]

	ctx   context.Context // ends with Close
	stop  context.CancelFunc
	tasks work.Group

	directory directory
	today     dayCount
	arrived   work.Signal // in the inbox
	advanced  work.Signal // a report has changed
	changed   work.Bell   // the branch has, or a peer has come

	mu       sync.Mutex // never held while calling the network or the branch
	couriers map[string]*courier
	reports  map[int64]*Report              // of the letters whose Send still waits
	lanes    map[protocol.Key]chan struct{} // the streams open to each peer
	visitors map[protocol.Key]int           // and from each; strangers are under the zero key
	waiting  map[protocol.Key]bool          // peers that have mail for a device that was away
}

// Open starts an office, and goes on with what its outbox holds. Call it before the network starts.
func Open(config Config) (*Office, error) {
	o := &Office{
		config: config, self: config.Network.Self(), signer: msg.Ed25519(config.Store.Signer()),
		seen: replay.Open(config.Store, seenPrefix, Keep), changed: work.NewBell(),
		couriers: map[string]*courier{}, reports: map[int64]*Report{},
		lanes: map[protocol.Key]chan struct{}{}, visitors: map[protocol.Key]int{}, waiting: map[protocol.Key]bool{},
	}
	o.ctx, o.stop = context.WithCancel(context.Background())
	err := o.openDirectory()
	if err == nil {
		err = o.resume()
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	config.Network.Host().SetStreamHandler(streamProtocol, o.acceptStream)
	config.Network.Watch(o.watch)
	o.tasks.Go(func() { work.Persist(o.ctx, o.changed, o.announce) })
	return o, nil
}

// Close returns when all of the office's goroutines have ended. What is not delivered stays in the outbox.
func (o *Office) Close() error {
	o.stop()
	o.tasks.Wait()
	return nil
}

// update is the store's, until the office closes: the one that takes its place would miss a later change.
func (o *Office) update(change func(*store.Tx) error) error {
	return o.tasks.Do(func() error { return o.config.Store.Update(change) })
}

func (o *Office) watch(peer protocol.Key, connected bool) {
	if connected {
		o.wake(peer)
		o.changed.Ring()
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.lanes, peer)
	delete(o.waiting, peer) // it tries again when it connects
}

// nodeOf returns the key of a DID that is known to be a node's, and so no device's.
func (o *Office) nodeOf(did msg.DID) (protocol.Key, bool) {
	key, ok := did.Key()
	net, book := o.config.Network, o.config.Reputation
	return key, ok && (key == o.self || net.Role(key) != member.None || net.IsConnected(key) ||
		book.Trusts(key) || book.Shuns(key) || o.directory.of(key) != nil)
}

// checkPlain refuses a message that is not mail.
func checkPlain(m *msg.Message) error {
	if msg.IsReserved(m.Type) {
		return protocol.WrongType.Errorf("the type %q is reserved for tasks and hubs, and cannot be sent as a message", m.Type)
	} else if m.Recipient == msg.Anyone {
		return protocol.Mismatch.Errorf("a message is for a DID or a group, not for *")
	} else if msg.Depth(m.Bytes()) > maxDepth {
		return protocol.TooLarge.Errorf("a message nests at most %d deep", maxDepth)
	}
	return nil
}
