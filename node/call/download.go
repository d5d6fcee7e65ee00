package call

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A download is the sink on the consumer's side: it hashes the result, and
// passes it to the caller's Output or holds it.
type download struct {
	output io.Writer
	data   []byte
	Head
	progressed func(tool.Progress) // may be nil
	hash       hash.Hash
	size       int64
}

func newDownload(r *Request) *download {
	return &download{output: r.Output, progressed: r.Progress, hash: sha256.New()}
}

// result joins what was received to its papers.
func (d *download) result(receipt *ahp.Receipt, settlement *ahp.Settlement) *Result {
	return &Result{Data: d.data, ContentType: d.ContentType, Freshness: d.Freshness, Receipt: receipt, Settlement: settlement}
}

func (d *download) Progress(_ context.Context, p tool.Progress) error {
	if d.progressed != nil {
		p.Message = protocol.Printable(p.Message, tool.MaxProgressMessage)
		d.progressed(p)
	}
	return nil
}

// delivered reports whether the caller has had any of the result.
func (d *download) delivered() bool { return d.output != nil && d.size > 0 }

func (d *download) Send(ctx context.Context, piece []byte, h Head) error {
	if d.size == 0 {
		d.Head = h
		if typed, ok := d.output.(interface{ SetContentType(string) }); ok && h.ContentType != "" {
			typed.SetContentType(h.ContentType)
		}
		if dated, ok := d.output.(interface{ SetFreshness(tool.Freshness) }); ok {
			dated.SetFreshness(h.Freshness)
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
