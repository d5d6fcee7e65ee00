// Package negotiate keeps a node's negotiations: logs in the form of ANP/0.1, held to the
// operator's mandate, which can end in a deal.
//
// Of the two sides the opener asks (opener.go) and the host answers and numbers the events
// (host.go). A way joins them. Operators and agents act through a Negotiator.
package negotiate

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// Config is the parts of a node that a desk runs on.
type Config struct {
	Store      *store.Store
	Network    *network.Network
	Discovery  *discovery.Discovery
	Reputation *reputation.Book
	Agents     *access.Agents
	Approvals  *access.Approvals
	Deals      *deal.Book
	Log        *slog.Logger
	// CheckMeter reports why this node could not charge a buyer for a tool at a price.
	CheckMeter func(name string, buyer protocol.Key, pricing tool.Pricing) error
	// Agreed is called when a deal has come into force. It must not block.
	Agreed func()
	// Next returns the desk that takes this one's place once it has closed, or nil if none does.
	Next func(context.Context) *Desk
}

// A Desk is all of a node's negotiations. It is safe for concurrent use.
type Desk struct {
	config Config
	signer *protocol.Signer
	self   protocol.Key
	nonces *replay.Memory // of signed requests over HTTP

	peers, web way

	mu       sync.RWMutex
	sessions map[string]*session // as they are on disk; an entry is replaced, never changed
	serving  map[protocol.Key]int

	admitting sync.Mutex // held from counting the sessions until the new one is among them
	editing   work.Turns // by session; never held while waiting for the network
	syncing   work.Turns // by session, for the opener's exchanges
	visiting  work.Turns // by peer, for deliveries in the background
	changed   work.Signal
	due       work.Bell // rings when something may be ready to deliver

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks work.Group
}

// Open loads the negotiations, answers peers, and delivers what was left unsent.
func Open(config Config) (*Desk, error) {
	signer := config.Store.Signer()
	d := &Desk{
		config: config, signer: signer, self: signer.Key(), due: work.NewBell(),
		nonces:   replay.Open(config.Store, noncePrefix, anp.NonceLife),
		sessions: map[string]*session{}, serving: map[protocol.Key]int{},
	}
	for s, err := range store.All[session](config.Store, sessionPrefix) {
		if err != nil {
			return nil, fmt.Errorf("load the negotiations: %w", err)
		}
		d.sessions[s.ID] = s
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.peers, d.web = peers{d}, newWebClient(d)
	config.Approvals.Handle(ApproveRegistration, d.decideRegistration)
	for _, kind := range []string{ApproveOffer, ApproveAcceptance, ApproveDeal} {
		config.Approvals.Handle(kind, d.decide)
	}
	config.Network.Host().SetStreamHandler(streamProtocol, d.acceptStream)
	config.Network.Watch(func(_ protocol.Key, connected bool) {
		if connected {
			d.due.Ring()
		}
	})
	d.due.Ring()
	d.tasks.Go(func() { work.Persist(d.ctx, d.due, d.deliverAll) })
	return d, nil
}

// Close returns when the desk's goroutines have ended. What is unsent stays on disk.
func (d *Desk) Close() error {
	d.tasks.Stop()
	d.stop()
	d.tasks.Wait()
	return nil
}

// update is the store's, until the desk closes: the one that takes its place would miss a later change.
func (d *Desk) update(change func(*store.Tx) error) error {
	return d.tasks.Do(func() error { return d.config.Store.Update(change) })
}

func (d *Desk) checkWelcome(key protocol.Key) error {
	if d.config.Reputation.Shuns(key) {
		return protocol.Forbidden.Errorf("%s does not negotiate with %s", d.self.Short(), key.Short())
	}
	return nil
}
