package ahp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/multiformats/go-varint"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// A FrameType is the "type" of a frame (AHP 7.4).
type FrameType string

// A call is req, then req_chunks and req_end if it has a body. Its answer is
// res_chunks and progress, and then res_end or abort.
const (
	Req      FrameType = "req"       // the envelope; the payload is the parameters
	ReqChunk FrameType = "req_chunk" // the payload is part of the body
	ReqEnd   FrameType = "req_end"
	ResChunk FrameType = "res_chunk" // the payload is part of the result
	Progress FrameType = "progress"  // how far the call has come
	ResEnd   FrameType = "res_end"   // the receipt and settlement, and the problem if the tool failed
	Abort    FrameType = "abort"     // the problem; nothing was signed
)

// Limits of a frame, in bytes.
const (
	MaxChunk       = 64 << 10
	MaxContentType = 256
	maxHeader      = 64 << 10
	maxDetail      = 2 << 10 // escaped, it still fits beside the largest receipt and settlement
)

// A Frame is the header of one message on a call's stream. On the wire it is the
// header's length as a varint, the header as JSON, and Size bytes of payload.
type Frame struct {
	Type FrameType `json:"type"`
	Size int       `json:"size,omitzero"`

	Envelope    *FrameEnvelope `json:"envelope,omitzero"`
	Body        bool           `json:"body,omitzero"`          // req_end will follow
	BodySize    int64          `json:"body_size,omitzero"`     // if the consumer knows it
	ContentType string         `json:"content_type,omitempty"` // of the body, or on the first res_chunk of the result

	Freshness tool.Freshness `json:"freshness,omitzero"` // on the first res_chunk
	Progress  *tool.Progress `json:"progress,omitzero"`

	Receipt    jsontext.Value    `json:"receipt,omitzero"`
	Settlement jsontext.Value    `json:"settlement,omitzero"`
	Problem    *protocol.Problem `json:"problem,omitzero"`
}

// A FrameEnvelope is an envelope as a req frame carries it, with no signature.
type FrameEnvelope struct {
	Version int    `json:"v"`
	Type    string `json:"type"`
	Envelope
}

// InFrame returns the envelope as a req frame carries it.
func (e *Envelope) InFrame() *FrameEnvelope {
	return &FrameEnvelope{Version: 1, Type: e.Format().Type, Envelope: *e}
}

// AppendFrame appends a frame with its payload to dst. It sets f.Size, and
// shortens a problem's long detail so that the header fits.
func AppendFrame(dst []byte, f *Frame, payload []byte) ([]byte, error) {
	f.Size = len(payload)
	if err := f.check(); err != nil {
		return dst, err
	}
	if f.Problem != nil && len(f.Problem.Detail) > maxDetail {
		short := *f.Problem
		short.Detail = protocol.Printable(short.Detail, maxDetail/utf8.UTFMax)
		f.Problem = &short
	}
	framed, err := f.appendHeader(dst)
	if err != nil {
		return dst, fmt.Errorf("encode %s frame: %w", f.Type, err)
	}
	size := uint64(len(framed) - len(dst))
	if err := checkHeaderSize(size); err != nil {
		return dst, err
	}
	framed = slices.Insert(framed, len(dst), binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen64), size)...)
	return append(framed, payload...), nil
}

// Three of a small call's five frames have only a type and a size. They are
// written and read without reflection, in the one spelling that we give them.

func (f *Frame) appendHeader(dst []byte) ([]byte, error) {
	switch {
	case f.Envelope != nil || f.Body || f.BodySize != 0 || f.ContentType != "" || f.Problem != nil:
	case f.Freshness != tool.Freshness{} || f.Progress != nil:
	case f.Receipt == nil && f.Settlement == nil:
		return appendBare(dst, f.Type, f.Size), nil
	case f.Type == ResEnd && len(f.Receipt) > 0 && len(f.Settlement) > 0: // the encoder would parse them again
		dst = append(append(dst, `{"type":"res_end","receipt":`...), f.Receipt...)
		return append(append(append(dst, `,"settlement":`...), f.Settlement...), '}'), nil
	}
	buffer := bytes.NewBuffer(dst)
	err := json.MarshalWrite(buffer, f)
	return buffer.Bytes(), err
}

func appendBare(header []byte, typ FrameType, size int) []byte {
	header = append(append(append(header, `{"type":"`...), typ...), '"')
	if size != 0 {
		header = strconv.AppendInt(append(header, `,"size":`...), int64(size), 10)
	}
	return append(header, '}')
}

func (f *Frame) decode(header []byte) error {
	var spelling [48]byte
	if len(header) < len(spelling) {
		var size int
		if _, digits, sized := bytes.Cut(header, []byte(`"size":`)); sized {
			size, _ = strconv.Atoi(string(bytes.TrimSuffix(digits, []byte("}"))))
		}
		for _, typ := range []FrameType{ResChunk, ReqChunk, ReqEnd} {
			if bytes.Equal(header, appendBare(spelling[:0], typ, size)) {
				f.Type, f.Size = typ, size
				return nil
			}
		}
	}
	return protocol.Decode(header, f)
}

func checkHeaderSize(size uint64) error {
	if size > maxHeader {
		return protocol.TooLarge.Errorf("a frame header of %d bytes is over the limit of %d", size, maxHeader)
	}
	return nil
}

func (f *Frame) check() error {
	var maxSize int
	var err error
	switch f.Type {
	case Req:
		maxSize = MaxParams
		if e := f.Envelope; e == nil || e.Version != 1 || e.Type != e.Format().Type {
			return protocol.WrongType.Errorf("a req frame needs an ahp-envelope of version 1")
		}
		err = cmp.Or(f.Envelope.Check(), checkCount("body_size", f.BodySize))
	case ReqChunk, ResChunk:
		maxSize = MaxChunk
	case ReqEnd:
	case Progress:
		err = need("progress", f.Progress != nil)
	case ResEnd:
		err = need("receipt", f.Receipt != nil)
	case Abort:
		err = need("problem", f.Problem != nil)
	default:
		return protocol.WrongType.Errorf("there is no frame of type %.40q", f.Type)
	}
	if f.Size < 0 || f.Size > maxSize {
		return protocol.TooLarge.Errorf("%s frame: a payload of %d bytes is outside the limit of %d", f.Type, f.Size, maxSize)
	}
	if err == nil {
		err = cmp.Or(checkLabel("content_type", f.ContentType, MaxContentType),
			checkCount("modified", f.Freshness.Modified), checkCount("max_age", f.Freshness.MaxAge))
	}
	if err != nil {
		return protocol.Malformed.Errorf("%s frame: %v", f.Type, err)
	}
	return nil
}

// A FrameReader reads the frames of one stream.
type FrameReader struct {
	stream *bufio.Reader
	header []byte
}

// NewFrameReader returns a reader of the frames on r.
func NewFrameReader(r io.Reader) *FrameReader { return &FrameReader{stream: bufio.NewReader(r)} }

// Next reads and checks a header. The caller must then read its payload. At a
// clean end of the stream it returns io.EOF, and for a bad frame a Problem.
func (r *FrameReader) Next() (*Frame, error) {
	size, err := varint.ReadUvarint(r.stream)
	if errors.Is(err, varint.ErrOverflow) || errors.Is(err, varint.ErrNotMinimal) {
		return nil, protocol.Malformed.Errorf("frame header's length: %v", err)
	} else if err != nil {
		return nil, err
	}
	if err := checkHeaderSize(size); err != nil {
		return nil, err
	}
	r.header = slices.Grow(r.header[:0], int(size))[:size]
	if err := r.Payload(r.header); err != nil {
		return nil, err
	}
	f := new(Frame)
	if err := f.decode(r.header); err != nil {
		return nil, fmt.Errorf("frame header: %w", err)
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	return f, nil
}

// Payload fills p, whose length must be the Size of the last frame.
func (r *FrameReader) Payload(p []byte) error {
	_, err := io.ReadFull(r.stream, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
