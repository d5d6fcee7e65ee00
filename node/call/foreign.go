package call

import (
	"context"
	"errors"
	"io"

	"github.com/souk/souk/protocol/ahp"
)

// A Carrier is another package's way to take a call to its provider. It gives the result to the
// sink from its first byte, and reads the body to its end before it returns an outcome. An error
// for which NeverStarted holds frees the call to go elsewhere.
type Carrier interface {
	Carry(ctx context.Context, o *Order, result Sink) (*Outcome, error)
}

// An Order is a call on its way.
type Order struct {
	Envelope    *ahp.Envelope
	Params      []byte
	Body        io.Reader // nil if there is none
	BodySize    int64     // 0 if it is not known
	ContentType string
}

// ErrPending, anywhere in a Carrier's error, says that a stored call was left as it stands.
var ErrPending = errors.New("the call is still open")

// foreign is a Carrier as a carrier.
type foreign struct{ Carrier }

func (f foreign) carry(ctx context.Context, o *order, result Sink) (*Outcome, error) {
	out := &Order{Envelope: o.envelope, Params: o.params, BodySize: o.bodySize, ContentType: o.contentType}
	if o.body != nil {
		reading, cancel := context.WithCancel(ctx)
		body := &bodyReader{ctx: reading, source: o.body}
		defer body.stop(cancel)
		out.Body = body
	}
	done, err := f.Carry(ctx, out, result)
	if errors.Is(err, ErrPending) {
		return nil, &localError{err}
	}
	return done, err
}

// A readerSource is a source whose reader never keeps it waiting.
type readerSource struct {
	io.Reader
	buffer []byte
}

func (s *readerSource) next(context.Context) ([]byte, error) {
	n, err := io.ReadAtLeast(s.Reader, s.buffer, 1)
	return s.buffer[:n], err
}
