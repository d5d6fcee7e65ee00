// Package interop gives tests other people's programs to run against Souk. Those from
// npm are pinned in testdata/package.json, and `npm ci` in that folder installs them.
package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Lacking skips a test for want of something. In CI it fails it.
func Lacking(t testing.TB, what, fix string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing: %s", what, fix)
	}
	t.Skipf("%s is missing: %s", what, fix)
}

// Path returns the absolute path of a file in testdata.
func Path(file string) string {
	return filepath.Join(module(), "internal", "interop", "testdata", filepath.FromSlash(file))
}

// started is where go test starts a test: in its package's folder.
var started, _ = os.Getwd()

// module is the folder of go.mod. The compiler's file names do not tell it under -trimpath.
func module() string {
	dir := started
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Node returns the command line that runs a script in testdata, which can import the pinned packages.
func Node(t testing.TB, script string, args ...string) []string {
	t.Helper()
	node, err := exec.LookPath("node")
	if err != nil {
		Lacking(t, "node", "install Node.js 22")
	}
	if _, err := os.Stat(Path("node_modules")); err != nil {
		Lacking(t, "node_modules", "run `npm ci` in "+Path(""))
	}
	return append([]string{node, Path(script)}, args...)
}
