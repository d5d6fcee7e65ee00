package link

import (
	"net"
	"runtime"
	"sync"
	"time"
)

// maxBatch is how much may wait in a batcher before Write does.
const maxBatch = 128 << 10

// A batcher sends in one write all that was written during its last. yamux writes each
// frame by itself, and a small call is a dozen frames.
type batcher struct {
	net.Conn
	done chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	err     error
}

func newBatcher(conn net.Conn) *batcher {
	b := &batcher{Conn: conn, done: make(chan struct{})}
	b.changed.L = &b.mu
	go b.run()
	return b
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.waiting) >= maxBatch {
		b.changed.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	b.waiting = append(b.waiting, p...)
	b.changed.Broadcast()
	return len(p), nil
}

// SetWriteDeadline does nothing: each batch has a deadline of its own.
func (b *batcher) SetWriteDeadline(time.Time) error { return nil }

func (b *batcher) Close() error {
	b.fail(net.ErrClosed)
	<-b.done
	return nil
}

func (b *batcher) fail(err error) {
	b.mu.Lock()
	first := b.err == nil
	if first {
		b.err = err
	}
	b.changed.Broadcast()
	b.mu.Unlock()
	if first {
		b.Conn.Close()
	}
}

func (b *batcher) run() {
	defer close(b.done)
	var batch []byte
	for b.await() {
		runtime.Gosched() // whoever is about to write joins this batch
		b.mu.Lock()
		batch, b.waiting = b.waiting, batch[:0]
		b.changed.Broadcast()
		b.mu.Unlock()
		b.Conn.SetWriteDeadline(time.Now().Add(stalled))
		if _, err := b.Conn.Write(batch); err != nil {
			b.fail(err)
		}
	}
}

// await reports whether there is something to send, once there is or never will be.
func (b *batcher) await() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.waiting) == 0 {
		b.changed.Wait()
	}
	return b.err == nil
}
