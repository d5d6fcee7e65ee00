package store

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/souk/souk/protocol"
)

// Format is the version of what this code writes to a folder. Raise it, with a
// migration, whenever older code could misread the result.
const Format = 1

// What a node's folder holds.
const (
	formatFile  = "format"
	lockFile    = "lock"
	keyFile     = "key.pem"
	dataFolder  = "store"
	witnessFile = "synced"
)

// ErrLocked says that another node has the folder open.
var ErrLocked = errors.New("another node is using the folder")

// claim makes dir if need be, and locks it. A folder of a newer format is
// refused before anything in it is touched.
func claim(dir string) (*flock.Flock, error) {
	formatted, err := checkFormat(dir)
	if err != nil {
		return nil, err
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return nil, err
	}
	if !formatted {
		if err := WriteFile(filepath.Join(dir, formatFile), fmt.Appendf(nil, "%d\n", Format)); err != nil {
			return nil, errors.Join(err, lock.Unlock())
		}
	}
	return lock, nil
}

func lockFolder(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	if held, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !held {
		return nil, ErrLocked
	}
	return lock, nil
}

const mendFormat = "if this version of Souk or an earlier one wrote the folder, put the number %d in %s"

func checkFormat(dir string) (formatted bool, err error) {
	path := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if exists(filepath.Join(dir, dataFolder)) {
			return false, protocol.Malformed.Errorf("it has a %q folder but no %q file, so that folder is damaged or not Souk's", dataFolder, formatFile).
				WithHint(mendFormat, Format, path)
		}
		return false, nil
	} else if err != nil {
		return false, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < 1 {
		return false, protocol.Malformed.Errorf("%s does not hold a format version", path).WithHint(mendFormat, Format, path)
	}
	if version > Format {
		return false, protocol.Conflict.Errorf("its format is %d, and this Souk reads up to %d", version, Format).
			WithHint("upgrade Souk; the folder was not touched")
	}
	return true, nil
}

// loadKey reads the folder's key, or makes one if the folder has no data yet.
func loadKey(dir string) (*protocol.Signer, error) {
	path := filepath.Join(dir, keyFile)
	signer, err := readKey(dir)
	if err != nil {
		return nil, err
	} else if signer == nil {
		signer = protocol.GenerateSigner()
		return signer, WriteFile(path, encodeKey(signer))
	}
	// A key that was copied in often arrives readable by all.
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		if err := os.Chmod(path, 0o600); err != nil {
			return nil, fmt.Errorf("the key is readable by others: %w", err)
		}
	}
	return signer, nil
}

// readKey returns nil for a folder that has neither key nor data.
func readKey(dir string) (*protocol.Signer, error) {
	path := filepath.Join(dir, keyFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if exists(filepath.Join(dir, dataFolder)) || exists(filepath.Join(dir, witnessFile)) {
			return nil, protocol.NotFound.Errorf("the folder has had a node, but its key, %s, is missing", path).
				WithHint("restore the key from a backup, or start a new node in another folder")
		}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(bytes.TrimPrefix(text, []byte("\uFEFF"))); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if private, ok := parsed.(ed25519.PrivateKey); ok {
			return protocol.NewSigner([32]byte(private.Seed())), nil
		}
	}
	return nil, protocol.Malformed.Errorf("%s is not an Ed25519 private key in PKCS #8 PEM", path).
		WithHint("restore the key from a backup")
}

func encodeKey(signer *protocol.Signer) []byte {
	seed := signer.Seed()
	der, _ := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(seed[:])) // it fails only for other kinds of key
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
