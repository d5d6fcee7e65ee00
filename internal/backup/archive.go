// Package backup writes and restores encrypted backups of a node's folder.
//
// A backup is a tar archive, encrypted with a passphrase in age's format. Its members are
// a header, the folder's settings, the pieces of a snapshot of the store, and an empty one
// that marks the end.
package backup

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const (
	// format is the version of the archive's layout.
	format = 1

	headerName, endName = "souk-backup.json", "end"
)

// settings is the files of a node's folder that a backup holds besides the store. The ports
// keep true what clients were told.
var settings = []string{"config.toml", "agent-port", "http-port", "hub-port", "last-network"}

// Info says whose a backup is, and of when.
type Info struct {
	Key  protocol.Key `json:"key"`
	Made time.Time    `json:"made"`
}

type header struct {
	Format      int `json:"format"`
	StoreFormat int `json:"store_format"`
	Info
}

// A Snapshot is the method of that name of a node or a store.
type Snapshot func(put func(name string, piece []byte) error) error

// Archive writes the archive of the node in dir, which the caller has open. It is not encrypted.
func Archive(w io.Writer, dir string, key protocol.Key, snapshot Snapshot) (Info, error) {
	info, archive := Info{key, time.Now().UTC().Truncate(time.Millisecond)}, tar.NewWriter(w)
	put := func(name string, data []byte) error {
		if len(data) > store.MaxPiece {
			return errTooLarge(name)
		}
		err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o600, ModTime: info.Made.Truncate(time.Second)})
		if err == nil {
			_, err = archive.Write(data)
		}
		return err
	}
	head, err := json.Marshal(header{format, store.Format, info})
	if err == nil {
		err = put(headerName, head)
	}
	if err != nil {
		return Info{}, err
	}
	for _, name := range settings {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = put(name, data)
		} else if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return Info{}, err
		}
	}
	if err := snapshot(put); err != nil {
		return Info{}, err
	}
	return info, cmp.Or(put(endName, nil), archive.Close())
}

// ArchiveFolder is Archive for a node that is not running.
func ArchiveFolder(w io.Writer, dir string) (Info, error) {
	if err := CheckSource(dir); err != nil {
		return Info{}, err
	}
	st, err := store.Open(dir, store.Options{})
	if err != nil {
		return Info{}, err
	}
	defer st.Close() // a disk that is full has not harmed the backup
	return Archive(w, dir, st.Signer().Key(), st.Snapshot)
}

// CheckSource refuses a folder that has no node.
func CheckSource(dir string) error {
	if !store.Exists(dir) {
		return protocol.NotFound.Errorf("there is no node in %s to back up", dir).WithHint("name its folder with --dir")
	}
	return nil
}

func errTooLarge(name string) error {
	return protocol.TooLarge.Errorf("%.80q is over the limit of %d bytes", name, store.MaxPiece)
}

func errDamaged(cause error) error {
	if cause == io.EOF {
		cause = io.ErrUnexpectedEOF
	}
	return protocol.Malformed.Errorf("it is damaged or cut short: %v", cause).WithHint("try another copy of the backup")
}

// A reader gives the members of an archive.
type reader struct {
	plain   io.Reader
	archive *tar.Reader
	Info
}

// readArchive reads as far as the header.
func readArchive(plain io.Reader) (*reader, error) {
	r := &reader{plain: plain, archive: tar.NewReader(plain)}
	var head header
	if name, data, err := r.next(); err != nil {
		return nil, err
	} else if name != headerName {
		return nil, errNoBackup()
	} else if err := json.Unmarshal(data, &head); head.Format > format || head.StoreFormat > store.Format {
		return nil, protocol.Conflict.Errorf("it is of a newer format than this Souk reads").WithHint("upgrade Souk")
	} else if err != nil || head.Format < 1 || head.StoreFormat < 1 {
		return nil, errDamaged(errors.New("its header makes no sense"))
	}
	r.Info = head.Info
	return r, nil
}

func errNoBackup() error { return protocol.WrongType.Errorf("it is not a backup of a Souk node") }

// next returns the next member. Its name is the archive's word, and so is never used as a path.
func (r *reader) next() (name string, data []byte, _ error) {
	member, err := r.archive.Next()
	switch {
	case err != nil:
		return "", nil, errDamaged(err)
	case member.Typeflag != tar.TypeReg:
		return "", nil, protocol.Malformed.Errorf("it has %.80q, which is not a plain file", member.Name)
	case member.Size > store.MaxPiece:
		return "", nil, errTooLarge(member.Name)
	}
	if data, err = io.ReadAll(r.archive); err != nil {
		return "", nil, errDamaged(err)
	}
	return member.Name, data, nil
}

// finish checks that nothing follows the last member. Only the end of the encrypted
// stream shows that it is whole.
func (r *reader) finish() error {
	if _, err := r.archive.Next(); err != io.EOF {
		return errDamaged(cmp.Or(err, errors.New("something follows its end")))
	}
	if _, err := io.Copy(io.Discard, r.plain); err != nil {
		return errDamaged(err)
	}
	return nil
}
