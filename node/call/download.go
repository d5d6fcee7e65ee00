package call

import (
	"context"
	"fmt"
	"hash"
	"io"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// A download is the sink on the consumer's side: it hashes the result, and
// passes it to the caller's Output or holds it.
type download struct {
	output      io.Writer
	data        []byte
	contentType string
	hash        hash.Hash
	size        int64
}

// delivered reports whether the caller has had any of the result.
func (d *download) delivered() bool { return d.output != nil && d.size > 0 }

func (d *download) send(ctx context.Context, piece []byte, contentType string) error {
	if d.size == 0 && contentType != "" {
		d.contentType = contentType
		if typed, ok := d.output.(interface{ SetContentType(string) }); ok {
			typed.SetContentType(contentType)
		}
	}
	d.size += int64(len(piece))
	d.hash.Write(piece)
	switch {
	case d.size > MaxResult:
		return protocol.TooLarge.Errorf("the result is over the limit of %d GiB", MaxResult>>30)
	case d.output != nil:
		return d.write(ctx, piece)
	case d.size > tool.MaxBuffered:
		return &localError{protocol.TooLarge.Errorf("the result is over the %d MiB that are held in memory", tool.MaxBuffered>>20).
			WithHint("stream it instead")}
	default:
		d.data = append(d.data, piece...)
	}
	return nil
}

// write runs aside, since a pipe that nobody reads would outlast the call.
func (d *download) write(ctx context.Context, piece []byte) error {
	written := make(chan error, 1)
	go func() {
		_, err := d.output.Write(piece)
		written <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-written:
		if err != nil {
			return &localError{fmt.Errorf("write the result: %w", err)}
		}
		return nil
	}
}
