// Package node is Souk as a library: a peer that shares tools, finds and calls
// other peers' tools, keeps signed receipts, and works out whom to trust.
//
// A Node wires its parts together and hands them out. It leaves globals, the
// environment and printing alone, so many nodes fit in one process.
package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// A Node is safe for concurrent use.
type Node struct {
	store      *store.Store
	network    *network.Network
	reputation *reputation.Book
	ratings    *replica.Set
	shelf      *call.Shelf
	discovery  *discovery.Discovery
	path       *call.Path

	parts []io.Closer // in the order they were opened
	close func() error
}

// Open starts a node. It returns when the node is listening, and does not wait
// for peers that are down. ctx bounds the start only.
func Open(ctx context.Context, config Config) (*Node, error) {
	if err := cmp.Or(config.Check(), ctx.Err()); err != nil {
		return nil, err
	}
	n := new(Node)
	n.close = sync.OnceValue(func() (err error) {
		for _, part := range slices.Backward(n.parts) {
			err = errors.Join(err, part.Close())
		}
		return err
	})
	if err := n.start(ctx, config); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, config Config) (err error) {
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.InMemory {
		n.store, err = store.OpenMemory(nil, store.Options{Log: log})
	} else {
		n.store, err = store.Open(config.Dir, store.Options{Log: log})
	}
	if err != nil {
		return err
	}
	n.parts = append(n.parts, n.store)

	if n.network, err = network.Open(config.network(), n.store, log); err != nil {
		return err
	}
	n.parts = append(n.parts, n.network)

	if err := n.openReputation(ctx, log); err != nil {
		return err
	}

	n.shelf = call.NewShelf(n.network, log, func() { n.discovery.Changed() })
	n.discovery, err = discovery.Open(discovery.Config{
		Network: n.network, Store: n.store, Log: log, Name: config.Name,
		Offered: n.shelf.Offered, Standing: n.reputation.Score, Contacts: n.trustedKeys,
	})
	if err != nil {
		return err
	}
	n.path = call.Open(call.Config{
		Store: n.store, Network: n.network, Discovery: n.discovery, Reputation: n.reputation,
		Shelf: n.shelf, Receipts: config.Receipts, Log: log,
	})
	n.parts = append(n.parts, n.shelf, n.discovery, n.path)

	if config.Prepare != nil {
		if err := config.Prepare(n); err != nil {
			return err
		}
	}
	return n.network.Start(ctx)
}

// openReputation opens the book, and keeps its ratings alike with the network's.
func (n *Node) openReputation(ctx context.Context, log *slog.Logger) (err error) {
	if n.reputation, err = reputation.Open(n.store, n.network.ID(), log); err != nil {
		return err
	}
	n.parts = append(n.parts, n.reputation)
	sets, err := replica.Open(n.network, n.store, log)
	if err != nil {
		return err
	}
	n.parts = append(n.parts, sets)
	n.ratings, err = sets.Register(replica.Kind{
		Name: "ratings", MaxSize: ahp.MaxAnchoredRating,
		Open: n.reputation.OpenRecord, Favoured: n.reputation.HasVoice,
		Added: n.reputation.Added, Removed: n.reputation.Removed,
	})
	if err != nil {
		return err
	}
	n.reputation.WatchVoice(n.ratings.Reconsider)
	return n.reputation.Flush(ctx, n.ratings.Publish)
}

// Close cancels the calls under way, and returns when every goroutine of the node
// has ended. It is safe to call twice.
func (n *Node) Close() error { return n.close() }

// Err returns the failure of the disk that has stopped the node from making and
// taking calls, if there has been one.
func (n *Node) Err() error { return n.store.Err() }

// Key returns the node's identity.
func (n *Node) Key() protocol.Key { return n.network.Self() }

// Addrs returns the node's addresses, as another node's Config.Peers takes them.
func (n *Node) Addrs() []string { return n.network.DialAddrs() }

// Ledger returns the record of the calls that the node made and served.
func (n *Node) Ledger() *store.Ledger { return n.store.Ledger() }

// Network returns the node's connections.
func (n *Node) Network() *network.Network { return n.network }

// Discovery returns the node's catalogue and its place in the DHT.
func (n *Node) Discovery() *discovery.Discovery { return n.discovery }

// Reputation returns whom the node trusts, and where others stand with it.
func (n *Node) Reputation() *reputation.Book { return n.reputation }

// Shelf returns the tools that the node shares.
func (n *Node) Shelf() *call.Shelf { return n.shelf }
