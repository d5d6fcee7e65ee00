package call

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What a handler reads and writes is hashed, counted and bounded here.

var errHandlerReturned = errors.New("the call's handler has returned")

// chunks recycles buffers of ahp.MaxChunk bytes.
var chunks = sync.Pool{New: func() any { return new([ahp.MaxChunk]byte) }}

func sum(h hash.Hash) (digest protocol.Hash) {
	h.Sum(digest[:0])
	return digest
}

// minPause is the shortest wait that is put down to the caller. Passing bytes on takes time too.
const minPause = 100 * time.Millisecond

// pauses are how long a caller has kept a handler waiting.
type pauses struct{ time.Duration }

func (p *pauses) addSince(start time.Time) {
	if wait := time.Since(start); wait >= minPause {
		p.Duration += wait
	}
}

// A requestBody is a tool.Request's Body.
type requestBody struct {
	ctx    context.Context // the handler's
	source source
	maxIn  int64
	exact  int64 // what size must come to; 0 if that was not declared

	// A handler may leave a goroutine behind in Read. Once ctx has ended and close
	// has returned, no Read touches what follows.
	mu      sync.Mutex
	closed  bool
	unread  []byte
	err     error  // why there is no more: io.EOF if all went well
	starved bool   // a Read was still waiting when ctx ended
	waited  pauses // for the caller to send more
	hash    hash.Hash
	size    int64 // of parameters and body
}

func newRequestBody(o *order) (*requestBody, error) {
	hash, err := ahp.NewRequestHash(o.envelope.Tool, o.params, o.body != nil)
	if err != nil {
		return nil, err
	}
	b := &requestBody{source: o.body, maxIn: o.envelope.MaxIn, hash: hash, size: paramsSize(o.params)}
	if o.body == nil {
		b.err = io.EOF
	} else if o.bodySize > 0 {
		b.exact = b.size + o.bodySize
	}
	return b, nil
}

// paramsSize is what parameters add to a call's usage. No parameters are none,
// whether they are left out or sent as {}.
func paramsSize(params []byte) int64 {
	if string(params) == "{}" {
		return 0
	}
	return int64(len(params))
}

func (b *requestBody) checkSize() error {
	switch {
	case b.maxIn > 0 && max(b.size, b.exact) > b.maxIn:
		return protocol.EnvelopeMismatch.Errorf("the request is larger than the %d bytes that its envelope allows", b.maxIn)
	case max(b.size, b.exact) > MaxBody:
		return errBodyTooLarge()
	}
	return nil
}

func errBodyTooLarge() error {
	return protocol.TooLarge.Errorf("the request is over the limit of %d GiB", MaxBody>>30)
}

func errWrongSize() error {
	return protocol.EnvelopeMismatch.Errorf("the body is not of the size that was declared")
}

// fill takes the next chunk. Its error is lasting unless ctx caused it.
func (b *requestBody) fill(ctx context.Context) error {
	if b.err != nil {
		return b.err
	}
	chunk, err := b.source.next(ctx)
	if err != nil && err == ctx.Err() {
		return err
	}
	b.size += int64(len(chunk))
	if b.exact > 0 && (b.size > b.exact || err == io.EOF && b.size < b.exact) {
		err = errWrongSize()
	}
	if b.err = cmp.Or(err, b.checkSize()); b.err == nil {
		b.hash.Write(chunk)
		b.unread = chunk
	}
	return b.err
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, errHandlerReturned
	}
	defer b.waited.addSince(time.Now())
	for len(b.unread) == 0 && len(p) > 0 {
		if err := b.fill(b.ctx); err != nil {
			b.starved = b.err == nil
			return 0, err
		}
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

// WriteTo spares io.Copy a new buffer for every call.
func (b *requestBody) WriteTo(w io.Writer) (int64, error) {
	buffer := chunks.Get().(*[ahp.MaxChunk]byte)
	defer chunks.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b}, buffer[:])
}

func (b *requestBody) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
}

// drain hashes whatever no handler read.
func (b *requestBody) drain(ctx context.Context, deadline time.Time) error {
	if b.err == io.EOF {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		if err := b.fill(ctx); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// A resultWriter is a handler's tool.Writer.
type resultWriter struct {
	ctx    context.Context // the handler's
	sink   Sink
	maxOut int64
	step   int // the most that one piece holds; 0 for all of a Write
	inputs citations

	mu     sync.Mutex
	closed bool
	Head
	usage ahp.Usage // the tool's own measure, if it has a unit
	err   error     // why a Write failed
	hash  hash.Hash
	size  int64

	pieces int64  // that it was written in
	waited pauses // for the sink to take them
}

func (w *resultWriter) init(to Sink, maxOut int64) {
	w.sink, w.maxOut, w.hash = to, min(cmp.Or(maxOut, MaxResult), MaxResult), sha256.New()
}

func (w *resultWriter) SetContentType(mediaType string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size == 0 && !w.closed && len(mediaType) <= ahp.MaxContentType {
		w.ContentType = protocol.Printable(mediaType, ahp.MaxContentType)
	}
}

func (w *resultWriter) SetFreshness(f tool.Freshness) {
	w.mu.Lock()
	defer w.mu.Unlock()
	within := func(n int64) int64 { return min(max(n, 0), protocol.MaxInteger) }
	if w.size == 0 && !w.closed {
		w.Freshness = tool.Freshness{Modified: within(f.Modified), MaxAge: within(f.MaxAge)}
	}
}

func (w *resultWriter) SetUsage(in, out int64, unit string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if usage := (ahp.Usage{In: in, Out: out, Unit: unit}); !w.closed && usage.Check() == nil {
		w.usage = usage
	}
}

// Progress drops what it cannot send: the next Write, or the end of the call, says why.
func (w *resultWriter) Progress(p tool.Progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed && w.err == nil && w.ctx.Err() == nil {
		p.Message = protocol.Printable(p.Message, tool.MaxProgressMessage)
		defer w.waited.addSince(time.Now())
		w.sink.Progress(w.ctx, p)
	}
}

func (w *resultWriter) Cite(receiptID string) error {
	id, err := ahp.ParseReceiptID(receiptID)
	if err != nil {
		return err
	}
	return w.inputs.add(id)
}

func (w *resultWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.size
	switch {
	case w.closed:
		return 0, errHandlerReturned
	case w.err != nil || len(p) == 0:
	case w.size+int64(len(p)) > w.maxOut:
		w.err = protocol.TooLarge.Errorf("the result is over the limit of %d bytes", w.maxOut)
	default:
		if w.err = w.ctx.Err(); w.err == nil {
			w.err = w.send(p)
		}
	}
	return int(w.size - before), w.err
}

// send counts each piece that the sink takes.
func (w *resultWriter) send(p []byte) error {
	for piece := range slices.Chunk(p, cmp.Or(w.step, len(p))) {
		start := time.Now()
		err := w.sink.Send(w.ctx, piece, w.Head)
		if w.waited.addSince(start); err != nil {
			return err
		}
		w.hash.Write(piece)
		w.size += int64(len(piece))
		w.pieces++
	}
	return nil
}

func (w *resultWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}
