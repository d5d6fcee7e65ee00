// Package stall is a provider's presence at gateways (AHP 7.1): it keeps a link to each, registers
// there the tools that it may, hands their calls to the call path, and collects what they earn.
package stall

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// Defaults and limits.
const (
	DefaultMaxFee     = 10 * ahp.Percent
	DefaultWithdrawAt = 1000 * protocol.Sat
	MaxGateways       = 16
)

// How long a stall waits before it dials again.
const (
	firstWait = 100 * time.Millisecond
	lastWait  = 30 * time.Second
)

// Config says where a node registers, and on what terms.
type Config struct {
	Path   *call.Path
	Places []link.Place
	Name   string

	MaxFee     ahp.Fee         // no tool is registered with a gateway that takes more
	WithdrawAt protocol.Amount // earnings at one gateway that are fetched unasked

	// Changed fires when the shelf or the node's keys may have changed.
	Changed *work.Signal
}

// A Row is all of a node's stalls.
type Row struct {
	config Config
	stalls []*stall
	keys   cargo.Keyring
	linked sync.Map // the keys of the gateways that a stall has a link to

	ctx   context.Context
	stop  context.CancelFunc
	tasks work.Group
}

// A stall is the node's place at one gateway.
type stall struct {
	*call.Path
	row   *Row
	place link.Place

	reachable work.Bell // the gateway has connected
	unsettled work.Bell // a paid call has ended with no settlement
	earned    work.Bell

	owed atomic.Int64 // about how many such calls there are

	mu     sync.Mutex
	status Status
}

// Open returns stalls that dial nobody until Start.
func Open(config Config) *Row {
	r := &Row{config: config}
	r.ctx, r.stop = context.WithCancel(context.Background())
	for _, place := range config.Places {
		s := &stall{
			Path: config.Path, row: r, place: place, reachable: work.NewBell(), unsettled: work.NewBell(), earned: work.NewBell(),
			status: Status{Place: place.String(), Gateway: place.Key, Since: time.Now()},
		}
		s.Network.Watch(func(peer protocol.Key, connected bool) {
			if connected && peer == place.Key {
				s.reachable.Ring()
			}
		})
		r.stalls = append(r.stalls, s)
	}
	return r
}

// Start keeps the node registered until Close. It waits for nobody. r may be nil.
func (r *Row) Start() {
	if r == nil {
		return
	}
	for _, s := range r.stalls {
		r.tasks.Go(s.keep)
	}
}

// Close ends the links. The call path must be closed first, or its calls are waited for.
func (r *Row) Close() error {
	r.stop()
	r.tasks.Wait()
	return nil
}

// keep dials the gateway again whenever its link has ended.
func (s *stall) keep() {
	ctx := s.row.ctx
	for wait := firstWait; ; wait = min(2*wait, lastWait) {
		err := s.attend(ctx)
		if ctx.Err() != nil {
			return
		}
		was := s.report(func(now *Status) { now.Registered, now.Tools, now.Problem = false, nil, err.Error() })
		if was.Registered {
			wait = firstWait
		}
		if was.Problem != err.Error() {
			s.Log.Warn("the node is not registered with a gateway", "gateway", s.place, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.reachable:
		case <-time.After(wait/2 + rand.N(wait/2)):
		}
	}
}

// attend serves one link, and says why it has ended.
func (s *stall) attend(ctx context.Context) error {
	if s.place.URL == "" {
		if s.place.Key == s.Network.Self() {
			return errors.New("a gateway cannot register with itself")
		} else if err := s.Discovery.Reach(ctx, s.place.Key); err != nil {
			return err
		}
	}
	l, err := link.Dial(ctx, s.Network, s.place, link.RoleRegister, s.Store.Signer())
	if err != nil {
		return err
	}
	defer l.Close()
	s.report(func(now *Status) { now.Gateway, now.Fee = l.Peer, l.Hello.Fee.String() })
	if _, twice := s.row.linked.LoadOrStore(l.Peer, true); twice {
		return protocol.Conflict.Errorf("the node is registered with %s under another address", l.Peer.Short())
	}
	defer s.row.linked.Delete(l.Peer)
	if err := s.RememberGateway(link.Place{Key: l.Peer, URL: s.place.URL}); err != nil {
		return err
	}
	if most := s.row.config.MaxFee; l.Hello.Fee > most {
		s.inquire(ctx, l) // what it owes from before, it still owes
		return protocol.PriceChanged.Errorf("its fee is %v, and this node accepts at most %v", l.Hello.Fee, most)
	}

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { l.Close() })
	tasks.Go(func() { s.takeCalls(l) })
	tasks.Go(func() { s.keepInquiring(ctx, l) })
	tasks.Go(func() { s.keepWithdrawing(ctx, l.Peer) })
	return s.keepRegistered(ctx, l)
}
