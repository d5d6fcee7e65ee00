// Package call is the one path that every call takes, whichever front it came in
// by and whichever backend serves it.
//
// The consumer's half (consumer.go) chooses a provider, sends the order, checks
// the receipt and writes the ledger. The provider's half (provider.go) admits
// the caller, checks the request, runs the tool, and signs. A carrier joins them.
package call

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// Config is the parts of a node that the path runs on.
type Config struct {
	Store      *store.Store
	Network    *network.Network
	Discovery  *discovery.Discovery
	Reputation *reputation.Book
	Shelf      *Shelf
	Wallet     *pay.Wallet
	Deals      *deal.Book
	Receipts   Publishing
	Gateways   []link.Place // that the operator named, and agents may call through
	Log        *slog.Logger
	Traffic    *Traffic
	// Rerouted is called when a call has changed who may get a bare name. It must not block.
	Rerouted func()
}

// A Path makes calls and serves them. It is safe for concurrent use.
type Path struct {
	Config
	self protocol.Key

	remote, local *streams // the carriers to other nodes, and to this one
	web           *web
	gates         *via.Pool
	choices       *choices
	running       allowance
	relayedBytes  atomic.Int64 // of large requests that came through gateways
	turns         work.Turns
	unanswered    work.Bell // rings when a purchase may be open with no call under way
	surveyed      sync.Once // Reachable has waited for one search

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks work.Group
}

// Open starts to serve the shelf's tools.
func Open(config Config) *Path {
	p := &Path{Config: config, self: config.Store.Signer().Key(), choices: newChoices(), web: newWeb(config.Store.Signer())}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	p.remote, p.local = newStreams(p.dialPeer), newStreams(p.dialSelf)
	p.gates = via.NewPool(via.Config{Store: p.Store, Network: p.Network, Reach: p.Discovery.Reach, Learned: p.Reputation.Reconsider})
	p.Network.Host().SetStreamHandler(callProtocol, p.acceptPeer)
	p.tasks.Go(p.sweepMemos)

	p.unanswered = work.NewBell()
	p.Network.Host().SetStreamHandler(payProtocol, p.acceptQuestion)
	p.Wallet.Attach(p.askWallet)
	p.Wallet.AttachWeb(p.fetchChange)
	p.Network.Watch(func(_ protocol.Key, connected bool) {
		if connected {
			p.unanswered.Ring()
			p.Wallet.Resume()
		}
	})
	p.unanswered.Ring()
	p.tasks.Go(p.inquire)
	return p
}

// Close cancels the calls under way, and returns when their handlers have.
func (p *Path) Close() error {
	p.tasks.Stop()
	p.stop(errStopped())
	p.remote.close()
	p.local.close()
	p.gates.Close()
	p.tasks.Wait()
	p.web.transport.CloseIdleConnections()
	return nil
}

// knows reports whether key is more to this node than a stranger.
func (p *Path) knows(key protocol.Key) bool {
	return key == p.self || p.Reputation.Knows(key)
}

// shuns reports whether key is blocked, kicked or revoked. A node that is so itself still has its own tools.
func (p *Path) shuns(key protocol.Key) bool { return key != p.self && p.Reputation.Shuns(key) }
