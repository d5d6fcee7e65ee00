package store

import (
	"fmt"
	"log/slog"

	"github.com/souk/souk/protocol"
)

// Err returns the failure that stopped the store from writing, if one has. After
// a failed sync nobody knows what the disk holds, so nothing more is written
// until the folder is opened again. Reads go on, and may show the writes of the
// updates that failed.
func (s *Store) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops the store from writing. The first cause stands.
func (s *Store) fail(cause error) error {
	var err error = protocol.Unavailable.Errorf("the store can no longer write: %w", cause).
		WithHint("free or repair the disk, then restart the node")
	if s.failure.CompareAndSwap(nil, &err) {
		s.log.Error("the store has failed", "error", cause)
	}
	return s.Err()
}

// pebbleLog passes Pebble's messages on.
type pebbleLog struct{ log *slog.Logger }

func (l pebbleLog) Infof(format string, args ...any) {
	l.log.Debug("pebble: " + fmt.Sprintf(format, args...))
}

func (l pebbleLog) Errorf(format string, args ...any) {
	l.log.Error("pebble: " + fmt.Sprintf(format, args...))
}

// Fatalf must not return. No fault of the disk leads here, only a broken
// invariant inside Pebble.
func (l pebbleLog) Fatalf(format string, args ...any) {
	panic("pebble: " + fmt.Sprintf(format, args...))
}
