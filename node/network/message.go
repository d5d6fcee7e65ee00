package network

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-varint"

	"github.com/souk/souk/protocol"
)

// smallMessage is the size up to which the limits on streams are limit enough.
const smallMessage = 16 << 10

type scoped interface{ Scope() p2p.StreamScope }

// Reserve counts a large message in its peer's share of memory until release, if it travels
// on a libp2p stream. ReadMessage and WriteMessage do so themselves.
func Reserve(stream any, size int) (release func(), _ error) {
	s, ok := stream.(scoped)
	if !ok || size <= smallMessage {
		return func() {}, nil
	}
	if err := s.Scope().ReserveMemory(size, p2p.ReservationPriorityAlways); errors.Is(err, p2p.ErrResourceLimitExceeded) {
		return nil, protocol.LimitReached("memory", time.Second, "the node has no room for more large messages at once")
	} else if err != nil {
		return nil, err
	}
	return func() { s.Scope().ReleaseMemory(size) }, nil
}

// Through returns r, which reads from s, in a form by which Reserve knows the stream.
func Through(r io.Reader, s p2p.Stream) io.Reader {
	return struct {
		io.Reader
		scoped
	}{r, s}
}

// WriteMessage writes a varint length and then message, in one write.
func WriteMessage(w io.Writer, message []byte) error {
	release, err := Reserve(w, len(message))
	if err != nil {
		return err
	}
	defer release()
	_, err = w.Write(AppendMessage(nil, message))
	return err
}

// AppendMessage appends what WriteMessage writes.
func AppendMessage(dst, message []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(message))), message...)
}

// ReadMessage reads what WriteMessage wrote, and nothing after it. It refuses a
// message of more than limit bytes, and holds memory only for bytes that arrived.
// It returns io.EOF if the stream ends before a message.
func ReadMessage(r io.Reader, limit int) ([]byte, error) { return ReadMessageInto(nil, r, limit) }

// ReadMessageInto is ReadMessage for a caller that has the memory of an earlier message to spare.
func ReadMessageInto(spare []byte, r io.Reader, limit int) ([]byte, error) {
	size, err := varint.ReadUvarint(byteReader{r})
	if err != nil {
		return nil, err
	}
	if size > uint64(limit) {
		return nil, protocol.TooLarge.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	release, err := Reserve(r, int(size))
	if err != nil {
		return nil, err
	}
	defer release()
	message := bytes.NewBuffer(spare[:0])
	message.Grow(min(int(size), smallMessage) + bytes.MinRead)
	if _, err := io.CopyN(message, r, int64(size)); err == io.EOF {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	return message.Bytes(), nil
}

// WriteJSON writes v as a message.
func WriteJSON(w io.Writer, v any, options ...json.Options) error {
	message, err := json.Marshal(v, options...)
	if err != nil {
		return err
	}
	return WriteMessage(w, message)
}

// ReadJSON reads a message of up to limit bytes into v.
func ReadJSON(r io.Reader, limit int, v any) error {
	message, err := ReadMessage(r, limit)
	if err != nil {
		return err
	}
	return protocol.Decode(message, v)
}

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}
