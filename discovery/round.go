package discovery

import (
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/protocol"
)

const (
	// A peer is slow when it takes four times as long as answers lately have,
	// within these bounds.
	minPatience = 500 * time.Millisecond
	maxPatience = 3 * time.Second

	// hedge is how long work stands still before it goes on by other ways too.
	hedge = minPatience / 2

	requestTimeout = 10 * time.Second // after the patience, until a slow request is given up
	grudge         = time.Minute      // for which a slow peer is not waited for again
)

var errSlow = errors.New("it did not answer in time")

// pace is what the node has learnt of how long peers take.
type pace struct {
	slow *lru.Cache[protocol.Key, time.Time] // when each was slow, unless it has answered since
	lost *lru.Cache[protocol.Key, time.Time] // when a search last had to look for each

	mu    sync.Mutex
	usual time.Duration
}

func (p *pace) init() {
	p.slow, p.lost = newCache[protocol.Key, time.Time](), newCache[protocol.Key, time.Time]()
}

func (p *pace) patience() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(max(4*p.usual, minPatience), maxPatience)
}

func (p *pace) answered(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usual += (min(took, maxPatience) - p.usual) / 8
}

func (p *pace) forgive(key protocol.Key) {
	p.slow.Remove(key)
	p.lost.Remove(key)
}

// lately reports whether key was noted in cache less than a grudge ago.
func lately(cache *lru.Cache[protocol.Key, time.Time], key protocol.Key) bool {
	when, ok := cache.Peek(key)
	return ok && time.Since(when) < grudge
}

// A round is a set of concurrent requests that waits for no slow peer. Their
// outcomes are handled one at a time, in the goroutine that calls run, and may
// send more.
type round struct {
	*Discovery
	patience time.Duration
	insist   bool // wait even for peers that were slow before

	events  chan func()
	over    chan struct{}
	awaited int  // requests that are neither answered nor slow
	gaveUp  bool // a request was waited for in vain
}

func (d *Discovery) newRound() *round {
	return &round{Discovery: d, patience: d.pace.patience(), events: make(chan func()), over: make(chan struct{})}
}

// persist calls try with a round. If that found nothing and gave up on a peer, it
// tries once more with greater patience: a late answer beats a wrong "not found".
func (d *Discovery) persist(ctx context.Context, try func(*round) (found bool)) {
	d.awaitStart(ctx)
	first := d.newRound()
	if !try(first) && first.gaveUp && ctx.Err() == nil {
		second := d.newRound()
		second.patience, second.insist = 2*first.patience, true
		try(second)
	}
}

// send runs request, and calls done with its error. If the peer is slow, done is
// first called with errSlow.
func (r *round) send(to protocol.Key, request func(context.Context) error, done func(error)) {
	r.sendWithin(r.patienceFor(to), to, request, done)
}

func (r *round) patienceFor(key protocol.Key) time.Duration {
	if !r.insist && lately(r.pace.slow, key) {
		return 0
	}
	return r.patience
}

// sendWithin is send with a patience of its own. The request outlives the round,
// so that the node learns whether a slow peer is dead.
func (r *round) sendWithin(patience time.Duration, to protocol.Key, request func(context.Context) error, done func(error)) {
	r.awaited++
	result := make(chan error, 1)
	r.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, patience+requestTimeout)
		defer cancel()
		start := time.Now()
		err := request(ctx)
		if err == nil {
			r.pace.answered(time.Since(start))
		}
		result <- err
	})
	r.tasks.Go(func() {
		select {
		case err := <-result:
			if err == nil {
				r.pace.forgive(to)
			}
			r.post(func() { r.awaited--; done(err) })
			return
		case <-time.After(patience):
		}
		r.pace.slow.Add(to, time.Now())
		r.post(func() {
			r.awaited--
			r.gaveUp = r.gaveUp || patience > 0
			done(errSlow)
		})
		select {
		case err := <-result:
			if err == nil {
				r.pace.forgive(to)
			}
			r.post(func() { done(err) })
		case <-r.ctx.Done():
		}
	})
}

// every has run call tick once in each period.
func (r *round) every(period time.Duration, tick func()) {
	r.tasks.Go(func() {
		for {
			select {
			case <-time.After(period):
				r.post(tick)
			case <-r.over:
				return
			case <-r.ctx.Done():
				return
			}
		}
	})
}

// post has run call event, unless the round is over first.
func (r *round) post(event func()) {
	select {
	case r.events <- event:
	case <-r.over:
	case <-r.ctx.Done():
	}
}

// run handles outcomes until none is awaited, or enough, if given, says so.
func (r *round) run(ctx context.Context, enough func() bool) {
	defer close(r.over)
	for r.awaited > 0 && (enough == nil || !enough()) {
		select {
		case event := <-r.events:
			event()
		case <-ctx.Done():
			return
		case <-r.ctx.Done():
			return
		}
	}
}
