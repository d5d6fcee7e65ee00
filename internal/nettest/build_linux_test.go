package nettest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
)

const (
	mainPackage = "../../cmd/souk"
	program     = scratch + "/souk"
)

func needProgram(t *testing.T) {
	t.Helper()
	needNamespaces(t)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector does not see into other processes")
	}
	if err := build(); err != nil {
		t.Fatal(err)
	}
}

// build builds the program with a time.Now that adds what setClock says. Go reads the
// clock without libc, and a time namespace cannot shift the date.
var build = sync.OnceValue(func() error {
	// go test keeps a result until something that the test has read changes.
	err := filepath.WalkDir("../..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		return err
	}

	out, err := exec.Command("go", "list", "-f", "{{.Dir}}", "time").Output()
	if err != nil {
		return err
	}
	dir := strings.TrimSpace(string(out))
	source, err := os.ReadFile(dir + "/time.go")
	if err != nil {
		return err
	}
	const reading = "sec, nsec, mono := runtimeNow()"
	if bytes.Count(source, []byte(reading)) != 1 {
		return errors.New("time.Now has changed, so the tests' patch must too")
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		dir + "/time.go": scratch + "/time.go",
		dir + "/skew.go": "testdata/skew.go",
	}})
	if err = errors.Join(err,
		os.WriteFile(scratch+"/time.go", bytes.Replace(source, []byte(reading), []byte(reading+"; sec += *skew"), 1), 0o600),
		os.WriteFile(scratch+"/overlay.json", overlay, 0o600),
	); err != nil {
		return err
	}
	command := exec.Command("go", "build", "-buildvcs=false", "-overlay", scratch+"/overlay.json", "-o", program, mainPackage)
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the program: %w\n%s", err, out)
	}
	return nil
})
