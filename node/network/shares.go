package network

import (
	"sync"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// A load is what streams take up: how many of them peers have opened, and the bytes of the
// large messages that are on their way in or out.
type load struct{ streams, bytes int }

// Each peer can count on its floor. What it takes beyond that comes from a pool: one for the
// peers that the node knows, and one for all strangers.
var (
	floor         = load{8, 256 << 10}
	strangersPool = load{1024, 128 << 20}
	knownPool     = load{4096, 512 << 20}
)

func (l load) plus(o load) load  { return load{l.streams + o.streams, l.bytes + o.bytes} }
func (l load) minus(o load) load { return load{l.streams - o.streams, l.bytes - o.bytes} }

func (l load) beyondFloor() load {
	return load{max(0, l.streams-floor.streams), max(0, l.bytes-floor.bytes)}
}

// shares keeps some peers from taking all that there is. libp2p's resource manager, which it
// stands in front of, limits each peer and the total, and a few keys can fill that.
type shares struct {
	p2p.ResourceManager
	knows func(peer.ID) bool

	mu               sync.Mutex
	holdings         map[peer.ID]*holding
	known, strangers load // drawn from each pool
}

// A holding is the load of one peer.
type holding struct {
	load
	pool *load // that it draws on
}

// take reports whether the peer has room for more, which give returns.
func (s *shares) take(id peer.ID, more load) bool {
	pool, size := &s.strangers, strangersPool
	if s.knows(id) {
		pool, size = &s.known, knownPool
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holdings[id]
	if h == nil {
		h = &holding{pool: pool}
	}
	draw := h.plus(more).beyondFloor().minus(h.beyondFloor())
	if after := pool.plus(draw); draw.streams > 0 && after.streams > size.streams || draw.bytes > 0 && after.bytes > size.bytes {
		return false
	}
	s.set(id, h, holding{h.plus(more), pool})
	return true
}

func (s *shares) give(id peer.ID, less load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holdings[id]; h != nil {
		s.set(id, h, holding{h.minus(less), h.pool})
	}
}

func (s *shares) set(id peer.ID, h *holding, to holding) {
	*h.pool = h.pool.minus(h.beyondFloor())
	*h = to
	*h.pool = h.pool.plus(h.beyondFloor())
	if s.holdings[id] = h; h.load == (load{}) {
		delete(s.holdings, id)
	}
}

// OpenStream implements p2p.ResourceManager.
func (s *shares) OpenStream(id peer.ID, direction p2p.Direction) (p2p.StreamManagementScope, error) {
	scope, err := s.ResourceManager.OpenStream(id, direction)
	if err != nil {
		return nil, err
	}
	counted := &sharedScope{StreamManagementScope: scope, shares: s, id: id}
	if direction == p2p.DirInbound && !counted.take(load{streams: 1}) {
		scope.Done()
		return nil, p2p.ErrResourceLimitExceeded
	}
	return counted, nil
}

// A sharedScope counts one stream in its peer's holding.
type sharedScope struct {
	p2p.StreamManagementScope
	shares *shares
	id     peer.ID

	mu   sync.Mutex
	held load
	done bool
}

func (s *sharedScope) take(more load) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done || !s.shares.take(s.id, more) {
		return false
	}
	s.held = s.held.plus(more)
	return true
}

func (s *sharedScope) ReserveMemory(bytes int, priority uint8) error {
	if err := s.StreamManagementScope.ReserveMemory(bytes, priority); err != nil {
		return err
	}
	if !s.take(load{bytes: bytes}) {
		s.StreamManagementScope.ReleaseMemory(bytes)
		return p2p.ErrResourceLimitExceeded
	}
	return nil
}

func (s *sharedScope) ReleaseMemory(bytes int) {
	s.StreamManagementScope.ReleaseMemory(bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	less := load{bytes: min(bytes, s.held.bytes)}
	s.shares.give(s.id, less)
	s.held = s.held.minus(less)
}

func (s *sharedScope) Done() {
	s.StreamManagementScope.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shares.give(s.id, s.held)
	s.held, s.done = load{}, true
}
