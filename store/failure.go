package store

import (
	"fmt"
	"log/slog"

	"github.com/souk/souk/protocol"
)

// Err returns the failure that stopped the store from writing, if one has. After
// a failed sync nobody knows what the disk holds, so nothing more is written
// until the folder is opened again by a new process.
func (s *Store) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Store) fail(cause error) error {
	var err error = protocol.Unavailable.Errorf("the store can no longer write: %w", cause).
		WithHint("free or repair the disk, then restart the node")
	s.failure.CompareAndSwap(nil, &err)
	return s.Err()
}

// guard runs a step of Pebble's, which reports a failed disk by panicking.
func (s *Store) guard(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = s.fail(fmt.Errorf("%v", cause))
		}
	}()
	return step()
}

// pebbleLog passes Pebble's messages on. Its default ends the process.
type pebbleLog struct {
	log   *slog.Logger
	store *Store
}

func (l pebbleLog) Infof(format string, args ...any) {
	l.log.Debug("pebble: " + fmt.Sprintf(format, args...))
}

func (l pebbleLog) Errorf(format string, args ...any) {
	l.log.Error("pebble: " + fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble would carry on as if all were well.
func (l pebbleLog) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	l.log.Error("the store has failed", "error", err)
	l.store.fail(err)
	panic(err)
}
