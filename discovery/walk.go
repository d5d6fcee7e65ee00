package discovery

import (
	"bytes"
	"context"
	"slices"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	kbucket "github.com/libp2p/go-libp2p-kbucket"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	walkers  = 4   // requests in flight while a walk still gets closer
	maxSteps = 100 // requests of one walk
)

// A walk sends one DHT request to peers ever closer to its key. The library's own
// lookups wait up to half a minute for one silent peer, and hide both who
// answered and any record that their validator does not prefer.
type walk struct {
	*round
	kind   pb.Message_MessageType
	key    string
	width  int                         // how many of the closest peers must be asked
	answer func(*contact, *pb.Message) // may be nil

	target   kbucket.ID
	contacts []*contact // the closest first
	steps    int
	flying   int
	hedges   int  // how often it stood still, and took on more walkers
	arrived  bool // an answer named nobody closer
	halted   bool
}

// A contact is a peer that a walk has heard of.
type contact struct {
	key   protocol.Key
	addrs []string
	place kbucket.ID
	state contactState

	namers       []*contact // that named it; none if the node knew it
	hits, misses int        // how many of those that it named answered, and how many did not
}

// misleads reports whether the peers that c names seem to be made up.
func (c *contact) misleads() bool { return c.misses >= 4 && c.misses > 2*c.hits }

// isDoubted reports whether c misleads, or has not answered and is named only by those that do.
func (c *contact) isDoubted() bool {
	if c.state == answered {
		return c.misleads()
	}
	return len(c.namers) > 0 && !slices.ContainsFunc(c.namers, func(namer *contact) bool { return !namer.misleads() })
}

type contactState int

const (
	unasked contactState = iota
	asked
	slow
	answered
	failed
)

// byDistance compares two places by their XOR distance from target, the closer first.
func byDistance(target, a, b kbucket.ID) int {
	return bytes.Compare(kbucket.Xor(a, target), kbucket.Xor(b, target))
}

func (r *round) walk(kind pb.Message_MessageType, key string, width int, answer func(*contact, *pb.Message)) *walk {
	w := &walk{round: r, kind: kind, key: key, width: width, answer: answer, target: kbucket.ConvertKey(key)}
	for _, id := range r.kad.RoutingTable().NearestPeers(w.target, bucketSize) {
		w.hear(peer.AddrInfo{ID: id}, nil)
	}
	if r.kad.small() {
		w.width, w.arrived = bucketSize, true
		for _, key := range r.net.Peers() { // the table takes a moment to admit them
			w.hear(peer.AddrInfo{ID: key.PeerID()}, nil)
		}
	}
	w.advance()
	steps := w.steps
	r.every(hedge, func() {
		if w.steps == steps && !w.ended() {
			w.hedges++
			w.advance()
		}
		steps = w.steps
	})
	return w
}

// addrTexts returns a bounded number of the addresses that a peer was named with.
func addrTexts(info peer.AddrInfo) (texts []string) {
	for _, addr := range info.Addrs[:min(len(info.Addrs), ahp.MaxAddrs)] {
		texts = append(texts, addr.String())
	}
	return texts
}

// hear notes a peer, which namer named unless that is nil, and reports whether it is new and the closest yet.
func (w *walk) hear(info peer.AddrInfo, namer *contact) bool {
	key, ok := protocol.PeerKey(info.ID)
	if !ok || key == w.self {
		return false
	}
	place := kbucket.ConvertPeerID(info.ID)
	i, known := slices.BinarySearchFunc(w.contacts, place, func(c *contact, place kbucket.ID) int {
		return byDistance(w.target, c.place, place)
	})
	if !known {
		w.contacts = slices.Insert(w.contacts, i, &contact{key: key, place: place})
	}
	c := w.contacts[i]
	doubted := c.isDoubted()
	if namer != nil && (!known || len(c.namers) > 0) && !slices.Contains(c.namers, namer) {
		if c.namers = append(c.namers, namer); c.state == answered {
			namer.hits++
		}
	}
	if addrs := addrTexts(info); addrs != nil && (c.addrs == nil || doubted && !slices.Equal(addrs, c.addrs)) {
		if c.addrs = addrs; c.state == failed {
			c.state = unasked // it may have moved
		}
	}
	return !known && i == 0
}

// advance asks those of the closest peers that are yet to be asked. Slow peers
// count among them, up to half, so that waiting for one does not lead to another.
func (w *walk) advance() {
	lively, tardy := 0, 0
	for _, c := range w.contacts {
		if w.halted || lively+min(tardy, w.width/2) >= w.width {
			return
		}
		if c.isDoubted() {
			continue
		}
		switch c.state {
		case failed:
			continue
		case slow:
			tardy++
			continue
		case unasked:
			if w.steps == maxSteps || (!w.arrived && w.flying >= walkers*(1+w.hedges)) {
				return
			}
			w.ask(c)
		}
		lively++
	}
}

func (w *walk) ask(c *contact) {
	c.state = asked
	w.steps++
	w.flying++
	addrs := c.addrs
	var reply *pb.Message
	w.send(c.key, func(ctx context.Context) (err error) {
		reply, err = w.askDHT(ctx, c.key, addrs, pb.NewMessage(w.kind, []byte(w.key), 0))
		if table := w.kad.RoutingTable(); err == nil {
			table.TryAddPeer(c.key.PeerID(), true, false) // fails when its bucket is full
		} else {
			table.RemovePeer(c.key.PeerID())
		}
		return err
	}, func(err error) {
		defer w.advance()
		if c.state == asked {
			w.flying--
			for _, namer := range c.namers {
				if err == nil {
					namer.hits++
				} else {
					namer.misses++
				}
			}
		}
		switch {
		case err == errSlow:
			c.state = slow
		case err != nil && addrs == nil && c.addrs != nil:
			c.state = unasked // its addresses came meanwhile
		case err != nil:
			c.state = failed
		default:
			c.state = answered
			named, closer := reply.GetCloserPeers(), false
			for _, info := range pb.PBPeersToPeerInfos(named[:min(len(named), bucketSize+1)]) {
				closer = w.hear(*info, c) || closer
			}
			// Only the closest peer's word shows that there is none closer.
			ahead := w.contacts[:slices.Index(w.contacts, c)]
			w.arrived = w.arrived || !closer && len(ahead) < walkers
			if w.answer != nil {
				w.answer(c, reply)
			}
		}
	})
}

// ended reports whether the walk awaits nothing more.
func (w *walk) ended() bool { return w.flying == 0 }

// reach returns how many leading bits a key must share with the walk's own for
// the walk to have found its closest peers too.
func (w *walk) reach() int {
	if len(w.contacts) < w.width {
		return 0 // these are all there are
	}
	return kbucket.CommonPrefixLen(w.target, w.contacts[w.width-1].place) + 1
}

// closest returns up to n of the peers that answered, those closest to target first.
func (w *walk) closest(target kbucket.ID, n int) []*contact {
	found := slices.DeleteFunc(slices.Clone(w.contacts), func(c *contact) bool { return c.state != answered })
	slices.SortFunc(found, func(a, b *contact) int { return byDistance(target, a.place, b.place) })
	return found[:min(len(found), n)]
}
