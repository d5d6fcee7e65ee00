package store

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	pebbleds "github.com/ipfs/go-ds-pebble"
)

// Check reports why Open would fail, or what damage a later read would meet. It reads all of
// the folder and writes nothing. Of a folder that is open it checks only the format.
func Check(dir string) error {
	if _, err := checkFormat(dir); err != nil || IsOpen(dir) {
		return Advise(err)
	}
	if lock, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR, 0); err == nil {
		lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Advise(err)
	}
	signer, err := readKey(dir)
	if signer == nil {
		return Advise(err)
	}
	path := filepath.Join(dir, dataFolder)
	if _, err := askWitness(vfs.Default, path); err != nil || !exists(path) {
		return Advise(err)
	}
	s := &Store{signer: signer, log: slog.New(slog.DiscardHandler)}
	settings := s.settings(unlocked{vfs.Default}, 1<<20)
	settings.ReadOnly = true
	if s.data, err = pebbleds.NewDatastore(path, pebbleds.WithPebbleOpts(settings)); errors.Is(err, pebble.ErrDBDoesNotExist) {
		return nil // a first start did not get that far
	} else if err != nil {
		return s.whyNotOpen(err)
	}
	defer s.data.DB.Close()
	if _, err := s.checkOwner(); err != nil {
		return err
	}
	for _, err := range s.Scan(Range{}) {
		if err != nil {
			return err
		}
	}
	return nil
}

// unlocked spares Pebble its lock, which it would have to write.
type unlocked struct{ vfs.FS }

func (unlocked) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
