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
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/cashu"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// A Node is safe for concurrent use. When it moves to another network its parts
// are opened afresh, so ask for them again rather than keep them.
type Node struct {
	store  *store.Store
	log    *slog.Logger
	stay   atomic.Pointer[stay]
	agents *access.Agents
	reach  work.Signal // fires when the tools that an agent can call may have changed

	approvals *access.Approvals
	hub       *hub.Hub
	deals     *deal.Book
	wallet    *pay.Wallet
	ecash     *cashu.Wallet
	lightning *l402.Rail
	traffic   call.Traffic

	moving sync.RWMutex // held while the node moves or closes, and for reading while the shelf changes
	config Config
	closed bool
}

// Open starts a node. It returns when the node is listening, and does not wait
// for peers that are down. ctx bounds the start only.
func Open(ctx context.Context, config Config) (_ *Node, err error) {
	if err := cmp.Or(config.Check(), ctx.Err()); err != nil {
		return nil, err
	}
	n := &Node{config: config, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler))}
	n.traffic.Watch = config.Watch
	if config.InMemory {
		n.store, err = store.OpenMemory(nil, store.Options{Log: n.log, FS: config.FS})
	} else {
		n.store, err = store.Open(config.Dir, store.Options{Log: n.log, FS: config.FS, Lean: config.Hub})
	}
	if err != nil {
		return nil, err
	}
	n.approvals = access.OpenApprovals(n.store)
	if n.deals, err = deal.Open(n.store); err == nil {
		err = n.openWallet()
	}
	if err != nil {
		n.store.Close()
		return nil, err
	}
	if n.agents, err = access.Open(n.store, n.reach.Fire); err == nil {
		err = n.openHub()
	}
	if err == nil {
		err = n.begin(ctx, func(*stay) error {
			if config.Prepare == nil {
				return nil
			}
			return config.Prepare(n)
		})
	}
	if err != nil {
		n.wallet.Close()
		n.store.Close()
		return nil, err
	}
	return n, nil
}

// Close cancels the calls under way, and returns when every goroutine of the node
// has ended. It is safe to call twice.
func (n *Node) Close() error {
	n.moving.Lock()
	defer n.moving.Unlock()
	n.closed = true
	return errors.Join(n.stay.Load().close(), n.wallet.Close(), n.store.Close())
}

// Err returns the failure of the disk that has stopped the node from making and
// taking calls, if there has been one.
func (n *Node) Err() error { return n.store.Err() }

// Uptime returns how long the node has run in all its starts. No change of the clock moves it.
func (n *Node) Uptime() time.Duration { return n.store.Uptime() }

// Key returns the node's identity.
func (n *Node) Key() protocol.Key { return n.store.Signer().Key() }

// Addrs returns the node's addresses, as another node's Config.Peers takes them.
func (n *Node) Addrs() []string { return n.Network().DialAddrs() }

// Ledger returns the record of the calls that the node made and served.
func (n *Node) Ledger() *store.Ledger { return n.store.Ledger() }

// Network returns the node's connections.
func (n *Node) Network() *network.Network { return n.stay.Load().network }

// Discovery returns the node's catalogue and its place in the DHT.
func (n *Node) Discovery() *discovery.Discovery { return n.stay.Load().discovery }

// Reputation returns whom the node trusts, and where others stand with it.
func (n *Node) Reputation() *reputation.Book { return n.stay.Load().reputation }

// Agents returns the node's agents, with their tokens and grants.
func (n *Node) Agents() *access.Agents { return n.agents }

// Approvals returns the questions that wait for the operator.
func (n *Node) Approvals() *access.Approvals { return n.approvals }

// Deals returns the prices that the node has agreed with others.
func (n *Node) Deals() *deal.Book { return n.deals }

// Wallet returns the node's money: its budgets, balances and rails.
func (n *Node) Wallet() *pay.Wallet { return n.wallet }

// Shelf returns the tools that the node shares.
func (n *Node) Shelf() *call.Shelf { return n.stay.Load().shelf }
