package call

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// maxInline is the largest request that is written before the answer is listened
// for. The provider reads this far ahead whatever its tool does, so it cannot block.
const maxInline = 2 * ahp.MaxChunk

// A line is the consumer's end of a wire.
type line struct {
	wire
	in        *ahp.FrameReader
	out       outbox
	idleSince time.Time
	lag       time.Duration // spent passing the result on, during which the provider may have finished
}

// carry implements carrier.
func (s *streams) carry(ctx context.Context, o *order, result Sink) (*Outcome, error) {
	l, err := s.take(ctx, o.envelope.Provider)
	if err != nil {
		return nil, err
	}
	watching := context.AfterFunc(ctx, func() { l.Reset() })
	done, clean, err := l.exchange(ctx, o, result)
	s.give(o.envelope.Provider, l, watching() && clean)
	return done, err
}

// exchange makes one call, and reports whether the line is fit for another.
func (l *line) exchange(ctx context.Context, o *order, result Sink) (_ *Outcome, clean bool, _ error) {
	if !o.streamed && int64(len(o.params))+o.bodySize <= maxInline {
		sendErr := l.send(ctx, o) // if the wire failed, receive says how
		if _, local := errors.AsType[*localError](sendErr); local {
			return nil, false, sendErr
		}
		done, err := l.receive(ctx, o, result)
		return done, sendErr == nil && err == nil, err
	}

	sending, stopSending := context.WithCancel(ctx)
	defer stopSending()
	sent := make(chan error, 1)
	go func() {
		err := l.send(sending, o)
		sent <- err
		if _, local := errors.AsType[*localError](err); local {
			l.Reset() // the tool must not take half a body for all of it
		}
	}()
	done, err := l.receive(ctx, o, result)
	stopSending()
	var sendErr error
	select {
	case sendErr = <-sent:
		clean = sendErr == nil && err == nil
	default:
		l.Reset()
		sendErr = <-sent
	}
	if _, local := errors.AsType[*localError](sendErr); local {
		return nil, false, sendErr
	}
	return done, clean, err
}

// send writes the request. A streamed body is passed on chunk by chunk, since the
// tool's answer to one may be what brings the next.
func (l *line) send(ctx context.Context, o *order) error {
	err := l.out.add(&ahp.Frame{
		Type: ahp.Req, Envelope: o.envelope.InFrame(), Body: o.body != nil, BodySize: o.bodySize, ContentType: o.contentType,
	}, o.params)
	if errors.Is(err, protocol.Malformed) { // nothing was written, so no answer will come
		return &localError{err}
	}
	for err == nil && o.body != nil {
		if o.streamed {
			if err := l.out.flush(time.Time{}); err != nil {
				return err
			}
		}
		var chunk []byte
		if chunk, err = o.body.next(ctx); err == io.EOF {
			err = l.out.add(&ahp.Frame{Type: ahp.ReqEnd}, nil)
			break
		} else if err == nil {
			err = l.out.add(&ahp.Frame{Type: ahp.ReqChunk}, chunk)
		}
	}
	if err != nil {
		return err
	}
	return l.out.flush(time.Time{})
}

// receive passes the result on, and returns how the call ended.
func (l *line) receive(ctx context.Context, o *order, result Sink) (*Outcome, error) {
	for {
		frame, err := l.in.Next()
		if err != nil {
			return nil, lostAnswer(o, err)
		}
		switch frame.Type {
		case ahp.ResChunk:
			if err := l.passOn(ctx, o, frame, result); err != nil {
				return nil, err
			}
		case ahp.Progress:
			began := time.Now()
			if err := result.Progress(ctx, *frame.Progress); err != nil {
				return nil, err
			}
			l.lag += time.Since(began)
		case ahp.ResEnd:
			done := &Outcome{Receipt: frame.Receipt, Settlement: frame.Settlement}
			if frame.Problem != nil {
				done.Problem = frame.Problem.FromPeer()
			}
			return done, nil
		case ahp.Abort:
			return nil, frame.Problem.FromPeer()
		default:
			return nil, protocol.Malformed.Errorf("%s answered with a %s frame", o.envelope.Provider.Short(), frame.Type)
		}
	}
}

func (l *line) passOn(ctx context.Context, o *order, frame *ahp.Frame, result Sink) error {
	buffer := chunks.Get().(*[ahp.MaxChunk]byte)
	if err := l.in.Payload(buffer[:frame.Size]); err != nil {
		return lostAnswer(o, err)
	}
	if began := time.Now(); frame.Size > 0 {
		if err := result.Send(ctx, buffer[:frame.Size], Head{frame.ContentType, frame.Freshness}); err != nil {
			return err // and the sink may still be using the buffer
		}
		l.lag += time.Since(began)
	}
	chunks.Put(buffer)
	return nil
}

// lostAnswer words a failure to read from a provider.
func lostAnswer(o *order, err error) error {
	provider := o.envelope.Provider
	if _, refused := errors.AsType[*protocol.Problem](err); refused {
		return fmt.Errorf("the answer of %s is refused: %w", provider.Short(), err)
	}
	// libp2p sends this before the stream reaches any handler.
	if reset, ok := errors.AsType[*p2p.StreamError](err); ok && reset.Remote && reset.ErrorCode == p2p.StreamResourceLimitExceeded {
		return errTooManyStreams()
	}
	return protocol.OutcomeUnknown.Errorf("lost %s before the call ended, so the tool may or may not have run", provider.Short()).
		WithHint("%s", onceHint(o.envelope.Once))
}
