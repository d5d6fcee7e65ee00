package call

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// readAhead is how many frames wait for a tool that is slow to read.
	readAhead = 4
	// probeEvery is how often a stream that is not being read is checked for a hang-up.
	probeEvery = 200 * time.Millisecond
	// wholeTimeout is how long a body that is taken in whole may take to come.
	wholeTimeout = 5 * time.Minute
)

// An inbox is the frames that a consumer sends on one wire.
type inbox struct {
	wire   wire
	frames chan inbound // closed at the end, when err says why
	err    error
	held   *[ahp.MaxChunk]byte // the buffer of the chunk last given out
}

type inbound struct {
	*ahp.Frame
	payload []byte
	buffer  *[ahp.MaxChunk]byte // holds a chunk's payload
}

// fill reads frames for as long as the wire lasts. It reads on while a tool runs,
// because that is how a hang-up is noticed.
func (in *inbox) fill(ctx context.Context, hangUp func()) {
	defer close(in.frames)
	reader := ahp.NewFrameReader(in.wire)
	for in.err == nil {
		var frame inbound
		if frame, in.err = in.read(reader); in.err == nil {
			in.err = in.deliver(ctx, frame)
		}
	}
	// A consumer that has only finished sending, or has sent nonsense, is still listening.
	if in.err != io.EOF && !isProblem(in.err) {
		hangUp()
	}
}

func isProblem(err error) bool {
	_, is := errors.AsType[*protocol.Problem](err)
	return is
}

func (in *inbox) read(reader *ahp.FrameReader) (frame inbound, err error) {
	if frame.Frame, err = reader.Next(); err != nil || frame.Size == 0 {
		return frame, err
	}
	if frame.Type == ahp.Req {
		if frame.Size > ahp.MaxChunk && in.wire.reserve(frame.Size) != nil {
			return frame, errNoMemory()
		}
		frame.payload = make([]byte, frame.Size)
	} else {
		frame.buffer = chunks.Get().(*[ahp.MaxChunk]byte)
		frame.payload = frame.buffer[:frame.Size]
	}
	return frame, reader.Payload(frame.payload)
}

// deliver waits for room. Meanwhile nothing is read, so it probes for a reset,
// which both kinds of stream report even to a read of no bytes.
func (in *inbox) deliver(ctx context.Context, frame inbound) error {
	select {
	case in.frames <- frame:
		return nil
	default:
	}
	for {
		select {
		case in.frames <- frame:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(probeEvery):
		}
		in.wire.SetReadDeadline(time.Now().Add(time.Millisecond))
		_, err := in.wire.Read(nil)
		in.wire.SetReadDeadline(time.Time{})
		if err != nil && err != io.EOF && !os.IsTimeout(err) {
			return err
		}
	}
}

// next implements source, for the body of the call being served.
func (in *inbox) next(ctx context.Context) ([]byte, error) {
	if in.held != nil {
		chunks.Put(in.held)
		in.held = nil
	}
	var frame inbound
	var ok bool
	select {
	case frame, ok = <-in.frames: // what has arrived counts, even if time is up
	default:
		select {
		case frame, ok = <-in.frames:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	switch {
	case !ok && in.err == io.EOF:
		return nil, io.ErrUnexpectedEOF
	case !ok:
		return nil, in.err
	case frame.Type == ahp.ReqEnd:
		return nil, io.EOF
	case frame.Type != ahp.ReqChunk:
		return nil, protocol.Malformed.Errorf("a %s frame came in the middle of a body", frame.Type)
	}
	in.held = frame.buffer
	return frame.payload, nil
}

// linger gives the consumer time to read the last frame, which a reset could
// overtake. What it sends meanwhile is dropped.
func (in *inbox) linger(ctx context.Context) {
	timeout := time.After(lastWords)
	for frames := in.frames; ; {
		select {
		case _, ok := <-frames:
			if !ok {
				frames = nil
			}
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// readWhole takes in a body that is said to be of this size.
func (in *inbox) readWhole(ctx context.Context, size int) (source, error) {
	ctx, cancel := context.WithTimeout(ctx, wholeTimeout)
	defer cancel()
	body := make([]byte, 0, size)
	for {
		chunk, err := in.next(ctx)
		switch {
		case err == io.EOF && len(body) == size:
			whole := wholeBody(body)
			return &whole, nil
		case err == io.EOF || len(body)+len(chunk) > size:
			return nil, errWrongSize()
		case err != nil:
			return nil, err
		}
		body = append(body, chunk...)
	}
}

// A wholeBody is a source that has all its bytes.
type wholeBody []byte

func (b *wholeBody) next(context.Context) (chunk []byte, _ error) {
	if len(*b) == 0 {
		return nil, io.EOF
	}
	n := min(len(*b), ahp.MaxChunk)
	chunk, *b = (*b)[:n], (*b)[n:]
	return chunk, nil
}
