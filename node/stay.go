package node

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/stall"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/reputation"
)

// A stay is the parts of a node that belong to one network. Opening them afresh
// for another is what keeps anything of the one from reaching the other.
type stay struct {
	network    *network.Network
	reputation *reputation.Book
	records    map[reputation.Kind]*replica.Set
	shelf      *call.Shelf
	discovery  *discovery.Discovery
	path       *call.Path
	desk       *negotiate.Desk
	mail       *mail.Office
	tasks      *task.Board
	gateway    *gateway.Gateway // nil unless the node is one
	stalls     *stall.Row       // nil unless the node registers with a gateway
	offered    work.Signal      // fires when the shelf or the node's keys may have changed

	parts []io.Closer // in the order they were opened
	close func() error

	leaving atomic.Bool   // a move closes it
	left    chan struct{} // closed when that move has ended
}

// begin opens the node's parts, lets prepare see them, and meets the network.
func (n *Node) begin(ctx context.Context, prepare func(*stay) error) error {
	s := &stay{left: make(chan struct{})}
	s.close = sync.OnceValue(func() (err error) {
		for _, part := range slices.Backward(s.parts) {
			err = errors.Join(err, part.Close())
		}
		return err
	})
	err := s.open(ctx, n)
	if err == nil {
		n.stay.Store(s)
		err = prepare(s)
		n.reach.Fire()
	}
	if err == nil {
		err = n.enterHub(s)
	}
	if err == nil {
		err = s.network.Start(ctx)
	}
	if err != nil {
		s.close()
		return err
	}
	s.tasks.Start()
	s.stalls.Start()
	return nil
}

func (s *stay) open(ctx context.Context, n *Node) (err error) {
	if s.network, err = network.Open(n.config.network(), n.store, n.log); err != nil {
		return err
	}
	s.parts = append(s.parts, s.network)
	s.reputation, err = reputation.Open(reputation.Config{
		Store: n.store, Network: s.network.ID(), Log: n.log, Policy: n.config.Policy, MoreGateways: n.knownGateways,
		Members: s.members, IsMember: s.network.IsMember, Barred: s.network.IsBarred,
	})
	if err != nil {
		return err
	}
	s.parts = append(s.parts, s.reputation)
	s.network.Favour(s.reputation.Trusts)
	sets, err := replica.Open(s.network, n.store, n.log)
	if err != nil {
		return err
	}
	s.parts = append(s.parts, sets)
	if err := s.replicate(ctx, sets, n.config.StrangersRatings); err != nil {
		return err
	}

	s.shelf = call.NewShelf(s.network, n.log, s.changed)
	s.discovery, err = discovery.Open(discovery.Config{
		Network: s.network, Store: n.store, Log: n.log, Name: n.config.Name,
		Offered: s.shelf.Offered, Standing: s.reputation.Score, Contacts: s.contacts, Listed: n.reach.Fire,
	})
	if err != nil {
		return err
	}
	s.reputation.WatchVoice(n.reach.Fire)
	s.reputation.WatchContacts(n.reach.Fire)
	s.network.WatchAddrs(s.changed)
	s.reputation.WatchVoice(s.offered.Fire)
	s.path = call.Open(call.Config{
		Store: n.store, Network: s.network, Discovery: s.discovery, Reputation: s.reputation,
		Shelf: s.shelf, Wallet: n.wallet, Deals: n.deals, Receipts: n.config.Receipts, Gateways: n.config.namedGateways(), Log: n.log,
		Traffic: &n.traffic, Rerouted: n.reach.Fire,
	})
	s.parts = append(s.parts, s.shelf, s.discovery, s.path)
	if err := s.openStalls(n); err != nil {
		return err
	}
	s.desk, err = negotiate.Open(negotiate.Config{
		Store: n.store, Network: s.network, Discovery: s.discovery, Reputation: s.reputation,
		Agents: n.agents, Approvals: n.approvals, Deals: n.deals, Log: n.log, CheckMeter: s.shelf.CheckMeter,
		Agreed: n.reach.Fire, Next: func(ctx context.Context) *negotiate.Desk { return n.deskAfter(ctx, s) },
	})
	if err != nil {
		return err
	}
	s.parts = append(s.parts, s.desk)
	if s.tasks, err = task.Open(task.Config{Path: s.path, Agents: n.agents}); err != nil {
		return err
	}
	s.parts = append(s.parts, s.tasks)
	s.mail, err = mail.Open(mail.Config{
		Store: n.store, Network: s.network, Replica: sets, Discovery: s.discovery, Reputation: s.reputation, Log: n.log,
	})
	if err != nil {
		return err
	}
	s.parts = append(s.parts, s.mail)
	s.openGateway(n)
	return nil
}

// changed follows a change of what the node offers, or of how it is reached.
func (s *stay) changed() {
	s.discovery.Changed()
	s.offered.Fire()
}

// contacts returns the keys that a wide search asks directly.
func (s *stay) contacts() (keys []protocol.Key) {
	for _, contact := range s.reputation.Trusted() {
		if !s.reputation.Shuns(contact.Key) {
			keys = append(keys, contact.Key)
		}
	}
	return keys
}

// members returns those of a private network, but for its guests.
func (s *stay) members() (keys []protocol.Key) {
	for _, m := range s.network.Members() {
		if m.Role >= member.Member {
			keys = append(keys, m.Key)
		}
	}
	return keys
}
