// Package gateway is the role of a node that relays calls, holds their payment and settles
// them, without seeing a request or a result (AHP 7). Providers and consumers dial it; its
// subpackages are the link and their two ends of a call.
package gateway

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

const (
	// DefaultFee is a gateway's unless its operator sets another.
	DefaultFee = 2 * ahp.Percent
	// Keeps is for how much of the node's running time a settlement can be fetched.
	Keeps = 30 * 24 * time.Hour
)

// Settings are the operator's choices. The zero value is fine.
type Settings struct {
	// Fee is taken from the provider's share of each call: DefaultFee, if nil.
	Fee *ahp.Fee
	// URL is the origin at which the gateway takes WebSockets, if it is to tell of one.
	URL string
}

// Check reports the first setting that cannot be right. s may be nil.
func (s *Settings) Check() error {
	if s == nil {
		return nil
	}
	if s.Fee != nil && (*s.Fee < 0 || *s.Fee > ahp.MaxFee) {
		return protocol.Malformed.Errorf("a gateway's fee is from 0%% to 100%%")
	}
	if s.URL == "" {
		return nil
	}
	place, err := link.ParsePlace(s.URL)
	if err == nil && !place.Key.IsZero() {
		return protocol.Malformed.Errorf("a gateway's own URL has no key in it")
	}
	return err
}

// Config is the parts of a node that a gateway runs on.
type Config struct {
	Settings
	Store      *store.Store
	Network    *network.Network
	Reputation *reputation.Book
	Wallet     *pay.Wallet
	Log        *slog.Logger
	Drain      *work.Drain // may be nil

	// Standing judges a provider by published ratings alone (AHP 9.5), and says how much
	// was settled in the calls that those are of.
	Standing func(provider protocol.Key) (_ reputation.Verdict, rated protocol.Amount)
	// Post takes a rating as the node's feed does.
	Post func(ctx context.Context, poster protocol.Key, rating []byte) (published bool, _ error)
}

// A Gateway is safe for concurrent use.
type Gateway struct {
	config Config
	self   protocol.Key
	fee    ahp.Fee
	limits limits

	greeting, addresses, links, sessions, relayed, listed, answers tally

	fromStrangers atomic.Int64 // their links' Arriving

	mu         sync.RWMutex
	stalls     map[protocol.Key][]*stall // by provider, the newest last
	selections *lru.Cache[string, int64] // how many there have been, by consumer and tool

	turns work.Turns // by call id: taken while a call runs

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks work.Group
}

// Open starts a gateway, which takes links over libp2p by itself, and others through Serve.
func Open(config Config) *Gateway { return open(config, usualLimits) }

func open(config Config, limits limits) *Gateway {
	g := &Gateway{config: config, self: config.Store.Signer().Key(), fee: DefaultFee, limits: limits, stalls: map[protocol.Key][]*stall{}}
	if config.Fee != nil {
		g.fee = *config.Fee
	}
	place, _ := link.ParsePlace(config.URL) // Check has read it
	g.config.URL = place.URL
	g.greeting.quota, g.addresses.quota, g.links.quota = limits.greeting, limits.addresses, limits.links
	g.sessions.quota, g.listed.quota, g.answers.quota = limits.sessions, limits.listed, limits.answers
	g.relayed.quota = limits.relayed
	g.selections, _ = lru.New[string, int64](4096)
	g.ctx, g.stop = context.WithCancel(context.Background())
	for _, role := range []link.Role{link.RoleRegister, link.RoleSession} {
		config.Network.Host().SetStreamHandler(role.Protocol(), func(s p2p.Stream) {
			g.serve(g.ctx, link.FromStream(config.Network, s), role, network.Remote(s), nil) // the peer is told why it fails
		})
	}
	g.tasks.Go(g.keepSwept)
	return g
}

// Close ends every link, refunds the calls under way, and returns when all that is done.
func (g *Gateway) Close() error {
	g.tasks.Stop()
	g.stop()
	g.tasks.Wait()
	return nil
}

// Terms returns what the gateway tells each party that links to it.
func (g *Gateway) Terms() link.Hello {
	return link.Hello{Gateway: g.self, Fee: g.fee, Rails: g.config.Wallet.Accepts(), Keeps: int64(g.limits.keeps / time.Second), URL: g.config.URL}
}

// serves refuses a key that the operator has blocked. Its money is still its own.
func (g *Gateway) serves(key protocol.Key) error {
	if g.config.Reputation.Shuns(key) {
		return protocol.Forbidden.Errorf("the gateway does not serve %s", key.Short())
	}
	return nil
}

func errNoLedger() error { return protocol.Unavailable.Errorf("the gateway cannot write its ledger") }

func errStopping() error { return protocol.Unavailable.Errorf("the gateway is stopping") }
