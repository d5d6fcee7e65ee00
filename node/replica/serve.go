package replica

import (
	"context"
	"io"
	"slices"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
)

// requestCost is what any request takes of a peer's allowance, besides its answer.
const requestCost = 100

// serve answers a peer that is catching up.
func (s *Set) serve(stream p2p.Stream) {
	l := s.r.enter(s, network.Remote(stream))
	if l == nil {
		stream.Reset()
		return
	}
	defer s.r.tasks.Done()
	if err := converse(s.r.ctx, stream, l.answerAll); err != nil {
		s.r.log.Debug("a peer's catch-up failed", "kind", s.kind.Name, "peer", l.key, "error", err)
	}
}

func (l *link) answerAll(ctx context.Context, w wire) error {
	var theirs opening
	if err := l.await(ctx, w, &theirs); err != nil {
		return err
	}
	s := l.set
	ours := s.now()
	if l.settledIn(ours.epoch).hasNews("", theirs.Sum, ours.sum) {
		s.r.mu.Lock()
		s.r.schedule(l, 0)
		s.r.mu.Unlock()
	}
	err := w.write(opening{ours.sum})
	for err == nil {
		var req request
		if err = l.await(ctx, w, &req); err == io.EOF {
			s.noteSpread(ours)
			return nil
		} else if err == nil {
			err = l.answer(ctx, w, req)
		}
	}
	return err
}

// await reads the peer's next message, and holds it back if it is asking too much.
func (l *link) await(ctx context.Context, w wire, v any) error {
	if err := w.read(maxRequest, v); err != nil {
		return err
	}
	return l.serve.WaitN(ctx, requestCost)
}

func (req request) check() error {
	if len(req.Ranges) > maxRanges || len(req.IDs) > maxIDs {
		return protocol.TooLarge.Errorf("a request may name %d ranges and %d ids", maxRanges, maxIDs)
	}
	if slices.ContainsFunc(req.Ranges, func(name string) bool { return !isRangeName(name) }) {
		return protocol.Malformed.Errorf("a range is named by up to %d lower-case hex digits", leafDepth)
	}
	return nil
}

func (l *link) answer(ctx context.Context, w wire, req request) error {
	if err := req.check(); err != nil {
		return err
	}
	s := l.set
	for _, name := range req.Ranges {
		s.mu.Lock()
		d := s.tree.at(name).describe()
		s.mu.Unlock()
		if err := l.serve.WaitN(ctx, 1+len(d.Parts)+len(d.IDs)); err != nil {
			return err
		}
		if err := w.write(d); err != nil {
			return err
		}
	}
	if err := l.serve.WaitN(ctx, len(req.IDs)); err != nil {
		return err
	}
	for _, id := range req.IDs {
		raw, err := s.disk.record(id)
		if err != nil {
			return err
		}
		if err := w.writeRecord(raw); err != nil {
			return err
		}
	}
	return nil
}
