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
	return m.Multiplexer.NewConn(&gatheringConn{Conn: conn}, isServer, scope)
}

// enoughGathered is how many bytes are written without waiting for more, so that
// the peer has work to do meanwhile.
const enoughGathered = 4 << 10

// A gatheringConn holds a small write back until the goroutines that are ready to
// run have had their turn to add to it. An idle node does not wait at all.
type gatheringConn struct {
	net.Conn

	mu      sync.Mutex // held while writing, which keeps the bytes in order
	waiting []byte
	planned bool  // a goroutine is on its way to write what is waiting
	err     error // of an earlier write, which may have returned already
}

func (c *gatheringConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(p) >= enoughGathered {
		c.flush()
		c.write(p)
	} else if c.waiting = append(c.waiting, p...); len(c.waiting) >= enoughGathered || c.err != nil {
		c.flush()
	} else if !c.planned {
		c.planned = true
		go c.flushSoon()
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(p), nil
}

func (c *gatheringConn) flushSoon() {
	runtime.Gosched()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.planned = false
	c.flush()
}

func (c *gatheringConn) flush() {
	c.write(c.waiting)
	c.waiting = c.waiting[:0]
}

func (c *gatheringConn) write(p []byte) {
	if c.err != nil || len(p) == 0 {
		return
	}
	if _, c.err = c.Conn.Write(p); c.err != nil {
		c.Conn.Close() // so that the muxer's reader learns of it too
	}
}

// Close first lets the muxer's farewell leave, unless the peer is not reading.
func (c *gatheringConn) Close() error {
	c.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
	return c.Conn.Close()
}
