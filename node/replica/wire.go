package replica

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
)

const protocolID = "/souk/replica/1"

// Limits of one catch-up.
const (
	maxRanges      = 256  // in a request
	maxIDs         = 4096 // in a request
	maxRequest     = 256 << 10
	maxDescription = 1 << 20
	maxListed      = 1 << 20 // ids, in all descriptions together

	messageTimeout = 30 * time.Second
	catchUpTimeout = 15 * time.Minute
)

// An opening is what each side says first.
type opening struct {
	Sums map[string]digest `json:"sums"` // of each set that is not empty, by kind
}

// A request is answered with a description of each range, and then each record,
// or an empty message for one that is gone.
type request struct {
	Kind   string   `json:"kind"`
	Ranges []string `json:"ranges,omitempty"`
	IDs    []digest `json:"ids,omitempty"`
}

// A description gives the sums of a range's sixteen parts, or its ids.
type description struct {
	Parts []digest `json:"parts,omitempty"`
	IDs   []digest `json:"ids,omitempty"`
}

// A wire is a buffered stream on which each message has a deadline.
type wire struct {
	stream p2p.Stream
	in     io.Reader
	out    *bufio.Writer
}

// converse runs talk on a stream, for as long as ctx and catchUpTimeout allow. It
// closes the stream if talk succeeds, and resets it otherwise.
func converse(ctx context.Context, stream p2p.Stream, talk func(context.Context, wire) error) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { stream.Reset() })()
	if err := talk(ctx, wire{stream, network.Through(bufio.NewReader(stream), stream), bufio.NewWriterSize(stream, 16<<10)}); err != nil {
		stream.Reset()
		return err
	}
	stream.Close()
	return nil
}

func (w wire) renew() { w.stream.SetDeadline(time.Now().Add(messageTimeout)) }

func (w wire) write(v any) error {
	w.renew()
	return network.WriteJSON(w.out, v)
}

func (w wire) writeRecord(raw []byte) error {
	if len(raw)+binary.MaxVarintLen64 > w.out.Available() { // or it cannot block, and a deadline is costly
		w.renew()
	}
	return network.WriteMessage(w.out, raw)
}

// turn sends what was written, before this side waits for the other.
func (w wire) turn() error {
	w.renew()
	return w.out.Flush()
}

func (w wire) read(limit int, v any) error {
	if err := w.turn(); err != nil {
		return err
	}
	return network.ReadJSON(w.in, limit, v)
}

func (w wire) readRecord(limit int) ([]byte, error) {
	if err := w.turn(); err != nil {
		return nil, err
	}
	return network.ReadMessage(w.in, limit)
}
