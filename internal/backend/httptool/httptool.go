// Package httptool makes a tool of an HTTP service.
package httptool

import (
	"context"
	"errors"

	"github.com/souk/souk/protocol/tool"
)

// Config says where to send calls.
type Config struct {
	URL     string   // its path and query may hold placeholders
	Method  string   // "" is POST
	Headers []string // each "Name: value"
}

// A Tool sends one HTTP request for each call.
type Tool struct{}

// New returns the tool that config describes.
func New(config Config) (*Tool, error) { return nil, errors.ErrUnsupported }

// Schema returns the JSON Schema that the placeholders imply, or "" if there are none.
func (t *Tool) Schema() string { return "" }

// Check reports whether the service's port takes connections.
func (t *Tool) Check(context.Context) error { return errors.ErrUnsupported }

// Close closes the connections that no call is using.
func (t *Tool) Close() error { return nil }

// ServeTool sends the request.
func (t *Tool) ServeTool(context.Context, tool.Writer, *tool.Request) error {
	return errors.ErrUnsupported
}
