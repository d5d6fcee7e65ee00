package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

const (
	// gossipHeadStart is the wait between a change and the catch-up that makes
	// sure of it. By then gossip has mostly arrived, and the sets are equal.
	gossipHeadStart = 200 * time.Millisecond

	retries    = 4 // of a failed catch-up, before it is left to the timer
	firstRetry = 250 * time.Millisecond

	// maxDeparted is how many peers are remembered after they leave, so that one
	// who comes back finds its allowance as it left it.
	maxDeparted = 512
)

// A peer is a node that is connected, or was.
type peer struct {
	key             protocol.Key
	begun, answered *rate.Limiter // catch-ups
	opening         chan struct{} // full while a catch-up is exchanging sums

	// Guarded by Replica.mu.
	links    map[*Set]*link
	due      bool // a catch-up is waiting to begin
	failures int  // in a row
}

// A link is what passes between one set and one peer.
type link struct {
	peer      *peer
	set       *Set
	allowance allowance
	settled   atomic.Pointer[settled]

	// Guarded by Replica.mu.
	walking bool
	again   bool // a catch-up is to follow the walk
}

func (r *Replica) notePeer(key protocol.Key, connected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.peers[key]
	if p == nil {
		p, _ = r.departed.Peek(key)
	}
	if p == nil {
		p = &peer{
			key:      key,
			begun:    rate.NewLimiter(beginRate, beginBurst),
			answered: rate.NewLimiter(answerRate, answerBurst),
			opening:  make(chan struct{}, 1),
			links:    map[*Set]*link{},
		}
	}
	if p.failures = 0; connected {
		r.departed.Remove(key)
		r.peers[key] = p
	} else {
		delete(r.peers, key)
		r.departed.Add(key, p)
		for _, s := range r.sets {
			s.unprotect(key)
		}
	}
	r.schedule(p, 0)
}

// enter admits one task on behalf of a peer, which must end with r.tasks.Done. It
// returns nil if the peer is gone or the replica closed.
func (r *Replica) enter(key protocol.Key) *peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.peers[key]; p != nil && r.tasks.Enter() {
		return p
	}
	return nil
}

func (r *Replica) link(p *peer, s *Set) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.links[s] == nil {
		p.links[s] = &link{peer: p, set: s, allowance: newAllowance(1)}
	}
	return p.links[s]
}

// claim reports whether a walk may begin, which must then end with release.
func (l *link) claim() bool {
	l.set.r.mu.Lock()
	defer l.set.r.mu.Unlock()
	l.walking, l.again = true, l.walking
	return !l.again
}

func (l *link) release() {
	r := l.set.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.walking = false; l.again {
		r.schedule(l.peer, gossipHeadStart)
	}
}

// askBack catches up with a peer that has shown news. If a walk is under way it
// waits for that, or the two nodes would prompt each other for as long as it lasts.
func (l *link) askBack() {
	r := l.set.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.again = l.walking; !l.walking {
		r.schedule(l.peer, 0)
	}
}

// catchUpWithAll also passes changes on, since a peer that is shown a sum it does
// not know catches up in turn. Whoever brought the change can be left out.
func (r *Replica) catchUpWithAll(delay time.Duration, except ...*peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.peers {
		if !slices.Contains(except, p) {
			r.schedule(p, delay)
		}
	}
}

// schedule sees to it that a catch-up begins after now, if the peer is connected.
// It needs r.mu.
func (r *Replica) schedule(p *peer, delay time.Duration) {
	if !p.due && r.peers[p.key] == p {
		p.due = true
		r.tasks.Go(func() { r.catchUp(p, delay) })
	}
}

func (r *Replica) catchUp(p *peer, delay time.Duration) {
	if !work.Pause(r.ctx, delay) || p.begun.Wait(r.ctx) != nil {
		return
	}
	p.opening <- struct{}{} // whoever has it gives it up at Close
	opened := sync.OnceFunc(func() { <-p.opening })
	r.mu.Lock()
	p.due = false
	r.mu.Unlock()

	err := r.pull(r.ctx, p, opened)
	opened()
	if err == errOvertaking {
		return
	} else if err != nil {
		r.log.Debug("catch-up failed", "peer", p.key, "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		p.failures = 0
	} else if p.failures < retries {
		r.schedule(p, firstRetry<<p.failures)
		p.failures++
	}
}
