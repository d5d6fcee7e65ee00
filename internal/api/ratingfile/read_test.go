package ratingfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// outline gives each record of a text as its line, and its JSON or "fault".
func outline(t *testing.T, text string) string {
	var parts []string
	for record, err := range Read(strings.NewReader(text)) {
		if err != nil {
			t.Fatal(err)
		}
		if record.Fault != nil {
			record.Text = []byte("fault")
		}
		parts = append(parts, fmt.Sprintf("%d:%s", record.Line, record.Text))
	}
	return strings.Join(parts, " ")
}

func TestReadFindsEachRecord(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  ``,
		"{\"a\":1}\n{\"b\":\"}\\\"\"}":      `1:{"a":1} 2:{"b":"}\""}`,
		"\ufeff\r\n{\"a\":1}\r\n\r\n{}\r\n": `2:{"a":1} 4:{}`,
		"\xff\xfe{\x00}\x00":                `1:{}`,
		"[\n  {\n    \"a\": {\n    }\n  },\n  {}\n]": `2:{"a":{}} 6:{}`,

		// A damaged record does not take the next with it.
		"{\"a\":\n{\"b\":2}":      `1:fault 2:{"b":2}`,
		"{\"a\":\"cut\n{\"b\":2}": `1:fault 2:{"b":2}`,
		"title\n{}":               `1:fault 2:{}`,
		"{\"a\":1 \"b\":2}\n{}":   `1:fault 2:{}`,
		"[{},\n{}":                `1:{} 2:{} 1:fault`,
		"{" + strings.Repeat(" ", maxRecord) + "}{}": `1:fault 1:{}`,
	} {
		if got := outline(t, text); got != want {
			t.Errorf("%.40q gives %s, not %s", text, got, want)
		}
	}
}

func TestAFailedExportLeavesTheLastOne(t *testing.T) {
	const last = `{"type":"souk-complaint"}` + "\n"
	path := filepath.Join(t.TempDir(), "ratings.jsonl")
	if err := os.WriteFile(path, []byte(last), 0o600); err != nil {
		t.Fatal(err)
	}
	cut := errors.New("cut")
	err := Save(path, false, func(w io.Writer) error {
		io.WriteString(w, "{")
		return cut
	})
	if text, _ := os.ReadFile(path); err != cut || string(text) != last {
		t.Fatalf("the file holds %q after %v", text, err)
	}
}

// FuzzRead checks that whatever is read as a record is written and read again the same.
func FuzzRead(f *testing.F) {
	for _, text := range []string{"{\"a\":1}\n{}", "[{\"a\":\"\\\"\"}]", "x{\n{}", "{\"\x82\":1}", `{"a":1,"a":2}`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for record, err := range Read(bytes.NewReader(text)) {
			if err != nil || record.Fault != nil {
				continue
			}
			var out strings.Builder
			_, err := Write(&out, func(yield func([]byte, error) bool) { yield(record.Text, nil) })
			if got := outline(t, out.String()); err != nil || got != "1:"+string(record.Text) {
				t.Fatalf("%s came back as %s, %v", record.Text, got, err)
			}
		}
	})
}
