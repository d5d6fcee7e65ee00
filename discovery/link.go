package discovery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	maxRemembered = 1024 // peers in each cache of facts about peers
	maxAddr       = 256  // bytes of an address that is remembered

	minRefetch = 100 * time.Millisecond // after a fetch failed; it doubles
	maxRefetch = 10 * time.Minute

	// A peer's word that it changed is followed up this often a second, after a burst.
	staleRate, staleBurst = 10, 20
	// Large manifests are fetched on such word at so many bytes a second, from all peers together.
	largeManifest, bulkRate, bulkBurst = 64 << 10, 1 << 20, 2 * ahp.MaxManifest

	newcomerWait = 250 * time.Millisecond
)

var errGone = errors.New("the connection ended")

// newCache returns a cache of facts about peers.
func newCache[K comparable, V any]() *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](maxRemembered) // fails only for a size below 1
	return cache
}

// links are the node's connected peers.
type links struct {
	// moments orders requests. A clock would not: it may stand still or jump.
	moments atomic.Int64
	met     chan struct{} // closed at the first connection
	addrs   *lru.Cache[protocol.Key, []string]
	bulk    *rate.Limiter
	early   sync.Map // by key, the *earlyRequest for a manifest that the peer's link is to take over

	mu    sync.Mutex
	byKey map[protocol.Key]*link
}

// A link keeps one peer's entry in the catalogue current, from the peer's latest
// connection until it has none.
type link struct {
	key     protocol.Key
	ctx     context.Context
	stop    context.CancelFunc
	started time.Time
	tried   chan struct{} // closed after the first fetch
	wanted  work.Bell     // someone here waits for a fetch
	stale   work.Bell     // the peer says that it changed
	size    int           // of the manifest that it last sent; only follow uses it

	*viewer

	mu           sync.Mutex
	latest, next *fetching
}

// A viewer is a connected peer as one who fetches the node's manifest. It lasts
// from one link to the next.
type viewer struct {
	serving chan struct{}                 // full while it is being answered
	shown   atomic.Pointer[protocol.Hash] // of the manifest that it holds
}

// A fetching is one request for a manifest, which any number may wait for.
type fetching struct {
	moment int64
	done   chan struct{}
	entry  *entry
	err    error
}

func newFetching() *fetching { return &fetching{done: make(chan struct{})} }

func (ls *links) init() {
	ls.bulk = rate.NewLimiter(bulkRate, bulkBurst)
	ls.met, ls.addrs, ls.byKey = make(chan struct{}), newCache[protocol.Key, []string](), map[protocol.Key]*link{}
}

// now returns a moment later than every one before it.
func (ls *links) now() int64 { return ls.moments.Add(1) }

func (ls *links) get(key protocol.Key) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byKey[key]
}

func (ls *links) all() []*link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Collect(maps.Values(ls.byKey))
}

// remember keeps a peer's addresses for when it is no longer connected.
func (ls *links) remember(m *ahp.Manifest) {
	ls.addrs.Add(m.Principal, slices.DeleteFunc(slices.Clone(m.Addrs), func(addr string) bool { return len(addr) > maxAddr }))
}

// watch starts a link afresh at every connection, since the peer may have restarted.
func (d *Discovery) watch(key protocol.Key, connected bool) {
	ls := &d.links
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.byKey) == 0 && connected {
		d.publisher.rejoin.Store(true)
	}
	old := ls.byKey[key]
	if old != nil {
		old.stop()
	}
	if !connected {
		delete(ls.byKey, key)
		d.catalogue.remove(key)
		return
	}
	select {
	case <-ls.met:
	default:
		close(ls.met)
	}
	l := &link{
		key: key, started: time.Now(), tried: make(chan struct{}), wanted: work.NewBell(), stale: work.NewBell(),
		viewer: &viewer{serving: make(chan struct{}, 1)}, next: newFetching(),
	}
	if old != nil {
		l.viewer = old.viewer
	}
	l.ctx, l.stop = context.WithCancel(d.ctx)
	ls.byKey[key] = l
	d.pace.forgive(key)
	d.tasks.Go(func() { d.follow(l) })
}

// isNeighbour reports whether a peer's manifest is worth holding unasked. In a large
// open network most connections serve one lookup, and to swap manifests on each
// would cost more than all the rest.
func (d *Discovery) isNeighbour(key protocol.Key) bool {
	id, table := key.PeerID(), d.kad.RoutingTable()
	return !d.net.IsOpen() || table.UsefulNewPeer(id) || table.Find(id) != "" ||
		table.Size() <= 2*bucketSize || slices.Contains(d.config.Contacts(), key)
}

// follow fetches a peer's manifest, a neighbour's at once and another's when it is
// wanted, and then again whenever there is cause.
func (d *Discovery) follow(l *link) {
	stranger := !d.links.addrs.Contains(l.key)
	tried := sync.OnceFunc(func() { close(l.tried) })
	defer tried()
	welcome := sync.OnceFunc(func() { d.welcome(l.key, stranger) })
	limiter := rate.NewLimiter(staleRate, staleBurst)
	if !d.isNeighbour(l.key) && d.catalogue.get(l.key) == nil {
		tried()
		select {
		case <-l.wanted:
		case <-l.stale:
		case <-l.ctx.Done():
		}
	}
	for backoff := minRefetch; l.ctx.Err() == nil; {
		var retry <-chan time.Time
		if err := d.update(l); err == nil {
			backoff = minRefetch
			welcome()
		} else {
			if _, refused := errors.AsType[*protocol.Problem](err); refused && backoff == minRefetch {
				d.config.Log.Warn("a peer's manifest was refused", "peer", l.key, "error", err)
			}
			retry, backoff = time.After(jitter(backoff)), min(2*backoff, maxRefetch)
		}
		tried()
		select {
		case <-l.wanted:
		case <-l.stale:
			limiter.Wait(l.ctx) // fails only when the link ends
			d.links.awaitTurn(l)
		case <-retry:
		case <-l.ctx.Done():
		}
	}
}

// awaitTurn puts off fetching a large manifest that nobody here waits for.
func (ls *links) awaitTurn(l *link) {
	if l.size > largeManifest {
		turn := ls.bulk.ReserveN(time.Now(), l.size)
		select {
		case <-time.After(turn.Delay()):
		case <-l.wanted:
			turn.Cancel()
		case <-l.ctx.Done():
			turn.Cancel()
		}
	}
}

// update fetches once, for all who wait. A peer that fails to answer is not listed.
func (d *Discovery) update(l *link) error {
	l.mu.Lock()
	f := l.next
	f.moment, l.latest, l.next = d.links.now(), f, newFetching()
	select {
	case <-l.wanted:
	default:
	}
	l.mu.Unlock()
	defer close(f.done)

	held := d.catalogue.get(l.key)
	f.entry, f.err = d.fetch(l, held)

	d.links.mu.Lock()
	defer d.links.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
		f.entry, f.err = nil, errGone
	case f.err != nil:
		d.catalogue.remove(l.key)
	default:
		f.entry.confirmed.Store(f.moment)
		if d.catalogue.get(l.key) != f.entry {
			d.catalogue.put(f.entry)
		}
	}
	// The link must not keep alive an entry that the catalogue may drop for room.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = nil
	return f.err
}

// current returns a connected peer's entry, as it gave it when asked after since.
func (d *Discovery) current(ctx context.Context, key protocol.Key, since int64) (*entry, error) {
	for l := d.links.get(key); l != nil && d.ctx.Err() == nil; l = d.links.get(key) {
		if e := d.catalogue.get(key); e != nil && e.confirmed.Load() > since {
			return e, nil
		}
		l.mu.Lock()
		f := l.latest
		if f == nil || f.moment < since {
			f = l.next
			l.wanted.Ring()
		}
		l.mu.Unlock()
		select {
		case <-f.done:
			if f.err != errGone {
				return f.entry, f.err
			}
		case <-l.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errGone
}

// awaitNewcomers lets peers that connected a moment ago enter the routing table
// of a small network. Otherwise two nodes that join through this one at the same
// time would not learn of each other.
func (d *Discovery) awaitNewcomers() {
	for _, l := range d.links.all() {
		if left := newcomerWait - time.Since(l.started); left > 0 {
			select {
			case <-l.tried:
			case <-time.After(left):
			case <-d.ctx.Done():
			}
		}
	}
}
