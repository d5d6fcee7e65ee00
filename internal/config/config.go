// Package config reads and edits a node's one settings file, config.toml. The
// file is optional, and may be written by hand: edits keep its comments.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"

	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// maxFile is the size of the largest settings file.
const maxFile = 16 << 20

// Config is the whole file.
type Config struct {
	Settings
	Tools map[string]Tool `toml:"tools"`
}

// Settings are what a node reads when it starts. docs/config.md describes each.
type Settings struct {
	Name     string   `toml:"name" json:"name"`
	Network  string   `toml:"network" json:"network"`
	Listen   []string `toml:"listen" json:"listen"`
	Announce []string `toml:"announce" json:"announce"`
	Peers    []string `toml:"peers" json:"peers"`
	Receipts string   `toml:"receipts" json:"receipts"`
	LogLevel string   `toml:"log_level" json:"log_level"`
}

// A Tool is a shared tool: one backend, and the terms on which it is served.
type Tool struct {
	About string `toml:"about,omitempty" json:"about"`
	Type  string `toml:"type,omitempty" json:"type"`

	Command []string `toml:"command,omitempty" json:"command"`
	Dir     string   `toml:"dir,omitempty" json:"dir"`
	Env     []string `toml:"env,omitempty,multiline" json:"env"`

	URL     string   `toml:"url,omitempty" json:"url"`
	Method  string   `toml:"method,omitempty" json:"method"`
	Headers []string `toml:"headers,omitempty" json:"headers"`

	Schema      string   `toml:"schema,omitempty,multiline" json:"schema"`
	Public      bool     `toml:"public,omitempty" json:"public"`
	To          []string `toml:"to,omitempty" json:"to"`
	Safe        bool     `toml:"safe,omitempty" json:"safe"`
	Concurrency int      `toml:"concurrency,omitempty" json:"concurrency"`
	Timeout     string   `toml:"timeout,omitempty" json:"timeout"`
}

// Path returns the settings file of the node in dir.
func Path(dir string) string { return filepath.Join(dir, "config.toml") }

// Load reads the settings of the node in dir. With no file, all are defaults.
func Load(dir string) (Config, error) {
	text, err := read(dir)
	if err != nil {
		return Config{}, err
	}
	return parse(Path(dir), text)
}

func read(dir string) ([]byte, error) {
	text, err := textfile.Read(Path(dir), maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

func parse(path string, text []byte) (c Config, err error) {
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		return Config{}, unknownKey(fmt.Sprintf("%s, line %d: ", path, line), first.Key())
	}
	if invalid, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := invalid.Position()
		return Config{}, protocol.Malformed.Errorf("%s, line %d: %s", path, line, explain(invalid))
	}
	if err = cmp.Or(err, c.check()); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// explain words a decoding error without the names of Go types.
func explain(invalid *toml.DecodeError) string {
	key := invalid.Key()
	if field, ok := fieldOf(key); ok && strings.Contains(invalid.Error(), "cannot") {
		want := map[reflect.Kind]string{
			reflect.String: `text in quotes`, reflect.Slice: `a list, such as ["a", "b"]`,
			reflect.Bool: "true or false", reflect.Int: "a whole number",
		}[field.Type.Kind()]
		return fmt.Sprintf("%s takes %s", key[len(key)-1], want)
	}
	return strings.TrimPrefix(invalid.Error(), "toml: ")
}

func (c Config) check() error {
	names := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Tools)) {
		if twin, taken := names[tool.Fold(name)]; taken {
			return protocol.Malformed.Errorf("the tools %q and %q have one name", twin, name)
		}
		names[tool.Fold(name)] = name
		if err := c.Tools[name].Check(name); err != nil {
			return err
		}
	}
	return c.Settings.Check()
}

// Digest is equal for equal settings and tools, and gives away none of their secrets.
func (c Config) Digest() protocol.Hash {
	text, _ := json.Marshal([]any{c.WithDefaults(), c.Tools}, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return protocol.HashOf(text)
}

// WithDefaults returns the settings with the defaults that have a name spelt out.
func (s Settings) WithDefaults() Settings {
	s.Receipts, s.LogLevel = cmp.Or(s.Receipts, string(call.PublishNotable)), cmp.Or(s.LogLevel, "info")
	return s
}

// Check reports the first setting that cannot be right.
func (s Settings) Check() error {
	_, err := s.Level()
	return cmp.Or(err, s.Node(".").Check())
}

// Node returns the settings as the library takes them.
func (s Settings) Node(dir string) node.Config {
	return node.Config{
		Dir: dir, Name: s.Name, Network: s.Network, Listen: s.Listen, Announce: s.Announce, Peers: s.Peers,
		Receipts: node.Publishing(strings.ToLower(s.Receipts)),
	}
}

// Level returns the least level that is logged.
func (s Settings) Level() (level slog.Level, _ error) {
	if level.UnmarshalText([]byte(s.WithDefaults().LogLevel)) != nil {
		return 0, protocol.Malformed.Errorf("log_level is debug, info, warn or error, not %.40q", s.LogLevel)
	}
	return level, nil
}

// Check reports what is wrong with a tool's entry, whatever the state of its backend.
func (t Tool) Check(name string) error {
	if err := tool.CheckName(name); err != nil {
		return err
	}
	var fault string
	switch _, err := t.Duration(); {
	case (len(t.Command) > 0) == (t.URL != ""):
		fault = "it takes either a command or a URL"
	case t.URL != "" && (t.Dir != "" || len(t.Env) > 0):
		fault = "dir and env are for a command, not a URL"
	case t.URL == "" && (t.Method != "" || len(t.Headers) > 0):
		fault = "method and headers are for a URL, not a command"
	case err != nil:
		fault = fmt.Sprintf("the timeout %.40q is not a duration such as 90s or 10m", t.Timeout)
	default:
		return nil
	}
	return protocol.Malformed.Errorf("tool %q: %s", name, fault)
}

// Duration returns the timeout, which is 0 if none is set.
func (t Tool) Duration() (time.Duration, error) { return time.ParseDuration(cmp.Or(t.Timeout, "0")) }

// Find returns the name under which the file has a tool, however it is spelt.
func (c Config) Find(name string) (stored string, ok bool) {
	for stored := range c.Tools {
		if tool.Fold(stored) == tool.Fold(name) {
			return stored, true
		}
	}
	return "", false
}
