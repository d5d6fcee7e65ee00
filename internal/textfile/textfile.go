// Package textfile reads text as people's editors and shells save it.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/souk/souk/protocol"
)

// Read returns a file of up to limit bytes as UTF-8. A byte order mark is obeyed
// and dropped.
func Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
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
