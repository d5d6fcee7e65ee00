// Package vectors keeps the published test vectors true. It has only tests.
package vectors

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

var update = flag.Bool("update", false, "write the vector files anew")

// publish checks each entry of a committed file, and that the file is what made gives.
func publish[V any](t *testing.T, file string, made []V, check func(*testing.T, V)) {
	want := append(must(json.Marshal(made, jsontext.WithIndent("  "), json.Deterministic(true))), '\n')
	if *update {
		if err := os.WriteFile(file, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	committed := bytes.ReplaceAll(must(os.ReadFile(file)), []byte("\r\n"), []byte("\n"))
	if !bytes.Equal(committed, want) {
		t.Errorf("%s is not what this code makes; if the protocol was meant to change, run with -update", file)
	}
	var vectors []V
	if err := json.Unmarshal(committed, &vectors); err != nil {
		t.Fatal(err)
	}
	for i, v := range vectors {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Logf("%.300s", fmt.Sprintf("%+v", v))
			check(t, v)
		})
	}
}

// accepted reports whether err is nil, and fails unless it is of the kind wanted.
func accepted(t *testing.T, err error, want protocol.Kind) bool {
	t.Helper()
	var got protocol.Kind
	if err != nil {
		got = protocol.ProblemOf(err).Kind()
	}
	if got != want {
		t.Fatalf("got problem %q (%v), want %q", got, err, want)
	}
	return err == nil
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAnIndependentCheckerAgrees(t *testing.T) {
	if _, err := exec.LookPath("node"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("node is not installed")
	}
	os.ReadFile("check.mjs") // so that a change to it empties the test cache
	output, err := exec.CommandContext(t.Context(), "node", "check.mjs").CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Fatal(err)
	}
}
