package textfile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
)

func TestAByteOrderMarkIsObeyedAndDropped(t *testing.T) {
	for _, saved := range []string{"é", "\uFEFFé", "\xff\xfe\xe9\x00", "\xfe\xff\x00\xe9"} {
		if got, err := ReadFrom(strings.NewReader(saved), "file", 2); string(got) != "é" || err != nil {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
}

func TestCheckJSONNamesTheLine(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                         "file is empty",
		"{\r\n\"a\": 1,\r\n// b\r\n}": "file, line 3: invalid JSON",
		"{\"a\": 1,\n\"a\": 2}":       "file, line 2: invalid JSON: duplicate",
		"{}\n{}":                      "file, line 2: invalid JSON",
		"[\n":                         "invalid JSON",
	} {
		if err := CheckJSON("file", []byte(text)); !errors.Is(err, protocol.Malformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if err := CheckJSON("file", []byte("{}\r\n")); err != nil {
		t.Error(err)
	}
}

func TestRefusals(t *testing.T) {
	if _, err := ReadFrom(strings.NewReader("abc"), "file", 2); !errors.Is(err, protocol.TooLarge) {
		t.Errorf("a file over the limit: %v", err)
	}
	if _, err := Read(filepath.Join(t.TempDir(), "absent"), 2); !errors.Is(err, protocol.NotFound) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}
