package call

import (
	"context"
	"io"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// providerIdle is twice consumerIdle, so that a consumer never sends on a
	// stream that the provider is just closing.
	providerIdle = 2 * consumerIdle

	// answerTimeout is how long a consumer may take to make room for the last frame.
	answerTimeout = time.Hour

	// maxAhead is the largest body of a once-only call that is taken in whole before
	// the tool runs, so that a caller who then hangs up does not cut it short.
	maxAhead = 4 << 20
)

// answer serves the calls on a wire, one after another, until it ends or is idle.
func (p *Path) answer(w wire, consumer protocol.Key) {
	ctx, hangUp := context.WithCancel(p.ctx)
	in := &inbox{wire: w, frames: make(chan inbound, readAhead)}
	out := &outbox{wire: w}
	go in.fill(ctx, hangUp)
	clean := false
	// Closing the node also frees a handler that is blocked writing.
	defer context.AfterFunc(p.ctx, func() { w.Reset() })()
	defer func() {
		hangUp()
		if clean {
			w.Close() // a reset would discard an answer that the consumer has yet to read
		} else {
			w.Reset()
		}
		for range in.frames {
		}
	}()

	idle := time.NewTimer(providerIdle)
	defer idle.Stop()
	for {
		var err error
		select {
		case <-idle.C:
			clean = true
			return
		case first, ok := <-in.frames:
			if ok {
				err = p.answerOne(ctx, first, in, out, consumer, nil)
			} else if err = in.err; err == io.EOF {
				clean = true
				return
			}
		}
		if err != nil {
			if ctx.Err() == nil && out.add(&ahp.Frame{Type: ahp.Abort, Problem: protocol.ProblemOf(err)}, nil) == nil &&
				out.flush(time.Now().Add(lastWords)) == nil {
				in.linger(ctx)
			}
			return
		}
		idle.Reset(providerIdle)
	}
}

// answerOne serves the call that a frame begins. relayed is nil unless it came through a gateway.
func (p *Path) answerOne(ctx context.Context, first inbound, in *inbox, out *outbox, consumer protocol.Key, relayed *Relayed) (err error) {
	if first.Type != ahp.Req {
		return protocol.Malformed.Errorf("a call starts with a req frame, not %s", first.Type)
	}
	if first.Size > ahp.MaxChunk {
		defer in.wire.release(first.Size)
	}
	if first.Envelope.Consumer != consumer {
		return protocol.EnvelopeMismatch.Errorf("the envelope's consumer is not the peer that sent it")
	}
	o := &order{envelope: &first.Envelope.Envelope, params: first.payload, contentType: first.ContentType, relayed: relayed}
	if relayed != nil {
		if o.envelope, err = relayed.match(*o.envelope, p.self); err != nil {
			return err
		}
	}
	if first.Body {
		o.body, o.bodySize = in, first.BodySize
	}
	if size := o.sizeAhead(); size > 0 {
		if size > ahp.MaxChunk {
			if in.wire.reserve(size) != nil {
				return errNoMemory()
			}
			defer in.wire.release(size)
		}
		if o.body, err = in.readWhole(ctx, size); err != nil {
			return err
		}
	}
	defer p.Traffic.Hold()() // until the answer is sent
	defer p.Traffic.Answered()
	done, err := p.serve(ctx, o, &resultSink{outbox: out, relayed: relayed != nil})
	if err != nil {
		return err
	}
	if err := out.add(&ahp.Frame{Type: ahp.ResEnd, Receipt: done.Receipt, Settlement: done.Settlement, Problem: done.Problem}, nil); err != nil {
		return err
	}
	return out.flush(time.Now().Add(answerTimeout))
}

// sizeAhead returns the size of a body that is to be taken in whole, or 0. A small one is too: a
// link may fail between any two packets. One that is too large for its envelope is refused unread.
func (o *order) sizeAhead() int {
	e := o.envelope
	if !e.Once && e.Rail == "" || o.bodySize > maxAhead || e.MaxIn > 0 && o.bodySize > e.MaxIn {
		return 0
	}
	return int(o.bodySize)
}

func errNoMemory() error {
	return protocol.LimitReached("memory", time.Second, "the provider has no room for more large requests at once")
}
