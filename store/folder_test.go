package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
)

// usedFolder returns a closed folder that holds "/kept", and its key.
func usedFolder(t *testing.T) (string, protocol.Key) {
	dir := filepath.Join(t.TempDir(), "a node")
	s, err := Open(dir, Options{})
	check(t, err)
	check(t, s.Update(put("/kept", "")))
	check(t, s.Close())
	return dir, s.Signer().Key()
}

func wantIntact(t *testing.T, dir string, key protocol.Key) {
	t.Helper()
	s, err := Open(dir, Options{})
	check(t, err)
	defer s.Close()
	if s.Signer().Key() != key || !has(t, s, "/kept") {
		t.Error("the key or the data is lost")
	}
}

func read(t *testing.T, dir, name string) []byte {
	text, err := os.ReadFile(filepath.Join(dir, name))
	check(t, err)
	return text
}

func write(t *testing.T, dir, name string, text []byte) {
	check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
}

// snapshot returns the mode and contents of everything in dir.
func snapshot(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all[path] = info.Mode().String()
			if !info.IsDir() {
				all[path] += info.ModTime().String() + string(read(t, path, ""))
			}
		}
		return err
	}))
	return all
}

func TestABadFolderIsRefusedUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(t *testing.T, dir string)
		says  string
	}{
		"newer format": {func(t *testing.T, dir string) {
			write(t, dir, formatFile, fmt.Appendln(nil, Format+1))
			check(t, os.Remove(filepath.Join(dir, lockFile)))
		}, "upgrade Souk"},
		"unreadable format": {func(t *testing.T, dir string) { write(t, dir, formatFile, nil) }, "format version"},
		"no format":         {func(t *testing.T, dir string) { os.Remove(filepath.Join(dir, formatFile)) }, "damaged"},
		"no key":            {func(t *testing.T, dir string) { os.Remove(filepath.Join(dir, keyFile)) }, "is missing"},
		"empty key":         {func(t *testing.T, dir string) { write(t, dir, keyFile, nil) }, "not an Ed25519"},
		"cut key":           {func(t *testing.T, dir string) { write(t, dir, keyFile, read(t, dir, keyFile)[:60]) }, "not an Ed25519"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, _ := usedFolder(t)
			c.spoil(t, dir)
			before := snapshot(t, dir)
			_, err := Open(dir, Options{})
			if p := protocol.ProblemOf(err); p == nil || !strings.Contains(p.Detail+p.Hint, c.says) {
				t.Errorf("got %v, want it to say %q", err, c.says)
			}
			if !maps.Equal(before, snapshot(t, dir)) {
				t.Error("the folder was changed")
			}
		})
	}
}

func TestAForeignKeyIsRefused(t *testing.T) {
	dir, key := usedFolder(t)
	other, _ := usedFolder(t)
	own := read(t, dir, keyFile)
	write(t, dir, keyFile, read(t, other, keyFile))
	if _, err := Open(dir, Options{}); !errors.Is(err, protocol.Conflict) || !strings.Contains(err.Error(), key.String()) {
		t.Fatalf("got %v", err)
	}
	write(t, dir, keyFile, own)
	wantIntact(t, dir, key)
}

func TestAKeyFromAWindowsEditorIsRead(t *testing.T) {
	dir, key := usedFolder(t)
	plain := read(t, dir, keyFile)
	crlf := bytes.ReplaceAll(plain, []byte("\n"), []byte("\r\n"))
	for _, text := range []string{string(crlf), "\uFEFF" + string(plain), "\uFEFF" + string(bytes.TrimSpace(crlf))} {
		write(t, dir, keyFile, []byte(text))
		wantIntact(t, dir, key)
	}
}

func TestSecretsAreTheOwnersAlone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	dir, key := usedFolder(t)
	want := func(name string, mode fs.FileMode) {
		t.Helper()
		info, err := os.Stat(filepath.Join(dir, name))
		check(t, err)
		if info.Mode().Perm() != mode {
			t.Errorf("%q has mode %v, want %v", name, info.Mode(), mode)
		}
	}
	want("", 0o700)
	want(dataFolder, 0o700)
	want(keyFile, 0o600)

	path := filepath.Join(dir, keyFile)
	check(t, os.Chmod(path, 0o644))
	wantIntact(t, dir, key)
	want(keyFile, 0o600)

	check(t, os.Chmod(path, 0o644))
	check(t, WriteFile(path, []byte("new")))
	want(keyFile, 0o600)
}

func TestTheFolderIsLockedUntilClose(t *testing.T) {
	dir, key := usedFolder(t)
	s, err := Open(dir, Options{})
	check(t, err)
	for range 2 { // a refused Open must not release the holder's lock
		if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
			t.Errorf("a second Open returned %v", err)
		}
	}
	check(t, s.Close())
	wantIntact(t, dir, key)
}

// childFolder names the folder in which the test binary runs writeUntilKilled.
const childFolder = "SOUK_TEST_STORE"

// writeUntilKilled prints each key once it is acknowledged.
func writeUntilKilled(dir string) {
	s, err := Open(dir, Options{})
	for n := 0; err == nil && n < 1e6; n++ {
		key := fmt.Sprint("/child/", n)
		if err = s.Update(put(key, "")); err == nil {
			_, err = fmt.Println(key)
		}
	}
	fmt.Fprintln(os.Stderr, err)
}

func TestAnotherProcessHoldsTheLockUntilKilled(t *testing.T) {
	dir := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childFolder+"="+dir), os.Stderr
	output, err := child.StdoutPipe()
	check(t, err)
	check(t, child.Start())

	var acknowledged []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if acknowledged = append(acknowledged, lines.Text()); len(acknowledged) == 20 {
			if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
				t.Errorf("Open beside a live process returned %v", err)
			}
			check(t, child.Process.Kill())
		}
	}
	child.Wait()
	if len(acknowledged) < 20 {
		t.Fatal("the child gave up")
	}
	s, err := Open(dir, Options{})
	check(t, err)
	defer s.Close()
	for _, key := range acknowledged {
		if !has(t, s, key) {
			t.Errorf("%s is lost", key)
		}
	}
}
