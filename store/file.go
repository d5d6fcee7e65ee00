package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/natefinch/atomic"
)

// WriteFile replaces a file in one step, readable by its owner alone. After a
// crash the file is the old one or the new one; once WriteFile returns, the new.
func WriteFile(path string, data []byte) error {
	// The new file takes the mode of the old.
	if err := os.Chmod(path, 0o600); err != nil && exists(path) {
		return err
	}
	if err := atomic.WriteFile(path, bytes.NewReader(data)); err != nil {
		return err
	}
	folder, err := vfs.Default.OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
