// Package work is what the node's parts run their background goroutines with.
package work

import (
	"context"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
)

// A Group is the tasks that a part waits for when it closes. Unlike a
// sync.WaitGroup it may be entered at any time, and says no once it has stopped.
// The zero value is ready.
type Group struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// Enter admits one task, which must end with Done, and reports whether it could.
func (g *Group) Enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.running.Add(1)
	}
	return !g.stopped
}

// Begin is Enter for a task whose context is to end when its part's life does. The
// task must end with done.
func (g *Group) Begin(ctx, life context.Context) (_ context.Context, done func(), _ error) {
	if !g.Enter() {
		return nil, nil, ErrStopping()
	}
	ctx, cancel := Within(ctx, life)
	return ctx, func() { cancel(); g.Done() }, nil
}

// Do runs a task that the group waits for, or refuses it if the group has stopped.
func (g *Group) Do(task func() error) error {
	if !g.Enter() {
		return ErrStopping()
	}
	defer g.Done()
	return task()
}

// ErrStopping refuses work that comes too late.
func ErrStopping() error { return protocol.Unavailable.Errorf("the node is stopping") }

// Within returns a context that also ends when life does, and then has its cause.
func Within(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	untie := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() { untie(); cancel(nil) }
}

// Done ends a task that Enter admitted.
func (g *Group) Done() { g.running.Done() }

// Go runs a task in the background, unless the group has stopped.
func (g *Group) Go(task func()) {
	if g.Enter() {
		go func() {
			defer g.Done()
			task()
		}()
	}
}

// Stop admits no more tasks.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped = true
}

// Wait stops the group, and returns when its tasks have ended.
func (g *Group) Wait() {
	g.Stop()
	g.running.Wait()
}

// A Bell wakes one goroutine. Ringing never blocks, and rings coalesce.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring makes the bell ready to receive from, if it is not.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// A Signal tells any number of goroutines of a change. The zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before looking at what
// may change.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire never blocks.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Pause waits, and reports whether ctx lasted that long.
func Pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Persist runs try each time that the bell rings, until ctx ends. While try reports that
// it is not done, it also runs again by itself: after a second, and at last every five minutes.
func Persist(ctx context.Context, bell Bell, try func() (done bool)) {
	const rest, first, last = 100 * time.Millisecond, time.Second, 5 * time.Minute
	var again <-chan time.Time
	for wait := first; ; Pause(ctx, rest) {
		select {
		case <-ctx.Done():
			return
		case <-bell:
			wait = first
		case <-again:
			wait = min(2*wait, last)
		}
		if again = nil; !try() {
			again = time.After(wait)
		}
	}
}
