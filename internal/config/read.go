package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// maxFile is the size of the largest settings file.
const maxFile = 16 << 20

// Load reads the settings of the node in dir. With no file, all are defaults.
func Load(dir string) (Config, error) {
	f, err := read(dir)
	if err == nil {
		err = f.check()
	}
	if err != nil {
		return Config{}, err
	}
	return f.Config, nil
}

// A file is a settings file whose keys and types are right. Its values may not be,
// so that an edit can mend them.
type file struct {
	Config
	path string
	doc  document
}

func read(dir string) (*file, error) {
	text, err := textfile.Read(Path(dir), maxFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return decode(Path(dir), text)
}

func decode(path string, text []byte) (*file, error) {
	f := &file{path: path}
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&f.Config)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return nil, f.at(line, unknownKey(unknown.Errors[0].Key()))
	}
	if invalid, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := invalid.Position()
		if stray := characterAt(text, line, column); stray >= utf8.RuneSelf && stray != utf8.RuneError && !unicode.IsLetter(stray) {
			return nil, f.at(line, protocol.Malformed.Errorf("the character %#U may stand only inside plain quotes", stray).
				WithHint("a web page or word processor may have put it there: type the space or quote again"))
		}
		return nil, f.at(line, protocol.Malformed.Errorf("%s", explain(invalid)))
	}
	if err != nil {
		return nil, protocol.Malformed.Errorf("%s: %w", path, err)
	}

	// The decoder ignores a key's case, and would let the last spelling win.
	f.doc = split(text)
	seen := map[string]bool{}
	for line, p := range f.doc.keys() {
		key := strings.ToLower(fmt.Sprintf("%q", p.path))
		if seen[key] {
			return nil, f.at(line, protocol.Malformed.Errorf("%.80q is given twice", strings.Join(p.path, ".")))
		}
		seen[key] = true
	}
	return f, nil
}

func (f *file) at(line int, err error) error { return fmt.Errorf("%s, line %d: %w", f.path, line, err) }

// characterAt takes a place as the decoder gives it, in bytes from 1. The decoder itself would
// name only a character's first byte.
func characterAt(text []byte, line, column int) rune {
	lines := bytes.SplitN(text, []byte("\n"), line+1)
	if line < 1 || line > len(lines) || column < 1 || column > len(lines[line-1]) {
		return utf8.RuneError
	}
	r, _ := utf8.DecodeRune(lines[line-1][column-1:])
	return r
}

// explain words a decoding error without the names of Go types.
func explain(invalid *toml.DecodeError) string {
	key := invalid.Key()
	if field, ok := fieldOf(key); ok && strings.Contains(invalid.Error(), "cannot") {
		want := map[reflect.Kind]string{
			reflect.String: `text in quotes`, reflect.Slice: `a list, such as ["a", "b"]`,
			reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Pointer: aNumber,
		}[field.Type.Kind()]
		if field.Type == reflect.TypeFor[Sat]() {
			want = aNumber
		}
		return fmt.Sprintf("%s takes %s", key[len(key)-1], want)
	}
	return strings.TrimPrefix(invalid.Error(), "toml: ")
}

// check reports the first value that cannot be right, with its line.
func (f *file) check() error {
	for field, value := range reflect.ValueOf(f.Settings).Fields() {
		var alone Settings
		reflect.ValueOf(&alone).Elem().FieldByIndex(field.Index).Set(value)
		if err := alone.checkEach(); err != nil {
			return f.at(f.doc.lineOf(isSetting(keyOf(field))), err)
		}
	}
	names := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(f.Tools)) {
		err := f.Tools[name].Check(name)
		if twin, taken := names[tool.Fold(name)]; taken {
			err = protocol.Malformed.Errorf("the tools %q and %q have one name", twin, name)
		}
		if names[tool.Fold(name)] = name; err != nil {
			return f.at(cmp.Or(f.doc.lineOf(inTool(name)), f.doc.lineOf(isSetting("tools"))), err)
		}
	}
	if err := f.checkTLS(); err != nil {
		return f.at(f.doc.lineOf(isSetting("http")), err)
	}
	if err := f.checkHub(); err != nil {
		return f.at(f.doc.lineOf(isSetting("hub")), err)
	}
	return f.Settings.Check()
}

// isSetting matches the dotted keys that start with key.
func isSetting(key string) func(path []string) bool {
	return func(path []string) bool { return strings.EqualFold(path[0], key) }
}

// inTool matches the dotted keys of a tool's table.
func inTool(name string) func(path []string) bool {
	return func(path []string) bool {
		return len(path) >= 2 && strings.EqualFold(path[0], "tools") && tool.Fold(path[1]) == tool.Fold(name)
	}
}
