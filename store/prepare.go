package store

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Prepare makes a node's folder if need be, for others' files such as its
// settings. It refuses a folder of a newer format, as Open does.
func Prepare(dir string) error {
	if _, err := checkFormat(dir); err != nil {
		return Advise(err)
	}
	return Advise(os.MkdirAll(dir, 0o700))
}

// IsOpen reports whether some process has the folder open now.
func IsOpen(dir string) bool {
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}
