package store

import (
	"sync"
	"time"
)

// Uptime returns how long the store has been open, over all its starts. It is
// the clock for what must be remembered for some time: unlike the time of day it
// never jumps, and it never runs faster than real time. A crash sets it back by
// up to ten minutes, which only makes memory longer.
func (s *Store) Uptime() time.Duration { return s.clock.before + time.Since(s.clock.started) }

const (
	uptimeKey   = "/store/uptime" // nanoseconds
	uptimeEvery = 10 * time.Minute
)

type uptime struct {
	before  time.Duration
	started time.Time

	mu    sync.Mutex
	timer *time.Timer // nil when stopped
}

func (u *uptime) start(s *Store) error {
	before, _, err := Load[int64](s, uptimeKey)
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.before, u.started = time.Duration(before), time.Now()
	u.timer = time.AfterFunc(uptimeEvery, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.timer != nil {
			u.save(s)
			u.timer.Reset(uptimeEvery)
		}
	})
	return nil
}

func (u *uptime) stop(s *Store) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer != nil {
		u.timer.Stop()
		u.timer = nil
		u.save(s)
	}
}

func (u *uptime) save(s *Store) {
	s.Update(func(tx *Tx) error { // a failure is kept for Err
		return tx.Save(uptimeKey, int64(s.Uptime()))
	})
}
