// Package hub serves devices that are too small for libp2p: it keeps their registry, shares
// their capabilities as tools, and runs their tasks and passes on their messages.
//
// It knows no transport. A front hands it envelopes with the Link that they came by, and
// docs/hub.md says what they mean.
package hub

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

const (
	devicePrefix = "/hub/device/" // DID: the Declaration that holds
	signedPrefix = "/hub/signed/" // DID: its register, which shows other nodes that it is here
	deniedPrefix = "/hub/denied/" // DID: denial
	marksKey     = "/hub/marks"   // mark by DID
	owedPrefix   = "/hub/owed/"   // requestKey: owed
	donePrefix   = "/hub/done/"   // requestKey: the ending of a task or a message
	orderPrefix  = "/hub/order/"  // the memory of tasks and messages
	askedPrefix  = "/hub/asked/"  // the memory of what does no harm if it is handled twice
)

// Config is the parts of a node that the hub keeps for as long as the node is open.
type Config struct {
	Store     *store.Store
	Agents    *access.Agents
	Approvals *access.Approvals
	Log       *slog.Logger
}

// Parts is those that belong to one network.
type Parts struct {
	Network *network.Network
	Shelf   *call.Shelf
	Path    *call.Path
	Tasks   *task.Board
	Mail    *mail.Office
}

// A Hub is safe for concurrent use. It and its links outlast the node's moves.
type Hub struct {
	config Config
	log    *slog.Logger
	signer *msg.Signer
	stay   atomic.Pointer[stay]

	orders, asked *replay.Memory
	done          store.Recent
	newcomers     *rate.Limiter
	turns         work.Turns
	held          atomic.Int64 // bytes in the devices' mailboxes

	editing sync.Mutex // held, before mu, while a device is added, changed, removed or shelved

	mu        sync.Mutex
	devices   map[msg.DID]*device // approved or not
	sockets   map[Link]*socket
	unsaved   bool // a mark has changed
	owed      map[string]*owed
	relaying  map[string]bool // by requestKey
	exchanges map[exchangeKey]*exchange
}

// Open loads the registry. The hub does nothing until Enter.
func Open(config Config) (*Hub, error) {
	h := &Hub{
		config: config, log: config.Log, signer: msg.Ed25519(config.Store.Signer()),
		orders: replay.Open(config.Store, orderPrefix, retryFor), asked: replay.Open(config.Store, askedPrefix, 0),
		done:      store.Recent{Prefix: donePrefix, Life: retryFor},
		newcomers: rate.NewLimiter(newcomerRate, newcomerBurst),
		devices:   map[msg.DID]*device{}, sockets: map[Link]*socket{}, owed: map[string]*owed{},
		relaying: map[string]bool{}, exchanges: map[exchangeKey]*exchange{},
	}
	if err := h.load(); err != nil {
		return nil, err
	}
	config.Approvals.Handle(ApprovalKind, h.decide)
	return h, nil
}

// DID returns the hub's, which is its node's.
func (h *Hub) DID() msg.DID { return h.signer.DID() }

// A stay is the hub's time in one network.
type stay struct {
	Parts
	ctx  context.Context
	work work.Group
}

// Enter starts to serve in a network, until leave is called.
func (h *Hub) Enter(parts Parts) (leave func() error, _ error) {
	ctx, stop := context.WithCancel(context.Background())
	s := &stay{Parts: parts, ctx: ctx}
	leave = func() error {
		s.work.Stop()
		stop()
		s.work.Wait()
		return h.saveMarks()
	}
	h.editing.Lock()
	defer h.editing.Unlock()
	for _, d := range h.all() {
		h.shelve(s, d)
	}
	s.Mail.Attach(branch{h})
	if err := h.resume(s); err != nil {
		leave()
		return nil, err
	}
	h.stay.Store(s)
	s.work.Go(func() { h.sweep(s) })
	return leave, nil
}

// enter admits work that leaving waits for. It must end with s.work.Done.
func (h *Hub) enter() (*stay, error) {
	if s := h.stay.Load(); s != nil && s.work.Enter() {
		return s, nil
	}
	return nil, errAway()
}

func errAway() error {
	return protocol.Unavailable.Errorf("the hub is starting, stopping, or moving to another network")
}

// sweep is the one timer of all devices that are online.
func (h *Hub) sweep(s *stay) {
	for saved := time.Now(); work.Pause(s.ctx, sweepEvery); {
		all := h.all()
		for _, d := range all {
			d.box.withdraw("")
		}
		h.reshelve(s, all...)
		if time.Since(saved) >= saveEvery {
			saved = time.Now()
			if err := h.saveMarks(); err != nil {
				h.log.Warn("the hub could not record when its devices were last seen", "error", err)
			}
		}
	}
}
