package command

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/souk/souk/protocol/tool"
)

// maxInputsFile has room for more ids than a receipt may cite.
const maxInputsFile = 256 << 10

// createInputs makes the private file in which a command lists the receipts
// that its result rests on, and returns its path.
func createInputs() (string, error) {
	f, err := os.CreateTemp("", "souk-inputs-")
	if err != nil {
		return "", err
	}
	return f.Name(), f.Close()
}

// citeInputs cites each id in the file at path.
func citeInputs(path string, w tool.Writer) error {
	ids, err := readInputs(path)
	if err != nil {
		return fmt.Errorf("read SOUK_INPUTS: %w", err)
	}
	for _, id := range ids {
		if err := w.Cite(id); err != nil {
			return fmt.Errorf("cite a line of SOUK_INPUTS: %w", err)
		}
	}
	return nil
}

func readInputs(path string) ([]string, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is no longer a plain file")
	case info.Size() > maxInputsFile:
		return nil, fmt.Errorf("it is over the limit of %d KiB", maxInputsFile>>10)
	case info.Size() == 0:
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(f, maxInputsFile), unicode.BOMOverride(transform.Nop)))
	return strings.Fields(string(text)), err
}
