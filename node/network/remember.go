package network

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/event"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// keepRemembering takes up new peers, and follows the addresses of those it has.
func (n *Network) keepRemembering() error {
	identified, err := n.host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		return err
	}
	n.Watch(func(key protocol.Key, _ bool) {
		n.kept.changed.Ring()
		n.kept.mu.Lock()
		defer n.kept.mu.Unlock()
		if peer := n.kept.peers[key]; peer != nil {
			peer.wake.Ring()
		}
	})
	n.kept.changed.Ring()
	n.tasks.Go(func() {
		defer identified.Close()
		for {
			select {
			case <-identified.Out():
				n.kept.changed.Ring()
				n.relays.changed.Ring()
			case <-n.ctx.Done():
				return
			}
		}
	})
	n.tasks.Go(func() {
		for {
			select {
			case <-n.kept.changed:
				n.remember()
				work.Pause(n.ctx, minRedial)
			case <-n.ctx.Done():
				return
			}
		}
	})
	return nil
}

// addrsOf returns, in order, where a peer may be reached.
func (n *Network) addrsOf(key protocol.Key) []string {
	addrs := addrTexts(n.host.Peerstore().Addrs(key.PeerID()))
	if len(addrs) == 0 {
		n.kept.mu.Lock()
		defer n.kept.mu.Unlock()
		if peer := n.kept.peers[key]; peer != nil {
			return peer.Addrs
		}
	}
	slices.Sort(addrs)
	return slices.DeleteFunc(addrs[:min(len(addrs), ahp.MaxAddrs)], func(addr string) bool { return len(addr) > 512 })
}

// remember brings the kept peers up to date with the connected ones, and stores them.
func (n *Network) remember() {
	if n.ctx.Err() != nil {
		return
	}
	for _, key := range n.Peers() {
		if !n.mayKeep(key) {
			continue
		}
		addrs := n.addrsOf(key)
		n.kept.mu.Lock()
		if peer := n.kept.peers[key]; peer == nil && len(addrs) > 0 {
			n.startKeeping(key, &keeping{keptPeer: keptPeer{Addrs: addrs}}, func() {})
		} else if peer != nil && len(addrs) > 0 && !slices.Equal(addrs, peer.Addrs) {
			peer.Addrs, peer.saved = addrs, false
		}
		n.kept.mu.Unlock()
	}
	n.kept.mu.Lock()
	defer n.kept.mu.Unlock()
	for key, peer := range n.kept.peers {
		// A configured peer is not stored, so that it goes when its setting does.
		if !peer.saved && (!peer.configured || peer.Pinned) {
			peer.saved = n.store.UpdateLazily(func(tx *store.Tx) error {
				return tx.Save(peerPrefix(n.place.ID())+key.String(), peer.keptPeer)
			}) == nil
		}
	}
}

// mayKeep reports whether a peer is kept or there is room for it, which it may make.
func (n *Network) mayKeep(key protocol.Key) bool {
	room := maxKept
	if n.IsOpen() {
		room = maxKeptOpen
	}
	n.kept.mu.Lock()
	defer n.kept.mu.Unlock()
	if n.kept.peers[key] != nil {
		return true
	}
	for other, peer := range n.kept.peers {
		if peer.configured || peer.Pinned {
			room++
		} else if len(n.kept.peers) >= room && !peer.away.IsZero() && time.Since(peer.away) > replaceAfter {
			n.forget(other)
		}
	}
	return len(n.kept.peers) < room
}

// forget needs kept.mu.
func (n *Network) forget(key protocol.Key) {
	n.kept.peers[key].stop()
	delete(n.kept.peers, key)
	n.host.ConnManager().Unprotect(key.PeerID(), "kept")
	n.store.UpdateLazily(func(tx *store.Tx) error { // the store reports its own failure
		tx.Delete(peerPrefix(n.place.ID()) + key.String())
		return nil
	})
}

func (n *Network) forgetBarred() {
	barred := slices.DeleteFunc(n.kept.keys(), func(key protocol.Key) bool { return !n.isBarredHere(key) })
	n.kept.mu.Lock()
	defer n.kept.mu.Unlock()
	for _, key := range barred {
		if n.kept.peers[key] != nil {
			n.forget(key)
		}
	}
}
