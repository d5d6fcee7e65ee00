package call

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// flushDelay is how long a piece of result waits for company. A small answer and
// its receipt then leave in one write, and a stream of tokens is still not held back.
const flushDelay = time.Millisecond

// An outbox gathers frames, to write them together.
type outbox struct {
	wire wire

	mu       sync.Mutex
	pending  *[]byte // nil when empty, so that an idle stream holds no buffer
	err      error   // once a write has failed, the frames that follow would be garbled
	deadline time.Time
	timer    *time.Timer
	armed    bool
}

var outboxBuffers = sync.Pool{New: func() any { return new([]byte) }}

// add queues a frame, and writes if much is waiting.
func (o *outbox) add(frame *ahp.Frame, payload []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.addLocked(frame, payload)
}

func (o *outbox) addLocked(frame *ahp.Frame, payload []byte) (err error) {
	if o.err != nil {
		return o.err
	}
	if o.pending == nil {
		o.pending = outboxBuffers.Get().(*[]byte)
	}
	if *o.pending, err = ahp.AppendFrame(*o.pending, frame, payload); err != nil || len(*o.pending) < ahp.MaxChunk {
		return err
	}
	return o.flushLocked()
}

// flush writes what is waiting. A zero deadline is none.
func (o *outbox) flush(deadline time.Time) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.deadline = deadline
	return o.flushLocked()
}

func (o *outbox) flushLocked() error {
	if o.armed {
		o.timer.Stop()
		o.armed = false
	}
	if o.pending == nil {
		return o.err
	}
	if o.err == nil {
		o.wire.SetWriteDeadline(o.deadline)
		_, o.err = o.wire.Write(*o.pending)
	}
	if *o.pending = (*o.pending)[:0]; cap(*o.pending) <= 4*ahp.MaxChunk {
		outboxBuffers.Put(o.pending)
	}
	o.pending = nil
	return o.err
}

// A resultSink sends one call's result through an outbox.
type resultSink struct {
	*outbox
	begun   bool
	relayed bool
}

func (s *resultSink) Send(ctx context.Context, piece []byte, h Head) error {
	return s.addSoon(ctx, func() error {
		for chunk := range slices.Chunk(piece, ahp.MaxChunk) {
			frame := ahp.Frame{Type: ahp.ResChunk}
			if !s.begun {
				frame.ContentType, frame.Freshness, s.begun = h.ContentType, h.Freshness, true
			}
			if err := s.addLocked(&frame, chunk); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *resultSink) Progress(ctx context.Context, p tool.Progress) error {
	return s.addSoon(ctx, func() error { return s.addLocked(&ahp.Frame{Type: ahp.Progress, Progress: &p}, nil) })
}

// addSoon runs add under the lock, and sees to it that its frames leave within flushDelay.
func (s *resultSink) addSoon(ctx context.Context, add func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A write that times out spoils the stream, so leave time for the receipt of a timeout.
	if deadline, ok := ctx.Deadline(); ok {
		if s.deadline = deadline.Add(lastWords); s.relayed {
			s.deadline = s.deadline.Add(gatewayWaits)
		}
	}
	if err := add(); err != nil {
		return err
	}
	if s.pending != nil && !s.armed {
		s.armed = true
		if s.timer == nil {
			s.timer = time.AfterFunc(flushDelay, s.outbox.flushLate)
		} else {
			s.timer.Reset(flushDelay)
		}
	}
	return nil
}

func (o *outbox) flushLate() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushLocked() // a failure is kept for the next frame
}
