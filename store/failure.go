package store

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"syscall"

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
	return s.stop(protocol.Unavailable.Errorf("the store can no longer write: %w", cause).
		WithHint("%s, then restart the node: `souk down`, `souk up --detach`", remedy(cause, "repair the disk")))
}

func (s *Store) stop(err error) error {
	if s.failure.CompareAndSwap(nil, &err) {
		s.log.Error("the store has failed", "error", err)
	}
	return s.Err()
}

// damaged says that the store lacks something that it was given.
func damaged(cause error) *protocol.Problem {
	return protocol.Unavailable.Errorf("the store is damaged: %w", cause).
		WithHint("restore a backup into another folder: `souk restore FILE --dir FOLDER`")
}

// Advise gives the way out to an error in writing a file, if that is known and it has none.
func Advise(err error) error {
	if hint := remedy(err, ""); hint != "" && protocol.ProblemOf(err).Hint == "" {
		return protocol.Unavailable.Errorf("%w", err).WithHint("%s", hint)
	}
	return err
}

func remedy(err error, otherwise string) string {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "free some space on the disk"
	case errors.Is(err, syscall.EROFS):
		return "mount the disk for writing, or copy the folder to another"
	case errors.Is(err, fs.ErrPermission):
		return "let this account read and write the folder and its files"
	}
	return otherwise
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
