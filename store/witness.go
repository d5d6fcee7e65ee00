package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A witness keeps, in a file beside Pebble's folder, how much of each log and manifest has
// been synced. Pebble cannot tell one that was cut, damaged or deleted from one that a crash
// left unfinished: it starts without what is gone, and deletes the tables that it no longer
// knows of.
//
// The file is written after each sync, and is itself synced only before a file that it names
// goes. So a power cut may leave it knowing less than the disk holds, and never more.
type witness struct {
	fs     vfs.FS
	folder string // Pebble's

	mu     sync.Mutex
	synced map[string]extent // by base name
	file   vfs.File          // nil until the first write
}

// An extent is the start of a file.
type extent struct {
	size int64
	sum  uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Write makes the extent longer.
func (e *extent) Write(p []byte) (int, error) {
	e.size, e.sum = e.size+int64(len(p)), crc32.Update(e.sum, castagnoli, p)
	return len(p), nil
}

func isLog(name string) bool      { return strings.HasSuffix(name, ".log") }
func isManifest(name string) bool { return strings.HasPrefix(name, "MANIFEST-") }

// askWitness refuses a folder that lacks something which was synced. It writes nothing.
func askWitness(on vfs.FS, folder string) (*witness, error) {
	w := &witness{fs: on, folder: folder}
	var text bytes.Buffer
	if err := w.read(w.path(), &text, 1<<20); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	w.synced = decodeExtents(text.Bytes())
	names, err := on.List(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	slices.Sort(names)
	var manifest string // the one in use
	var used bool
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, "marker.manifest."); ok {
			_, manifest, _ = strings.Cut(rest, ".")
		}
		used = used || isLog(name) || strings.HasSuffix(name, ".sst")
		if isLog(name) && !w.reaches(name) { // a Souk from before the witness has had the folder since
			clear(w.synced)
		}
	}
	if used && manifest == "" {
		return nil, damaged(fmt.Errorf("%s has no file marker.manifest.*", folder))
	}
	for _, name := range slices.Sorted(maps.Keys(w.synced)) {
		if e := w.synced[name]; e.size == 0 || isManifest(name) && name != manifest {
			if !slices.Contains(names, name) { // a crash came before it was made
				delete(w.synced, name)
			}
		} else if err := w.verify(on.PathJoin(folder, name), e); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (w *witness) path() string { return w.fs.PathJoin(w.fs.PathDir(w.folder), witnessFile) }

// reaches reports whether the witness knows of this log or a later one.
func (w *witness) reaches(log string) bool {
	for name := range w.synced {
		if isLog(name) && cmp.Or(len(name)-len(log), cmp.Compare(name, log)) >= 0 {
			return true
		}
	}
	return false
}

func (w *witness) read(path string, to io.Writer, limit int64) error {
	file, err := w.fs.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, io.LimitReader(file, limit))
	return err
}

func (w *witness) verify(path string, want extent) error {
	var got extent
	err := w.read(path, &got, want.size)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s is missing", path)
	case err != nil || got == want:
		return err
	case got.size < want.size:
		err = fmt.Errorf("%s is cut short, to %d bytes of %d", path, got.size, want.size)
	default:
		err = fmt.Errorf("%s is not as it was written", path)
	}
	p := damaged(err)
	return p.WithHint("%s. With no backup, copy the folder, then delete %s to start with what can still be read", p.Hint, w.path())
}

// note says how much of a file is on the disk.
func (w *witness) note(path string, synced extent) error {
	name := w.fs.PathBase(path)
	if !isLog(name) && !isManifest(name) {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.synced[name] = synced
	return w.write()
}

// forget lets a file be deleted or reused.
func (w *witness) forget(path string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	name := w.fs.PathBase(path)
	if _, known := w.synced[name]; !known {
		return nil
	}
	delete(w.synced, name)
	return cmp.Or(w.write(), w.sync())
}

func (w *witness) write() (err error) {
	if w.file == nil {
		file, err := w.fs.OpenReadWrite(w.path(), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		w.file = file
	}
	_, err = w.file.WriteAt(encodeExtents(w.synced), 0)
	return err
}

func (w *witness) sync() error {
	if w.file == nil {
		return nil
	}
	return w.file.SyncData()
}

// close is for when Pebble has closed.
func (w *witness) close() error {
	if w.file == nil {
		return nil
	}
	return errors.Join(w.sync(), w.file.Close())
}

// encodeExtents gives a line for each file, and then "=" and a checksum. The file is written
// over in place, so the end of an earlier text may follow.
func encodeExtents(all map[string]extent) []byte {
	text := make([]byte, 0, 256)
	for name, e := range all {
		text = fmt.Appendf(text, "%s %d %x\n", name, e.size, e.sum)
	}
	return append(text, seal(text)...)
}

func seal(lines []byte) string { return fmt.Sprintf("=%08x\n", crc32.Checksum(lines, castagnoli)) }

// decodeExtents gives none for a text that is itself damaged, as by a power cut in mid-write.
func decodeExtents(text []byte) map[string]extent {
	all := map[string]extent{}
	lines, _, _ := bytes.Cut(text, []byte("="))
	if !bytes.HasPrefix(text[len(lines):], []byte(seal(lines))) {
		return all
	}
	for line := range strings.Lines(string(lines)) {
		var name string
		var e extent
		if _, err := fmt.Sscanf(line, "%s %d %x\n", &name, &e.size, &e.sum); err == nil {
			all[name] = e
		}
	}
	return all
}
