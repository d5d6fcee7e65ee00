// Package command makes a tool of a program.
package command

import (
	"context"
	"errors"
	"log/slog"

	"github.com/souk/souk/protocol/tool"
)

// Config says what to run.
type Config struct {
	Args []string     // the program and its arguments, which may hold placeholders
	Dir  string       // the folder that it runs in
	Env  []string     // its whole environment, as NAME=VALUE; see Environment
	Log  *slog.Logger // may be nil
}

// A Tool runs a program once for each call.
type Tool struct{}

// New returns the tool that config describes.
func New(config Config) (*Tool, error) { return nil, errors.ErrUnsupported }

// Environment returns what a tool may see of environ, with the variables that
// extra names as NAME or NAME=VALUE.
func Environment(environ, extra []string) ([]string, error) { return nil, errors.ErrUnsupported }

// Schema returns the JSON Schema that the placeholders imply, or "" if there are none.
func (t *Tool) Schema() string { return "" }

// Check reports whether the program and its folder are still there.
func (t *Tool) Check(context.Context) error { return errors.ErrUnsupported }

// ServeTool runs the program.
func (t *Tool) ServeTool(context.Context, tool.Writer, *tool.Request) error {
	return errors.ErrUnsupported
}
