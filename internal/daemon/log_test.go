package daemon

import (
	"bytes"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

func TestTheLogIsJSONAndBounded(t *testing.T) {
	d := &Daemon{dir: t.TempDir()}
	d.openLog(nil)
	defer d.logFile.Close()
	for range 45 {
		d.log.Info("a \"line\"\nof two", "text", strings.Repeat("x", 1<<20))
	}
	size := func() (total int64) {
		files, _ := os.ReadDir(d.dir)
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				total += info.Size()
			}
		}
		return total
	}
	for deadline := time.Now().Add(10 * time.Second); size() > 30<<20; time.Sleep(10 * time.Millisecond) { // old files go in the background
		if time.Now().After(deadline) {
			t.Fatalf("the log takes %d bytes", size())
		}
	}
	text, err := os.ReadFile(LogPath(d.dir))
	if err != nil || len(text) == 0 {
		t.Fatalf("%d bytes, %v", len(text), err)
	}
	for line := range bytes.Lines(text) {
		if !jsontext.Value(line).IsValid() {
			t.Fatalf("%.80s is not JSON", line)
		}
	}
}

// A disk has room for so many more bytes.
type disk struct {
	held []byte
	room int
}

func (d *disk) Write(text []byte) (n int, err error) {
	if n = min(len(text), d.room); n < len(text) {
		err = syscall.ENOSPC
	}
	d.held, d.room = append(d.held, text[:n]...), d.room-n
	return n, err
}

func TestALineThatAFullDiskToreSwallowsNoOther(t *testing.T) {
	full := new(disk)
	w := &lineWriter{file: full}
	for _, full.room = range []int{0, 5, 2, 0, 1, 3, 9, 9} {
		w.Write([]byte("line\n"))
	}
	if want := "line\nli\nlin\nline\nline\n"; string(full.held) != want {
		t.Errorf("the log is %q, want %q", full.held, want)
	}

	for before, want := range map[string]string{"": "{", "{}\n": "{}\n{", `{"ti`: `{"ti` + "\n{"} { // of an earlier run
		d := &Daemon{dir: t.TempDir()}
		if err := os.WriteFile(LogPath(d.dir), []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		d.openLog(nil)
		d.log.Info("next")
		d.logFile.Close()
		if text, _ := os.ReadFile(LogPath(d.dir)); !strings.HasPrefix(string(text), want) {
			t.Errorf("after %q the log is %q", before, text)
		}
	}
}

func TestTheCrashFileKeepsItsEnd(t *testing.T) {
	dir := t.TempDir()
	stderr, err := os.OpenFile(CrashPath(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	stderr.WriteString(strings.Repeat("old\n", maxCrashes) + "last\n")
	if err := TrimCrashes(dir); err != nil {
		t.Fatal(err)
	}
	stderr.WriteString("next\n")
	if text, _ := os.ReadFile(CrashPath(dir)); len(text) > maxCrashes || !bytes.HasSuffix(text, []byte("old\nlast\nnext\n")) {
		t.Errorf("%d bytes are left", len(text))
	}
}
