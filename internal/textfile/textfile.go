// Package textfile reads text as people's editors and shells save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/souk/souk/protocol"
)

// Read returns a file of up to limit bytes as UTF-8. A byte order mark is obeyed
// and dropped.
func Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, protocol.NotFound.Errorf("%w", err)
	case errors.Is(err, fs.ErrPermission):
		return nil, protocol.Forbidden.Errorf("%w", err)
	case err != nil:
		return nil, err
	}
	defer file.Close()
	return ReadFrom(file, path, limit)
}

// ReadFrom is Read for an open file, which errors call name.
func ReadFrom(r io.Reader, name string, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	if len(text) > limit {
		return nil, protocol.TooLarge.Errorf("%s is over the limit of %d bytes", name, limit)
	}
	return text, nil
}

// CheckJSON reports why the text of a file is not one JSON value, with the line.
func CheckJSON(name string, text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return protocol.Malformed.Errorf("%s is empty", name)
	}
	err := json.Unmarshal(text, new(jsontext.Value))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(text[:min(syntax.ByteOffset, int64(len(text)))], []byte("\n"))
		return protocol.Malformed.Errorf("%s, line %d: invalid JSON: %w", name, line, syntax.Err)
	}
	return err
}
