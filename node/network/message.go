package network

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/multiformats/go-varint"

	"github.com/souk/souk/protocol"
)

// WriteMessage writes a varint length and then message, in one write.
func WriteMessage(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.AppendUvarint(nil, uint64(len(message))), message...))
	return err
}

// ReadMessage reads what WriteMessage wrote, and nothing after it. It refuses a
// message of more than limit bytes, and holds memory only for bytes that arrived.
// It returns io.EOF if the stream ends before a message.
func ReadMessage(r io.Reader, limit int) ([]byte, error) {
	size, err := varint.ReadUvarint(byteReader{r})
	if err != nil {
		return nil, err
	}
	if size > uint64(limit) {
		return nil, protocol.TooLarge.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	var message bytes.Buffer
	message.Grow(min(int(size), 64<<10) + bytes.MinRead)
	if _, err := io.CopyN(&message, r, int64(size)); err == io.EOF {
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
