package work

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Drain counts the work that a clean stop waits for. The zero value is ready, and
// a nil one never begins.
type Drain struct {
	begun    atomic.Bool
	answered atomic.Pointer[time.Time]

	mu    sync.Mutex
	held  int
	empty Signal
}

// Hold counts some work until release is called. Work that is refused once the
// drain has begun must hold first and ask Begun after, or it could slip between.
func (d *Drain) Hold() (release func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held++
	return d.release
}

func (d *Drain) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held--; d.held == 0 {
		d.empty.Fire()
	}
}

// Answered notes that an answer has been handed to the network, and may still be on its way.
func (d *Drain) Answered() {
	if d != nil {
		d.answered.Store(new(time.Now()))
	}
}

// LastAnswer returns when Answered was last called, or the zero time.
func (d *Drain) LastAnswer() time.Time {
	if last := d.answered.Load(); last != nil {
		return *last
	}
	return time.Time{}
}

// Begun reports whether Begin has been called.
func (d *Drain) Begun() bool { return d != nil && d.begun.Load() }

// Begin returns a channel that is closed when no work is held, or nil if none is now.
func (d *Drain) Begin() (empty <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.begun.Store(true); d.held == 0 {
		return nil
	}
	return d.empty.Next()
}
