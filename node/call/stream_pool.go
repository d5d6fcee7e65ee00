package call

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	consumerIdle = 30 * time.Second // after which an unused line is dropped
	maxIdleLines = 64               // to one provider
)

// streams is the carrier that sends frames over wires. It keeps them for the next
// call, since opening one costs about as much as a small call does.
type streams struct {
	dial func(context.Context, protocol.Key) (wire, error)

	mu      sync.Mutex
	idle    map[protocol.Key][]*line // the longest idle first; nil once closed
	busy    map[*line]bool
	sweeper *time.Timer // armed while any line is idle
}

func newStreams(dial func(context.Context, protocol.Key) (wire, error)) *streams {
	return &streams{dial: dial, idle: map[protocol.Key][]*line{}, busy: map[*line]bool{}}
}

func (l *line) isStale() bool { return l.wire.isStale() || time.Since(l.idleSince) >= consumerIdle }

// take returns a line to the provider, which must be given back.
func (s *streams) take(ctx context.Context, provider protocol.Key) (*line, error) {
	for l := s.takeIdle(provider); l != nil; l = s.takeIdle(provider) {
		if !l.isStale() {
			return l, nil
		}
		s.give(provider, l, false)
	}
	w, err := s.dial(ctx, provider)
	if err != nil {
		return nil, err
	}
	l := &line{wire: w, in: ahp.NewFrameReader(w), out: outbox{wire: w}}
	s.mu.Lock()
	closed := s.idle == nil
	s.busy[l] = true
	s.mu.Unlock()
	if closed {
		s.give(provider, l, false)
		return nil, work.ErrStopping()
	}
	return l, nil
}

func (s *streams) takeIdle(provider protocol.Key) *line {
	s.mu.Lock()
	defer s.mu.Unlock()
	lines := s.idle[provider]
	if len(lines) == 0 {
		return nil
	}
	l := lines[len(lines)-1]
	s.idle[provider], s.busy[l] = lines[:len(lines)-1], true
	return l
}

// give takes a line back, to keep or to drop.
func (s *streams) give(provider protocol.Key, l *line, keep bool) {
	s.mu.Lock()
	delete(s.busy, l)
	if keep = keep && s.idle != nil && len(s.idle[provider]) < maxIdleLines; keep {
		l.idleSince, l.lag = time.Now().Add(-l.lag), 0
		s.idle[provider] = append(s.idle[provider], l)
		if s.sweeper == nil {
			s.sweeper = time.AfterFunc(consumerIdle, s.sweep)
		}
	}
	s.mu.Unlock()
	if !keep {
		l.Reset()
	}
}

func (s *streams) sweep() {
	var stale []*line
	s.mu.Lock()
	for provider, lines := range s.idle {
		s.idle[provider] = slices.DeleteFunc(lines, func(l *line) bool {
			if !l.isStale() {
				return false
			}
			stale = append(stale, l)
			return true
		})
		if len(s.idle[provider]) == 0 {
			delete(s.idle, provider)
		}
	}
	if s.sweeper = nil; len(s.idle) > 0 {
		s.sweeper = time.AfterFunc(consumerIdle, s.sweep)
	}
	s.mu.Unlock()
	for _, l := range stale {
		l.Reset()
	}
}

// close drops every line, and so ends the calls on them.
func (s *streams) close() {
	var all []*line
	s.mu.Lock()
	for _, lines := range s.idle {
		all = append(all, lines...)
	}
	for l := range s.busy {
		all = append(all, l)
	}
	if s.idle = nil; s.sweeper != nil {
		s.sweeper.Stop()
	}
	s.mu.Unlock()
	for _, l := range all {
		l.Reset()
	}
}
