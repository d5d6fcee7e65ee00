package call

import (
	"bytes"
	"context"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/souk/souk/protocol/ahp"
)

// maxResend is how much of a streamed body is kept, so that the call can still
// go elsewhere if its provider refuses it.
const maxResend = 4 << 20

// An upload is a caller's body as a source. It can start over while it has all
// that it has read.
type upload struct {
	reader   io.Reader
	declared int64    // its size, or 0
	kept     [][]byte // every chunk so far, unless lost
	lost     bool
	end      error // why the reader gave no more: io.EOF if all went well

	reading chan read // not nil while a Read is under way
	buffer  []byte

	// Of the present attempt:
	at   int // index in kept
	hash hash.Hash
	size int64
	done bool // it has been given the end
}

type read struct {
	n   int
	err error
}

// newUpload returns nil for a request with no body.
func newUpload(r *Request) *upload {
	switch {
	case r.Data != nil:
		return &upload{kept: slices.Collect(slices.Chunk(r.Data, ahp.MaxChunk)), end: io.EOF}
	case r.Body != nil:
		return &upload{reader: r.Body, declared: r.BodySize}
	}
	return nil
}

func (u *upload) canResend() bool { return u == nil || !u.lost }

// begin starts an attempt, whose bytes go into hash.
func (u *upload) begin(hash hash.Hash) { u.at, u.hash, u.size, u.done = 0, hash, 0, false }

func (u *upload) next(ctx context.Context) ([]byte, error) {
	var chunk []byte
	for len(chunk) == 0 {
		if u.at < len(u.kept) {
			chunk = u.kept[u.at]
			u.at++
			break
		}
		if u.end != nil {
			u.done = u.end == io.EOF
			return nil, u.end
		}
		var err error
		if chunk, err = u.read(ctx); err != nil {
			return nil, err
		}
	}
	u.hash.Write(chunk)
	u.size += int64(len(chunk))
	return chunk, nil
}

// read takes one chunk from the reader. The Read runs aside, since a terminal or
// a pipe may block long after the call has ended.
func (u *upload) read(ctx context.Context) ([]byte, error) {
	if u.buffer == nil {
		u.buffer = make([]byte, ahp.MaxChunk)
	}
	if u.reading == nil {
		u.reading = make(chan read, 1)
		go func(done chan<- read) {
			n, err := u.reader.Read(u.buffer)
			done <- read{n, err}
		}(u.reading)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case r := <-u.reading:
		u.reading, u.end = nil, r.err
		if r.err != nil && r.err != io.EOF {
			u.end = &localError{fmt.Errorf("read the body: %w", r.err)}
		}
		switch size := u.size + int64(r.n); {
		case u.declared > 0 && (size > u.declared || r.err == io.EOF && size < u.declared):
			u.end, r.n = &localError{errWrongSize()}, 0
		case size > MaxBody:
			u.end, r.n = &localError{errBodyTooLarge()}, 0
		}
		chunk := u.buffer[:r.n]
		if u.lost = u.lost || u.size+int64(r.n) > maxResend; u.lost {
			u.kept, u.at = nil, 0
		} else if r.n > 0 {
			u.kept = append(u.kept, bytes.Clone(chunk))
			u.at++
		}
		return chunk, nil
	}
}

// A localError is a failure of the caller's own body or output. It says nothing
// about the provider.
type localError struct{ error }

func (e *localError) Unwrap() error { return e.error }
