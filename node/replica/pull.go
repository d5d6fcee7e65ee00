package replica

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/protocol"
)

// A batch of records is verified and stored together. It ends at either limit.
const batchRecords, batchBytes = 128, 256 << 10

// settled is the sums that a peer's larger ranges had when this node last dealt
// with all that was in them. Nodes evict different records, so their sets may
// never be equal; this keeps such a difference from being listed again and again.
type settled struct {
	epoch string
	sums  map[string]digest // by range
}

func (l *link) settledIn(epoch string) *settled {
	if s := l.settled.Load(); s != nil && s.epoch == epoch {
		return s
	}
	return &settled{epoch, map[string]digest{}}
}

// hasNews reports whether a peer's range may hold a record that this node wants.
func (s *settled) hasNews(name string, theirs, ours digest) bool {
	return theirs != digest{} && theirs != ours && theirs != s.sums[name]
}

// pull fetches every record that the peer has and the set wants.
func (l *link) pull(ctx context.Context) error {
	opening, cancel := context.WithTimeout(ctx, messageTimeout)
	defer cancel()
	opening = p2p.WithAllowLimitedConn(p2p.WithNoDial(opening, "catch-up"), "catch-up")
	stream, err := l.set.r.net.Host().NewStream(opening, l.key.PeerID(), l.set.protocolID())
	if err != nil {
		return err
	}
	return converse(ctx, stream, func(ctx context.Context, w wire) error {
		return (&walk{link: l, wire: w}).run(ctx)
	})
}

// A walk goes down a peer's tree, a level at a time, wherever it has news.
type walk struct {
	*link
	wire   wire
	known  *settled // the link's once the walk has succeeded
	next   []string // ranges to ask about
	listed int
}

func (w *walk) run(ctx context.Context) error {
	ours := w.set.now()
	var theirs opening
	if err := w.wire.write(opening{ours.sum}); err != nil {
		return err
	}
	if err := w.wire.read(maxRequest, &theirs); err != nil {
		return err
	}
	if theirs.Sum == ours.sum {
		w.set.noteSpread(ours)
	}
	w.known = &settled{ours.epoch, maps.Clone(w.settledIn(ours.epoch).sums)}
	w.consider("", theirs.Sum)
	for len(w.next) > 0 {
		level := w.next
		w.next = nil
		// Walks with several peers at once then share the work instead of repeating it.
		rand.Shuffle(len(level), func(i, j int) { level[i], level[j] = level[j], level[i] })
		for ranges := range slices.Chunk(level, maxRanges) {
			ids, err := w.explore(ranges)
			if err != nil {
				return err
			}
			for ids := range slices.Chunk(ids, maxIDs) {
				if err := w.fetchAll(ctx, ids); err != nil {
					return err
				}
			}
		}
	}
	w.settled.Store(w.known)
	return nil
}

func (w *walk) consider(name string, theirs digest) {
	w.set.mu.Lock()
	ours := w.set.tree.at(name).total()
	w.set.mu.Unlock()
	if w.known.hasNews(name, theirs, ours) {
		w.next = append(w.next, name)
	}
	if len(name) < leafDepth {
		w.known.sums[name] = theirs
	}
}

// explore asks about ranges, and returns the ids in them that the set wants.
func (w *walk) explore(ranges []string) (wanted []digest, err error) {
	if err := w.wire.write(request{Ranges: ranges}); err != nil {
		return nil, err
	}
	for _, name := range ranges {
		var d description
		if err := w.wire.read(maxDescription, &d); err != nil {
			return nil, err
		}
		if len(d.Parts) > 0 && (len(d.Parts) != len(digits) || len(name) == leafDepth) {
			return nil, protocol.Malformed.Errorf("range %q cannot have %d parts", name, len(d.Parts))
		}
		if w.listed += len(d.IDs); w.listed > maxListed {
			return nil, protocol.TooLarge.Errorf("the peer lists more than %d records", maxListed)
		}
		for i, sum := range d.Parts {
			w.consider(name+digits[i:i+1], sum)
		}
		for _, id := range d.IDs {
			if w.set.wants(id) {
				wanted = append(wanted, id)
			}
		}
	}
	return wanted, nil
}

func (w *walk) fetchAll(ctx context.Context, ids []digest) error {
	if err := w.fetch.WaitN(ctx, len(ids)); err != nil {
		return err
	}
	if err := w.wire.write(request{IDs: ids}); err != nil {
		return err
	}
	var batch [][]byte
	size := 0
	for i, id := range ids {
		raw, err := w.wire.readRecord(w.set.kind.MaxSize)
		if err != nil {
			return err
		}
		if len(raw) > 0 && digestOf(raw) != id {
			return protocol.Mismatch.Errorf("the peer sent another record for %s", id)
		}
		if len(raw) > 0 && !w.set.holds(id) { // another peer may have been quicker
			batch, size = append(batch, raw), size+len(raw)
		}
		if len(batch) == batchRecords || size >= batchBytes || i == len(ids)-1 {
			if _, err := w.set.receive(w.key, batch...); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	return nil
}
