package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/libp2p/go-yamux/v5"

	"github.com/souk/souk/protocol"
)

// The sizes of the largest messages, in bytes.
const (
	MaxCargo    = 65535     // Noise's limit
	MaxControl  = 4 << 20   // to a party, or on a provider's link
	MaxQuestion = 256 << 10 // a control message from a consumer
)

// A message is a byte for its kind, three for its length, and then that many.
const (
	kindCargo   = 0
	kindControl = 1
	headSize    = 4
	flushAt     = 48 << 10
)

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A Session is one call, or one question and its answer. One goroutine may read while
// any number write. It must be ended by Close or Reset.
//
// Its errors are io.EOF when the other end has closed it, os.ErrDeadlineExceeded, an
// Unreachable problem if it was reset or the link broke, or the problem of a bad message.
// After a deadline Read can go on; a failed write is final. When a write fails, what the
// other end sent before it closed can still be read.
type Session struct {
	link   *Link
	stream *yamux.Stream

	head     [headSize]byte
	headRead int
	body     []byte
	claimed  atomic.Int64 // of the link's Arriving

	writing  sync.Mutex
	unsent   *[]byte
	writeErr error
}

// ID names the session among all of every link, alike at both its ends.
func (s *Session) ID() string {
	return s.link.Hello.Challenge + "." + strconv.FormatUint(uint64(s.stream.StreamID()), 10)
}

// Link returns the link that the session is on.
func (s *Session) Link() *Link { return s.link }

// Read returns the next message: cargo, which is good until the next Read, or control.
func (s *Session) Read() (cargo []byte, c *Control, err error) {
	for s.headRead < headSize {
		n, err := s.stream.Read(s.head[s.headRead:])
		if s.headRead += n; n == 0 && err != nil {
			return nil, nil, s.readFailure(err)
		}
	}
	size, err := s.admit()
	if err != nil {
		return nil, nil, err
	}
	for len(s.body) < size {
		s.body = slices.Grow(s.body, min(size-len(s.body), MaxCargo)) // memory only for what arrives
		n, err := s.stream.Read(s.body[len(s.body):min(size, cap(s.body))])
		if s.body = s.body[:len(s.body)+n]; n == 0 && err != nil {
			return nil, nil, s.readFailure(err)
		}
	}
	body := s.body
	s.headRead, s.body = 0, body[:0]
	if s.head[0] == kindCargo {
		return body, nil, nil
	}
	if size > MaxCargo {
		s.body = nil
		defer s.release()
	}
	c = new(Control)
	if err := protocol.Decode(body, c); err != nil {
		return nil, nil, fmt.Errorf("control message: %w", err)
	}
	return nil, c, nil
}

// admit returns the size of the message whose head has been read, if it is within the limits.
func (s *Session) admit() (int, error) {
	size, limit := int(binary.BigEndian.Uint32(s.head[:])&0xffffff), MaxCargo
	if s.head[0] == kindControl {
		limit = s.link.maxControl
	}
	switch {
	case s.head[0] > kindControl || size == 0:
		return 0, protocol.Malformed.Errorf("a message is empty, or neither cargo nor control")
	case size > limit:
		return 0, errTooLarge(size, limit)
	case size > MaxCargo && s.claimed.CompareAndSwap(0, int64(size)) && s.link.Arriving.Add(int64(size)) > 4*MaxControl:
		s.release()
		return 0, protocol.LimitReached("messages", time.Second, "at most %d MiB of large messages can be arriving at once", 4*MaxControl>>20)
	}
	return size, nil
}

func (s *Session) release() { s.link.Arriving.Add(-s.claimed.Swap(0)) }

func errTooLarge(size, limit int) error {
	return protocol.TooLarge.Errorf("a message of %d bytes is over the limit of %d", size, limit)
}

// ReadControl is Read where cargo is an error.
func (s *Session) ReadControl() (*Control, error) {
	_, c, err := s.Read()
	if err == nil && c == nil {
		return nil, protocol.WrongType.Errorf("cargo came in place of a control message")
	}
	return c, err
}

func (s *Session) readFailure(err error) error {
	switch {
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	case err == io.EOF && s.headRead == 0:
		return err
	}
	s.release()
	return s.failure(err)
}

func (s *Session) failure(err error) error {
	if errors.Is(err, yamux.ErrTimeout) {
		return os.ErrDeadlineExceeded
	}
	// The cause is not wrapped, or a link's io.EOF would pass for a session's.
	return protocol.Unreachable.Errorf("the session with %s broke: %s", s.link.Peer.Short(), protocol.Printable(err.Error(), 200))
}

// WriteCargo adds a message of cargo to what the next Flush sends. A large one leaves at once.
func (s *Session) WriteCargo(cargo []byte) error {
	if len(cargo) > MaxCargo {
		return errTooLarge(len(cargo), MaxCargo)
	}
	return s.write(kindCargo, cargo)
}

// WriteControl adds a control message to what the next Flush sends.
func (s *Session) WriteControl(c *Control) error {
	body, err := json.Marshal(c)
	if err != nil {
		return fmt.Errorf("encode %s message: %w", c.Type, err)
	} else if len(body) > MaxControl {
		return errTooLarge(len(body), MaxControl)
	}
	return s.write(kindControl, body)
}

// Send is WriteControl and Flush.
func (s *Session) Send(c *Control) error {
	if err := s.WriteControl(c); err != nil {
		return err
	}
	return s.Flush()
}

func (s *Session) write(kind uint32, body []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.writeErr != nil {
		return s.writeErr
	}
	if s.unsent == nil {
		s.unsent = writeBuffers.Get().(*[]byte)
	}
	*s.unsent = append(binary.BigEndian.AppendUint32(*s.unsent, kind<<24|uint32(len(body))), body...)
	if len(*s.unsent) < flushAt {
		return nil
	}
	return s.flush()
}

// Flush sends what has been written. It waits while the other end has a window unread.
func (s *Session) Flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.flush()
}

func (s *Session) flush() error {
	if s.unsent == nil {
		return s.writeErr
	}
	if _, err := s.stream.Write(*s.unsent); err != nil {
		s.writeErr = s.failure(err)
	}
	if *s.unsent = (*s.unsent)[:0]; cap(*s.unsent) <= 4*MaxCargo {
		writeBuffers.Put(s.unsent)
	}
	s.unsent = nil
	return s.writeErr
}

// SetDeadline bounds reads and writes, also those that are waiting.
func (s *Session) SetDeadline(t time.Time) error { return s.stream.SetDeadline(t) }

// SetReadDeadline bounds reads.
func (s *Session) SetReadDeadline(t time.Time) error { return s.stream.SetReadDeadline(t) }

// SetWriteDeadline bounds writes.
func (s *Session) SetWriteDeadline(t time.Time) error { return s.stream.SetWriteDeadline(t) }

// CloseWrite tells the other end that nothing more will come. What has not been flushed never does.
func (s *Session) CloseWrite() error { return s.stream.CloseWrite() }

// Close flushes, within the write deadline, and ends the session. The other end can read
// all that was sent, and then io.EOF; its writes fail. If a write is waiting, Close is Reset.
func (s *Session) Close() (err error) {
	if s.writing.TryLock() {
		if err = s.flush(); err == nil {
			s.stream.CloseWrite()
		}
		s.writing.Unlock()
	}
	s.Reset() // or a peer that never closes its half would keep the stream for ever
	return err
}

// Reset ends the session at once. The other end loses what it has not read.
func (s *Session) Reset() error {
	s.release()
	return s.stream.Reset()
}
