package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// EditSettings lets change alter the settings, and saves those that it did.
func EditSettings(dir string, change func(*Settings) error) error {
	return edit(dir, func(c Config, doc document) (document, error) {
		after := c.Settings
		if err := change(&after); err != nil {
			return nil, err
		}
		if err := after.Check(); err != nil {
			return nil, err
		}
		changed := after.Changed(c.Settings)
		for _, key := range Keys() {
			value, ok := changed[key]
			if !ok {
				continue
			}
			line, err := toml.Marshal(map[string]any{key: value}) // nil gives no line
			if err != nil {
				return nil, err
			}
			doc = doc.replace(line, doc.endOfRoot(), func(path []string) bool { return strings.EqualFold(path[0], key) })
		}
		return doc, nil
	})
}

// SaveTool saves a tool in place of any with that name, or with nil removes it.
// It calls commit just before it writes, and writes nothing if that fails.
func SaveTool(dir, name string, t *Tool, commit func() error) error {
	return edit(dir, func(_ Config, doc document) (_ document, err error) {
		var table []byte
		if t != nil {
			if table, err = toml.Marshal(map[string]map[string]*Tool{"tools": {name: t}}); err != nil {
				return nil, err
			}
			table = append(bytes.TrimPrefix(table, []byte("[tools]\n")), '\n')
			if len(doc) > 0 && !bytes.HasSuffix(bytes.ReplaceAll(doc.bytes(), []byte("\r"), nil), []byte("\n\n")) {
				doc = append(doc, passage{text: []byte("\n")})
			}
		}
		doc = doc.replace(table, len(doc), func(path []string) bool {
			return len(path) >= 2 && strings.EqualFold(path[0], "tools") && tool.Fold(path[1]) == tool.Fold(name)
		})
		after, err := parse(Path(dir), doc.bytes())
		if _, kept := after.Find(name); kept && t == nil {
			err = errors.New("it is in an inline table")
		}
		if err != nil {
			return nil, protocol.Conflict.Errorf("cannot change %q in %s: %v", name, Path(dir), err).
				WithHint("give each tool a [tools.NAME] table of its own")
		}
		return doc, commit()
	})
}

// RemoveTool removes a tool while no node runs.
func RemoveTool(dir, name string) error {
	c, err := Load(dir)
	if err != nil {
		return err
	}
	if _, ok := c.Find(name); !ok {
		return protocol.NotFound.Errorf("this node shares no tool named %q", name)
	}
	return SaveTool(dir, name, nil, func() error { return nil })
}

// edit rewrites the file under a lock, since the node and the command line both do.
func edit(dir string, change func(Config, document) (document, error)) error {
	if err := store.Prepare(dir); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, "config.lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock the settings: %w", err)
	}
	defer lock.Unlock()

	text, err := read(dir)
	if err != nil {
		return err
	}
	c, err := parse(Path(dir), text)
	if err != nil {
		return err
	}
	doc, err := change(c, split(text))
	if err != nil || bytes.Equal(doc.bytes(), text) {
		return err
	}
	path := Path(dir)
	if _, err := os.Stat(path); err == nil { // keep a link to a file that is managed elsewhere
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	return store.WriteFile(path, doc.bytes())
}

// A document is a TOML file cut into whole lines, so that one part can be
// replaced while the rest stays as it was typed.
type document []passage

// A passage is a comment, a table's header or a key with its value, and the blank
// lines after it.
type passage struct {
	text   []byte
	path   []string // its full dotted key; nil for a comment
	header bool
}

// split cuts up a text that is known to parse.
func split(text []byte) (doc document) {
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), '\n')
	}
	parser := unstable.Parser{KeepComments: true}
	parser.Reset(text)
	var table []string
	var open passage // whose end is not yet known
	var start int
	for parser.NextExpression() {
		node := parser.Expression()
		next, at := passage{header: node.Kind == unstable.Table || node.Kind == unstable.ArrayTable}, int(node.Raw.Offset)
		if node.Kind != unstable.Comment {
			if !next.header {
				next.path = slices.Clone(table)
			}
			for parts := node.Key(); parts.Next(); {
				next.path, at = append(next.path, string(parts.Node().Data)), int(parts.Node().Raw.Offset)
			}
		}
		if next.header {
			table = next.path
		}
		if lineStart := bytes.LastIndexByte(text[:at], '\n') + 1; lineStart > start {
			open.text = text[start:lineStart]
			doc, start = append(doc, open), lineStart
		}
		open = next
	}
	if open.text = text[start:]; len(open.text) > 0 {
		doc = append(doc, open)
	}
	return doc
}

// endOfRoot returns where a setting can be added: after the last one, else at the top.
func (d document) endOfRoot() (end int) {
	for i, p := range d {
		if p.header {
			break
		}
		if p.path != nil {
			end = i + 1
		}
	}
	return end
}

// replace removes the passages whose key matches, and adds text. A setting takes
// the place of the one it replaces; anything else goes at index at.
func (d document) replace(text []byte, at int, matches func(path []string) bool) (edited document) {
	gone := func(p passage) bool { return p.path != nil && matches(p.path) }
	added := split(text)
	if i := slices.IndexFunc(d, gone); i >= 0 && len(added) == 1 {
		at = i
	}
	edited = slices.DeleteFunc(slices.Clone(d[:at]), gone)
	edited = append(edited, added...)
	return append(edited, slices.DeleteFunc(slices.Clone(d[at:]), gone)...)
}

func (d document) bytes() (text []byte) {
	for _, p := range d {
		text = append(text, p.text...)
	}
	return text
}
