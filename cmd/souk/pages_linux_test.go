package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// mapFile maps a new file of ones, reads all of it, and leaves it read-only.
func mapFile(t *testing.T, change func(pages []byte)) (pages []byte, path string) {
	path = filepath.Join(t.TempDir(), "mapped file")
	content := bytes.Repeat([]byte{1}, 1<<20)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if pages, err = unix.Mmap(int(file.Fd()), 0, len(content), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Munmap(pages) })
	if !bytes.Equal(pages, content) {
		t.Fatal("the mapping is not the file")
	}
	change(pages)
	if err := unix.Mprotect(pages, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	return pages, path
}

func residentKB(t *testing.T, path string) (kB int) {
	smaps, _ := os.ReadFile("/proc/self/smaps")
	_, rest, _ := strings.Cut(string(smaps), path)
	_, rest, _ = strings.Cut(rest, "Rss:")
	if _, err := fmt.Sscan(rest, &kB); err != nil {
		t.Fatalf("the size of %s: %v", path, err)
	}
	return kB
}

func TestOnlyPagesThatCanBeReadAgainAreDropped(t *testing.T) {
	read, path := mapFile(t, func([]byte) {})
	patched, _ := mapFile(t, func(pages []byte) { pages[5000] = 2 })
	before := residentKB(t, path)
	dropStartupPages()
	if after := residentKB(t, path); before != 1024 || after != 0 || read[5000] != 1 {
		t.Errorf("%d kB were resident, and now %d; a byte reads as %d", before, after, read[5000])
	}
	if patched[5000] != 2 {
		t.Error("a change to a mapping was lost")
	}
}

func FuzzUnchangedFiles(f *testing.F) {
	f.Add("00400000-017bf000 r-xp 00000000 fe:00 99 /bin/souk\nAnonymous: 0 kB\nSwap: 0 kB\nVmFlags: rd ex\n")
	f.Fuzz(func(t *testing.T, smaps string) {
		if found := unchangedFiles(smaps); len(found) > strings.Count(smaps, "VmFlags:") {
			t.Errorf("found %v", found)
		}
	})
}
