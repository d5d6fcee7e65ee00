package network

import (
	"net"
	"runtime"
	"sync"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
)

// A gatheringMuxer makes a muxer's frames share writes. yamux makes a system call
// for each, which for small calls costs as much as signing them does.
type gatheringMuxer struct{ p2p.Multiplexer }

func (m gatheringMuxer) NewConn(conn net.Conn, isServer bool, scope p2p.PeerScope) (p2p.MuxedConn, error) {
	return m.Multiplexer.NewConn(newGatheringConn(conn), isServer, scope)
}

// maxGathered is how many bytes may wait to be written.
const maxGathered = 16 << 10

// A gatheringConn holds a small write back until the goroutines that are ready to
// run have had their turn to add to it. An idle node does not wait at all.
type gatheringConn struct {
	net.Conn

	mu       sync.Mutex
	changed  sync.Cond // when a flush ends
	waiting  []byte
	flushing bool  // a goroutine is on its way to write what is waiting
	err      error // of an earlier write, which has already returned
}

func newGatheringConn(conn net.Conn) *gatheringConn {
	c := &gatheringConn{Conn: conn}
	c.changed.L = &c.mu
	return c
}

// Write must not be called twice at once.
func (c *gatheringConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	for c.flushing && len(c.waiting)+len(p) > maxGathered {
		c.changed.Wait()
	}
	err, large := c.err, len(p) > maxGathered
	if err == nil && !large {
		if c.waiting = append(c.waiting, p...); !c.flushing {
			c.flushing = true
			go c.flush()
		}
	}
	c.mu.Unlock()
	switch {
	case err != nil:
		return 0, err
	case large:
		return c.Conn.Write(p)
	}
	return len(p), nil
}

func (c *gatheringConn) flush() {
	runtime.Gosched()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && len(c.waiting) > 0 {
		// Later writes go after these bytes, and so do not disturb them.
		gathered := c.waiting
		c.mu.Unlock()
		_, err := c.Conn.Write(gathered)
		c.mu.Lock()
		c.waiting = c.waiting[:copy(c.waiting, c.waiting[len(gathered):])]
		if c.err = err; err != nil {
			c.Conn.Close() // so that the muxer's reader learns of it too
		}
		c.changed.Broadcast()
	}
	c.flushing = false
	c.changed.Broadcast()
}

// Close first lets the muxer's farewell leave, unless the peer is not reading.
func (c *gatheringConn) Close() error {
	c.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	c.mu.Lock()
	for c.flushing {
		c.changed.Wait()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}
