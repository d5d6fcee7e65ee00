package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is the longest path that every system can bind a socket to.
const maxSocketPath = 100

func socketPath(dir string) string { return filepath.Join(dir, "run", "control.sock") }

// listen makes the socket, 0600 in a folder of 0700. If the path is too long for a
// socket, it is a link to one in a private temporary folder.
func listen(dir string) (_ net.Listener, cleanUp func(), err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make the control socket: %w", err)
		}
	}()
	path := socketPath(dir)
	folder := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.Chmod(folder, 0o700)); err != nil {
		return nil, nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	real, cleanUp := path, func() {} // closing the listener removes the socket
	if len(path) > maxSocketPath {
		short, err := os.MkdirTemp("", "souk-")
		if err == nil && len(short) > maxSocketPath-len("/s") {
			os.Remove(short)
			short, err = os.MkdirTemp("/tmp", "souk-")
		}
		if err != nil {
			return nil, nil, err
		}
		real, cleanUp = filepath.Join(short, "s"), func() { os.Remove(path); os.Remove(short) }
		if err := os.Symlink(real, path); err != nil {
			cleanUp()
			return nil, nil, err
		}
	}
	listener, err := net.Listen("unix", real)
	if err == nil {
		if err = os.Chmod(real, 0o600); err != nil {
			listener.Close()
		}
	}
	if err != nil {
		cleanUp()
		return nil, nil, err
	}
	return listener, cleanUp, nil
}

// dialPath returns where the socket really is.
func dialPath(dir string) (string, error) {
	path := socketPath(dir)
	real, err := os.Readlink(path)
	if err != nil {
		return path, nil // it is no link
	}
	// A link outlives a crash, and another account may since have made its folder.
	mine, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	if theirs, err := os.Lstat(filepath.Dir(real)); err != nil || !sameOwner(mine, theirs) {
		return "", fs.ErrNotExist
	}
	return real, nil
}
