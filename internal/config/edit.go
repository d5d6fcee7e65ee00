package config

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/pelletier/go-toml/v2"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// EditSettings lets change alter the settings, and saves those that it did.
func EditSettings(dir string, change func(*Settings) error) error {
	return edit(dir, func(f *file) ([]byte, error) { return f.withSettings(change) })
}

// SaveTool saves a tool in place of any with that name, or with nil removes it.
// It calls commit just before it writes, and writes nothing if that fails.
func SaveTool(dir, name string, t *Tool, commit func() error) error {
	return edit(dir, func(f *file) ([]byte, error) {
		text, err := f.withTool(name, t)
		if err != nil {
			return nil, err
		}
		return text, commit()
	})
}

// RemoveTool removes a tool while no node runs.
func RemoveTool(dir, name string) error {
	if written, err := HasTool(dir, name); err != nil {
		return err
	} else if !written {
		return protocol.NotFound.Errorf("this node shares no tool named %q", name)
	}
	return SaveTool(dir, name, nil, func() error { return nil })
}

// HasTool reports whether the file has a tool, even if Load would refuse its values or another's.
func HasTool(dir, name string) (bool, error) {
	f, err := read(dir)
	if err != nil {
		return false, err
	}
	_, written := f.Find(name)
	return written, nil
}

// edit rewrites the file under a lock, since the node and the command line both do.
func edit(dir string, change func(*file) ([]byte, error)) error {
	if err := store.Prepare(dir); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, "config.lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock the settings: %w", store.Advise(err))
	}
	defer lock.Unlock()

	f, err := read(dir)
	if err != nil {
		return err
	}
	text, err := change(f)
	if err != nil || bytes.Equal(text, f.doc.bytes()) {
		return err
	}
	path := f.path
	if _, err := os.Stat(path); err == nil { // keep a link to a file that is managed elsewhere
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	return store.WriteFile(path, text)
}

// withSettings returns the file's text with the settings changed.
func (f *file) withSettings(change func(*Settings) error) ([]byte, error) {
	want, doc := f.Config, f.doc
	if err := change(&want.Settings); err != nil {
		return nil, err
	}
	if err := want.Check(); err != nil {
		return nil, err
	}
	changed := want.changed(f.Settings)
	for _, key := range Keys() {
		if value, ok := changed[key]; ok {
			line, err := toml.Marshal(map[string]any{key: value}) // nil gives no line
			if err != nil {
				return nil, err
			}
			doc = doc.replace(isSetting(key), line)
		}
	}
	if !f.means(doc, want) {
		return nil, protocol.Malformed.Errorf("these settings cannot be written to %s", f.path).WithHint("a value must be UTF-8 text")
	}
	return doc.bytes(), nil
}

// withTool returns the file's text with a tool replaced, added or, for nil, removed.
func (f *file) withTool(name string, t *Tool) (_ []byte, err error) {
	want := Config{Settings: f.Settings, Tools: map[string]Tool{}}
	maps.Copy(want.Tools, f.Tools)
	if old, ok := f.Find(name); ok {
		delete(want.Tools, old)
	}
	var table []byte
	if t != nil {
		want.Tools[name] = *t
		if table, err = toml.Marshal(map[string]map[string]*Tool{"tools": {name: t}}); err != nil {
			return nil, err
		}
	}
	doc := f.doc.replace(inTool(name), bytes.TrimPrefix(table, []byte("[tools]\n")))
	if !f.means(doc, want) {
		return nil, protocol.Conflict.Errorf("cannot change %q in %s and leave the rest as it is", name, f.path).
			WithHint("give each tool one [tools.NAME] table of its own")
	}
	return doc.bytes(), nil
}

// means reports whether an edited document says just what was wanted.
func (f *file) means(doc document, want Config) bool {
	after, err := decode(f.path, doc.bytes())
	return err == nil && after.Digest() == want.Digest()
}
