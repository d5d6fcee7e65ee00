package network

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

const (
	// How many peers are kept besides those that the operator named. The DHT finds
	// the rest, but it dials only when it has nobody, which heals no partition.
	maxKept     = 32
	maxKeptOpen = 12

	startWait = 500 * time.Millisecond // for the first dials, before the node counts as ready

	// A peer is redialled ever more slowly, at a tenth of the time that it has been away.
	minRedial    = 250 * time.Millisecond
	briskRedial  = 4 * time.Second
	lonelyRedial = 30 * time.Second // the slowest while the node has no peers
	maxRedial    = 5 * time.Minute
	goneRedial   = time.Hour // the slowest for a stranger that may be replaced; maxRedial while the node has no peers

	// replaceAfter is how long a peer must be away before another takes its place.
	replaceAfter = time.Hour
)

func peerPrefix(network member.ID) string { return "/network/peer/" + network.String() + "/" }

// A keptPeer is what is stored of a peer that the node stays connected to.
type keptPeer struct {
	Addrs  []string `json:"addrs"`
	Pinned bool     `json:"pinned,omitzero"` // by joining or connecting; it is never replaced
}

// A keeping is one such peer while the node runs.
type keeping struct {
	keptPeer
	configured bool
	saved      bool
	wake       work.Bell
	stop       context.CancelFunc

	away    time.Time // since when; zero while it is connected
	failure error
}

// kept is the peers that the node stays connected to.
type kept struct {
	tried   chan struct{} // closed when each has been dialled once
	changed work.Bell     // a peer came, or told its addresses

	mu    sync.Mutex
	peers map[protocol.Key]*keeping
}

func (k *kept) init() {
	k.tried, k.changed, k.peers = make(chan struct{}), work.NewBell(), map[protocol.Key]*keeping{}
}

func (k *kept) keys() []protocol.Key {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Keys(k.peers), protocol.Key.Compare)
}

// wakeAll has every peer that is away dialled now.
func (k *kept) wakeAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, peer := range k.peers {
		peer.wake.Ring()
	}
}

func (n *Network) startDialing(ctx context.Context) error {
	stored, err := loadByKey[keptPeer](n.store, peerPrefix(n.place.ID()))
	if err != nil {
		return err
	}
	peers := map[protocol.Key]*keeping{}
	for key, peer := range stored {
		peers[key] = &keeping{keptPeer: peer, saved: true}
	}
	for _, info := range n.peers {
		key, _ := protocol.PeerKey(info.ID)
		if peers[key] == nil {
			peers[key] = new(keeping)
		}
		peers[key].configured = true
		n.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.PermanentAddrTTL)
	}
	delete(peers, n.self) // one list of peers is often given to every node on it

	var first sync.WaitGroup
	n.kept.mu.Lock()
	for key, peer := range peers {
		first.Add(1)
		n.startKeeping(key, peer, sync.OnceFunc(first.Done))
	}
	n.kept.mu.Unlock()
	n.tasks.Go(func() {
		first.Wait()
		close(n.kept.tried)
	})
	if err := n.keepRemembering(); err != nil {
		return err
	}

	select {
	case <-n.kept.tried:
	case <-time.After(startWait):
	case <-ctx.Done():
	}
	return nil
}

// FirstDials returns a channel that is closed when every configured and remembered
// peer has been dialled once. Until then, having no peers means little.
func (n *Network) FirstDials() <-chan struct{} { return n.kept.tried }

// startKeeping needs kept.mu.
func (n *Network) startKeeping(key protocol.Key, peer *keeping, tried func()) {
	var ctx context.Context
	ctx, peer.stop = context.WithCancel(n.ctx)
	peer.wake, n.kept.peers[key] = work.NewBell(), peer
	n.host.ConnManager().Protect(key.PeerID(), "kept")
	if !n.tasks.Enter() {
		tried()
		return
	}
	go func() {
		defer n.tasks.Done()
		defer tried()
		n.stayConnected(ctx, key, peer, tried)
	}()
}

func (n *Network) stayConnected(ctx context.Context, key protocol.Key, peer *keeping, tried func()) {
	for wait := minRedial; ctx.Err() == nil; {
		n.kept.mu.Lock()
		addrs, named := readableAddrs(peer.Addrs), peer.configured || peer.Pinned
		n.kept.mu.Unlock()
		err := n.connect(ctx, key, addrs)
		away := n.noteDial(ctx, peer, err)
		tried()

		if err == nil {
			for wait = minRedial; n.IsConnected(key) && ctx.Err() == nil; {
				select {
				case <-peer.wake:
				case <-ctx.Done():
				}
			}
			// Both sides will dial, so let one be first.
			work.Pause(ctx, rand.N(minRedial))
			continue
		}
		gone := !named && away > replaceAfter && !n.knows(key.PeerID())
		// In steps, so that a node that has lost its last peer meanwhile soon tries again.
		for rested := wait; peer.rest(ctx, wait) && gone && len(n.Peers()) > 0 && rested < min(away/10, goneRedial); {
			rested += wait
		}
		slowest := maxRedial
		if !gone && len(n.Peers()) == 0 && !errors.Is(err, protocol.Forbidden) {
			slowest = lonelyRedial
		}
		wait = min(2*wait, max(briskRedial, away/10), slowest)
	}
}

// rest waits for about so long, and reports whether nothing woke it.
func (k *keeping) rest(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait/2 + rand.N(wait)):
		return true
	case <-k.wake:
	case <-ctx.Done():
	}
	return false
}

// noteDial returns for how long the peer has been away.
func (n *Network) noteDial(ctx context.Context, peer *keeping, err error) time.Duration {
	n.kept.mu.Lock()
	defer n.kept.mu.Unlock()
	if peer.failure = err; err == nil {
		peer.away = time.Time{}
		return 0
	}
	if peer.away.IsZero() {
		if peer.away = time.Now(); peer.configured && ctx.Err() == nil {
			n.log.Warn("a configured peer is not connected", "error", err)
		}
	}
	return time.Since(peer.away)
}

// keep starts to keep a peer, or pins one that is kept.
func (n *Network) keep(key protocol.Key, with keptPeer) {
	n.kept.mu.Lock()
	defer n.kept.mu.Unlock()
	if peer := n.kept.peers[key]; peer != nil {
		peer.keptPeer, peer.saved = with, false
		peer.wake.Ring()
		return
	}
	n.startKeeping(key, &keeping{keptPeer: with}, func() {})
}

// DialFailures says why the configured peers that are not connected are not. While
// the node has no peers at all, it also says that of those that it remembers.
func (n *Network) DialFailures() (reasons []error) {
	lonely := len(n.Peers()) == 0
	for _, key := range n.kept.keys() {
		connected := n.IsConnected(key)
		n.kept.mu.Lock()
		if peer := n.kept.peers[key]; peer != nil && peer.failure != nil && !connected && (peer.configured || lonely) {
			reasons = append(reasons, peer.failure)
		}
		n.kept.mu.Unlock()
	}
	return reasons
}
