package discovery

import (
	"context"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	manifestProtocol = "/souk/manifest/1"
	maxNote          = 1 << 10
	exchangeTimeout  = 30 * time.Second      // for the largest manifest on a slow link
	announceGap      = 10 * time.Millisecond // in which changes coalesce
)

// A note opens a manifest stream. Manifests are only ever fetched, never pushed,
// so one that is older cannot overtake one that is newer.
type note struct {
	// Changed says that the sender's manifest changed. It gets no answer.
	Changed bool `json:"changed,omitzero"`
	// Have is the hash of the receiver's manifest as the sender holds it. The
	// answer is the manifest, or an empty message if it is still that one.
	Have protocol.Hash `json:"have,omitzero"`
}

func (d *Discovery) serveManifest(s p2p.Stream) {
	defer s.Close()
	if !d.tasks.Enter() {
		return
	}
	defer d.tasks.Done()
	defer context.AfterFunc(d.ctx, func() { s.Reset() })()
	s.SetDeadline(time.Now().Add(exchangeTimeout))
	var n note
	l := d.links.get(network.Remote(s))
	if err := network.ReadJSON(s, maxNote, &n); err != nil || l == nil {
		return
	}
	if n.Changed {
		l.stale.Ring()
		return
	}
	// One answer at a time bounds the memory that a peer can tie up.
	select {
	case l.serving <- struct{}{}:
		defer func() { <-l.serving }()
	case <-time.After(exchangeTimeout):
		return
	}
	changes := d.own.changes.Load()
	m, err := d.manifestFor(l.key)
	if err != nil {
		d.config.Log.Error("the node's manifest cannot be made", "error", err)
		return
	}
	answer, hash := m.Bytes(), protocol.HashOf(m.Bytes())
	l.shown.Store(&hash)
	if d.own.changes.Load() != changes {
		d.own.changed.Ring() // the announcer may have passed this peer by meanwhile
	}
	if hash == n.Have {
		answer = nil
	}
	network.WriteMessage(s, answer) // if this fails, the peer asks again
}

// talk sends a note to a connected peer, and returns the answer if it has one.
func (d *Discovery) talk(ctx context.Context, to protocol.Key, n note) ([]byte, error) {
	if !n.Changed {
		if raw := d.earlyManifest(ctx, to); raw != nil {
			return raw, nil
		}
	}
	ctx, cancel := context.WithTimeout(p2p.WithNoDial(ctx, "manifest"), exchangeTimeout)
	defer cancel()
	s, err := d.net.Host().NewStream(ctx, to.PeerID(), manifestProtocol)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { s.Reset() })()
	defer s.Close()
	if err := network.WriteJSON(s, n); err != nil || n.Changed {
		return nil, err
	}
	return network.ReadMessage(s, ahp.MaxManifest)
}

// fetch asks a peer for its manifest. It returns held if that is still current.
// The stream vouches for the answer, so neither clock nor sequence number counts.
func (d *Discovery) fetch(l *link, held *entry) (*entry, error) {
	var n note
	if held != nil {
		n.Have = held.hash
	}
	raw, err := d.talk(l.ctx, l.key, n)
	if err != nil {
		return nil, err
	}
	if l.size = len(raw); len(raw) == 0 && held != nil {
		return held, nil
	}
	m, err := openManifestOf(l.key, d.self, raw)
	if err == nil {
		err = d.net.CheckBinding(m.Keys)
	}
	if err != nil {
		return nil, err
	}
	d.links.remember(m)
	return peerEntry(m), nil
}

// openManifestOf verifies that raw is principal's manifest, and that viewer may
// hold it. The zero viewer is the DHT.
func openManifestOf(principal, viewer protocol.Key, raw []byte) (*ahp.Manifest, error) {
	m, err := ahp.OpenManifest(raw)
	switch {
	case err != nil:
		return nil, err
	case m.Principal != principal:
		return nil, protocol.Mismatch.Errorf("the manifest of %s was given as that of %s", m.Principal.Short(), principal.Short())
	case !m.For.IsZero() && m.For != viewer:
		return nil, protocol.Forbidden.Errorf("the manifest of %s was made for %s alone", principal.Short(), m.For.Short())
	}
	return m, nil
}

// announceChanges tells each peer when what it was shown is out of date. The
// others hear nothing, so a private tool causes no traffic outside its audience.
func (d *Discovery) announceChanges() {
	for {
		select {
		case <-d.own.changed:
		case <-d.ctx.Done():
			return
		}
		hashes := map[*ahp.Manifest]protocol.Hash{}
		for _, l := range d.links.all() {
			shown := l.shown.Load()
			if shown == nil {
				continue // it has yet to ask, or has been told already
			}
			m, err := d.manifestFor(l.key)
			if err != nil {
				d.config.Log.Error("the node's manifest cannot be made", "error", err)
				continue
			}
			hash, known := hashes[m]
			if !known {
				hash = protocol.HashOf(m.Bytes())
			}
			if m.For.IsZero() {
				hashes[m] = hash
			}
			if hash != *shown && l.shown.CompareAndSwap(shown, nil) {
				d.tasks.Go(func() {
					if _, err := d.talk(d.ctx, l.key, note{Changed: true}); err != nil {
						l.shown.CompareAndSwap(nil, shown)
					}
				})
			}
		}
		work.Pause(d.ctx, announceGap)
	}
}
