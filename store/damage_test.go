package store

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
)

// livedIn returns a closed folder with 20 records in each of two tables and a log.
func livedIn(t *testing.T) string {
	dir := t.TempDir()
	for round := range 3 {
		s, err := Open(dir, Options{Lean: true})
		check(t, err)
		for n := range 20 {
			check(t, s.UpdateLazily(put(fmt.Sprint("/kept/", round, "/", n), protocol.HashOf([]byte{byte(round), byte(n)}).String())))
		}
		check(t, s.Close())
	}
	return dir
}

func copyOf(t *testing.T, dir string) string {
	to := t.TempDir()
	check(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// countKept opens a folder and counts the records of livedIn.
func countKept(dir string) (count int, _ error) {
	s, err := Open(dir, Options{Lean: true})
	if err != nil {
		return 0, err
	}
	for _, failure := range s.Scan(Range{Prefix: "/kept/"}) {
		count, err = count+1, failure
	}
	return count, cmp.Or(err, s.Close())
}

func TestDamageIsNeverSilent(t *testing.T) {
	whole := livedIn(t)
	check(t, Check(whole))
	files, err := filepath.Glob(filepath.Join(whole, dataFolder, "*"))
	check(t, err)
	rewrite := func(change func([]byte) []byte) func(string) {
		return func(path string) {
			if text := read(t, path, ""); len(text) > 0 {
				write(t, path, "", change(text))
			}
		}
	}
	for how, spoil := range map[string]func(path string){
		"deleted":         func(path string) { check(t, os.RemoveAll(path)) },
		"emptied":         rewrite(func([]byte) []byte { return nil }),
		"cut near end":    rewrite(func(b []byte) []byte { return b[:len(b)*9/10] }),
		"flipped at top":  rewrite(func(b []byte) []byte { b[9] ^= 4; return b }),
		"flipped in half": rewrite(func(b []byte) []byte { b[len(b)/2] ^= 4; return b }),
	} {
		for _, file := range append(files, filepath.Join(whole, witnessFile)) {
			name, _ := filepath.Rel(whole, file)
			dir := copyOf(t, whole)
			spoil(filepath.Join(dir, name))
			before := snapshot(t, dir)
			foreseen := Check(dir)
			if !maps.Equal(before, snapshot(t, dir)) {
				t.Errorf("%s %s: Check changed the folder", name, how)
			}
			count, err := countKept(dir)
			switch p := protocol.ProblemOf(err); {
			case err == nil && count != 60:
				t.Errorf("%s %s: it opens with %d records of 60", name, how, count)
			case err != nil && (!strings.Contains(p.Detail, "the store is damaged") || !strings.Contains(p.Hint, "souk restore")):
				t.Errorf("%s %s: %v; hint %q", name, how, err, p.Hint)
			case (err == nil) != (foreseen == nil):
				t.Errorf("%s %s: Check said %v, and Open %v", name, how, foreseen, err)
			case err != nil && !strings.HasSuffix(name, ".sst"): // nothing is deleted, so the file from a copy mends it
				write(t, dir, name, read(t, whole, name))
				if count, err := countKept(dir); count != 60 || err != nil {
					t.Errorf("%s %s, and put back: %d records, %v", name, how, count, err)
				}
			}
		}
	}
}

func TestALostStoreIsNoFreshStart(t *testing.T) {
	dir := livedIn(t)
	check(t, os.RemoveAll(filepath.Join(dir, dataFolder)))
	for range 2 {
		if _, err := countKept(dir); err == nil || !strings.Contains(protocol.ProblemOf(err).Hint, "delete "+filepath.Join(dir, witnessFile)) {
			t.Fatalf("got %v", err)
		}
	}
	check(t, os.Remove(filepath.Join(dir, witnessFile)))
	if count, err := countKept(dir); count != 0 || err != nil {
		t.Errorf("once the loss is accepted: %d records, %v", count, err)
	}
}

// An earlier Souk uses the folder and leaves the witness as it was.
func TestAnOutdatedWitnessIsIgnored(t *testing.T) {
	dir := livedIn(t)
	outdated := read(t, dir, witnessFile)
	_, err := countKept(dir)
	check(t, err)
	write(t, dir, witnessFile, outdated)
	if count, err := countKept(dir); count != 60 || err != nil {
		t.Errorf("%d records, %v", count, err)
	}
}

func FuzzWitness(f *testing.F) {
	f.Add(append(encodeExtents(map[string]extent{"000002.log": {11, 7}, "MANIFEST-000001": {90, 1 << 31}}), "an earlier end"...))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := decodeExtents(text); !maps.Equal(got, decodeExtents(encodeExtents(got))) {
			t.Errorf("%v is not read back", got)
		}
	})
}
