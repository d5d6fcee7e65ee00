// Package cargo is the encrypted stream between a consumer and a provider, which a gateway
// relays and cannot read (AHP 7.3, 7.4). docs/gateway-protocol.md specifies it.
package cargo

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/flynn/noise"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
)

var sealBuffers = sync.Pool{New: func() any { return new([link.MaxCargo]byte) }}

// A Conn is a byte stream on a session, with a session's errors. One goroutine may read
// while others write. A gateway can end it at any point, so io.EOF proves nothing.
type Conn struct {
	session *link.Session
	shaking sync.Mutex
	pending atomic.Pointer[handshake] // nil once it is done

	opener  *noise.CipherState
	unread  []byte
	readErr error

	writing sync.Mutex
	sealer  *noise.CipherState
}

// A ControlError is a control message that came in place of cargo. It is the gateway's word,
// not the other party's. Reading can go on after it.
type ControlError struct{ Control *link.Control }

func (e *ControlError) Error() string { return e.Control.Err().Error() }

// Unwrap returns the problem of an abort.
func (e *ControlError) Unwrap() error { return e.Control.Err() }

func readCargo(s *link.Session) ([]byte, error) {
	message, control, err := s.Read()
	if control != nil {
		return nil, &ControlError{control}
	}
	return message, err
}

// Read returns only what the other party wrote, in order. After a message that was changed,
// dropped, repeated or moved, it fails for good with a Mismatch problem.
func (c *Conn) Read(p []byte) (int, error) {
	if err := c.Handshake(); err != nil {
		return 0, err
	}
	for len(c.unread) == 0 {
		if c.readErr != nil {
			return 0, c.readErr
		}
		message, err := readCargo(c.session)
		if err != nil {
			return 0, err
		}
		if plain, err := c.opener.Decrypt(message[:0], nil, message); err != nil {
			c.readErr = protocol.Mismatch.Errorf("a message was changed, dropped, repeated or moved on the way through the gateway")
		} else {
			c.unread, c.readErr = unpad(plain)
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write sends p at once.
func (c *Conn) Write(p []byte) (int, error) {
	err := c.seal(p)
	if err == nil {
		err = c.session.Flush()
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *Conn) seal(p []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.Handshake(); err != nil {
		return err
	}
	buffer := sealBuffers.Get().(*[link.MaxCargo]byte)
	defer sealBuffers.Put(buffer)
	for len(p) > 0 {
		n := min(len(p), maxData)
		message, err := c.sealer.Encrypt(buffer[:0], nil, pad(buffer[:0], p[:n], tagSize))
		if err == nil {
			err = c.session.WriteCargo(message)
		}
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

// Session returns the session that the stream is on.
func (c *Conn) Session() *link.Session { return c.session }

// SetDeadline is the session's.
func (c *Conn) SetDeadline(t time.Time) error { return c.session.SetDeadline(t) }

// SetReadDeadline is the session's.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.session.SetReadDeadline(t) }

// SetWriteDeadline is the session's.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.session.SetWriteDeadline(t) }

// Close is the session's.
func (c *Conn) Close() error { return c.session.Close() }

// Reset is the session's.
func (c *Conn) Reset() error { return c.session.Reset() }
