package call

import (
	"context"
	"time"

	"github.com/souk/souk/protocol/tool"
)

// How often a backend is checked while it is up and while it is down, and how
// long it has to answer.
const (
	checkWhileUp   = 5 * time.Second
	checkWhileDown = time.Second
	checkTimeout   = 3 * time.Second
)

// watchBackend keeps a tool listed only while its backend is up, until ctx ends.
func (s *Shelf) watchBackend(ctx context.Context, it *item, checker tool.Checker) {
	for {
		wait := checkWhileUp
		if it.downBecause() != nil {
			wait = checkWhileDown
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		case <-it.recheck:
		}
		if s.checkBackend(ctx, it, checker) {
			s.changed()
		}
	}
}

// checkBackend asks once, and reports whether the answer is new.
func (s *Shelf) checkBackend(ctx context.Context, it *item, checker tool.Checker) (changed bool) {
	asking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := checker.Check(asking)
	if ctx.Err() != nil {
		return false
	}
	wasDown := it.downBecause() != nil
	it.down.Store(&err)
	switch {
	case err != nil && !wasDown:
		s.log.Warn("a tool is unlisted while its backend is down", "tool", it.Name, "error", err)
	case err == nil && wasDown:
		s.log.Info("a tool's backend is up again", "tool", it.Name)
	}
	return wasDown != (err != nil)
}

func (it *item) downBecause() error {
	if err := it.down.Load(); err != nil {
		return *err
	}
	return nil
}
