package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/souk/souk/protocol"
)

// afterCrash opens what a power cut would leave of fs: only what was synced.
func afterCrash(t *testing.T, fs *vfs.MemFS) *Store {
	t.Helper()
	return openOn(t, fs.CrashClone(vfs.CrashCloneCfg{}))
}

// faulty returns fs with a hook before each operation, whose error fails it.
func faulty(fs vfs.FS, hook errorfs.InjectorFunc) vfs.FS {
	return faultyFS{errorfs.Wrap(fs, hook), hook}
}

// A faultyFS also hooks reused logs, which errorfs leaves out. They have no path.
type faultyFS struct {
	vfs.FS
	hook errorfs.Injector
}

func (fs faultyFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.ReuseForWrite(old, name, category)
	if err != nil {
		return nil, err
	}
	return errorfs.WrapFile(f, fs.hook), nil
}

var (
	syncs   = []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData, errorfs.OpFileSyncTo}
	writes  = []errorfs.OpKind{errorfs.OpFileWrite}
	creates = []errorfs.OpKind{errorfs.OpCreate, errorfs.OpReuseForWrite}
)

// A workload writes pairs of keys, large enough to keep Pebble starting logs,
// flushing and compacting, and remembers which were acknowledged.
type workload struct {
	mu           sync.Mutex
	acknowledged []string
}

// run makes count updates on each of four goroutines, which stop at an error.
func (w *workload) run(s *Store, count int) error {
	var group sync.WaitGroup
	errs := make([]error, 4)
	for writer := range errs {
		group.Go(func() {
			noise, value := rand.NewChaCha8([32]byte{byte(writer)}), make([]byte, 16<<10)
			for n := 0; n < count && errs[writer] == nil; n++ {
				name := fmt.Sprint(n, "-", writer)
				noise.Read(value)
				errs[writer] = s.Update(func(tx *Tx) error {
					tx.Put("/left/"+name, value)
					tx.Put("/right/"+name, nil)
					return nil
				})
				if errs[writer] == nil {
					w.mu.Lock()
					w.acknowledged = append(w.acknowledged, name)
					w.mu.Unlock()
				}
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

func (w *workload) soFar() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.acknowledged)
}

// wantWhole checks that s has the acknowledged pairs, and no half of any pair.
func wantWhole(t *testing.T, s *Store, acknowledged []string) {
	t.Helper()
	left := names(t, s, Range{Prefix: "/left/"})
	if !slices.Equal(left, names(t, s, Range{Prefix: "/right/"})) {
		t.Error("half of an update is there")
	}
	for _, name := range acknowledged {
		if !slices.Contains(left, name) {
			t.Fatalf("update %s was acknowledged and is lost", name)
		}
	}
}

func TestAcknowledgedUpdatesSurviveACrash(t *testing.T) {
	type crash struct {
		acknowledged []string
		disk         *vfs.MemFS
	}
	var (
		w       workload
		mu      sync.Mutex
		crashes []crash
		seen    int
	)
	fs, dice := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	s := openOn(t, faulty(fs, func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains(syncs, op.Kind) {
			if seen++; seen%7 == 0 {
				before := w.soFar()
				crashes = append(crashes, crash{before, fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: seen % 2 * 50, RNG: dice})})
			}
		}
		return nil
	}))
	check(t, w.run(s, 25))
	check(t, s.Close())
	if len(crashes) < 5 {
		t.Fatalf("only %d crashes were tried", len(crashes))
	}
	for _, c := range crashes {
		s := openOn(t, c.disk)
		wantWhole(t, s, c.acknowledged)
		check(t, s.Close())
	}
}

func TestLazyWritesReachTheDisk(t *testing.T) {
	for name, wait := range map[string]func(*Store){
		"soon":             func(*Store) { time.Sleep(lateSyncDelay); synctest.Wait() },
		"with any Update":  func(s *Store) { s.Update(func(*Tx) error { return nil }) },
		"when it's closed": func(s *Store) { s.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fs := vfs.NewCrashableMem()
				s := openOn(t, fs)
				check(t, s.UpdateLazily(put("/earlier", "")))
				time.Sleep(time.Second)

				check(t, s.UpdateLazily(put("/lazy", "")))
				if !has(t, s, "/lazy") || has(t, afterCrash(t, fs), "/lazy") {
					t.Fatal("a lazy write should be visible, and not yet synced")
				}
				wait(s)
				if !has(t, afterCrash(t, fs), "/lazy") {
					t.Error("the write is lost")
				}
			})
		})
	}
}

func TestConcurrentUpdatesShareSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		var count atomic.Int64
		release := make(chan struct{})
		s := openOn(t, faulty(vfs.NewMem(), func(op errorfs.Op) error {
			if slow.Load() && slices.Contains(syncs, op.Kind) {
				count.Add(1)
				<-release
			}
			return nil
		}))
		slow.Store(true)
		const callers = 64
		done := make(chan error, callers)
		for n := range callers {
			go func() { done <- s.Update(put(fmt.Sprint("/", n), "")) }()
		}
		synctest.Wait()
		if len(done) > 0 {
			t.Error("an update returned before its sync")
		}
		close(release)
		for range callers {
			check(t, <-done)
		}
		if count.Load() > 2 {
			t.Errorf("%d updates took %d syncs", callers, count.Load())
		}
	})
}

func wantFailure(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, protocol.Unavailable) || !errors.Is(err, syscall.ENOSPC) || protocol.ProblemOf(err).Hint == "" {
		t.Errorf("%s returned %v, want the disk's failure with a hint", what, err)
	}
}

// Logs fail under a caller; tables and the manifest on Pebble's own goroutines.
func TestAFailedDiskStopsWritesAndLosesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		path   string
		kinds  []errorfs.OpKind
		passes int64 // how many such operations succeed first
	}{
		"write a log":        {".log", writes, 1}, // few, since a log that is reused loses its name
		"sync a log":         {".log", syncs, 1},
		"start a log":        {".log", creates, 0},
		"reuse a log":        {".log", creates, 4},
		"write a reused log": {"^$", writes, 3},
		"stat a reused log":  {"^$", []errorfs.OpKind{errorfs.OpFileStat}, 0},
		"start a table":      {".sst", creates, 1},
		"write a table":      {".sst", writes, 3},
		"sync a table":       {".sst", syncs, 1},
		"write a late table": {".sst", writes, 150},
		"write the manifest": {"MANIFEST", writes, 1},
		"sync the manifest":  {"MANIFEST", syncs, 1},
		"sync the folder":    {dataFolder + "$", syncs, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var armed atomic.Bool
			var seen atomic.Int64
			fs := vfs.NewCrashableMem()
			s := openOn(t, faulty(fs, func(op errorfs.Op) error {
				if armed.Load() && strings.Contains("^"+op.Path+"$", c.path) && slices.Contains(c.kinds, op.Kind) && seen.Add(1) > c.passes {
					return syscall.ENOSPC
				}
				return nil
			}))
			armed.Store(true)
			var w workload
			wantFailure(t, "Update", w.run(s, 3000))
			wantFailure(t, "UpdateLazily", s.UpdateLazily(put("/late", "")))
			wantFailure(t, "Err", s.Err())
			wantWhole(t, s, w.soFar())
			wantFailure(t, "Close", s.Close())

			for _, again := range []*Store{afterCrash(t, fs), openOn(t, fs)} {
				wantWhole(t, again, w.soFar())
				check(t, again.Update(put("/repaired", "")))
			}
		})
	}
}

// fullAfter is a disk that fills up after some writing operations.
func fullAfter(fs vfs.FS, operations int64) vfs.FS {
	var seen atomic.Int64
	return faulty(fs, func(op errorfs.Op) error {
		if slices.Contains(slices.Concat(syncs, writes, creates, []errorfs.OpKind{errorfs.OpRename}), op.Kind) && seen.Add(1) > operations {
			return syscall.ENOSPC
		}
		return nil
	})
}

func TestTheDiskMayFillAtAnyStepOfAStart(t *testing.T) {
	for _, used := range []bool{false, true} {
		base := vfs.NewCrashableMem()
		var w workload
		if used {
			s := openOn(t, base)
			check(t, w.run(s, 1))
			check(t, s.Close())
		}
		for step := int64(0); ; step++ {
			fs := base.CrashClone(vfs.CrashCloneCfg{})
			s, err := OpenMemory(owner, Options{FS: fullAfter(fs, step)})
			if err == nil {
				err = s.Close()
			}
			if err == nil && step > 10 {
				break
			}
			wantFailure(t, fmt.Sprint("step ", step), err)
			s = openOn(t, fs)
			wantWhole(t, s, w.soFar())
			check(t, s.Close())
		}
	}
}

func TestCloseReleasesAFailedFolder(t *testing.T) {
	dir := t.TempDir()
	s, err := Open(dir, Options{FS: fullAfter(vfs.Default, 80)})
	check(t, err)
	var w workload
	wantFailure(t, "Update", w.run(s, 1000))
	wantFailure(t, "Close", s.Close())

	s, err = Open(dir, Options{})
	check(t, err)
	defer s.Close()
	wantWhole(t, s, w.soFar())
}

func TestADamagedTableIsAnError(t *testing.T) {
	dir := t.TempDir()
	s, err := Open(dir, Options{})
	check(t, err)
	check(t, s.Update(put("/a", "precious")))
	check(t, s.data.DB.Flush())
	check(t, s.Close())

	tables, err := filepath.Glob(filepath.Join(dir, dataFolder, "*.sst"))
	check(t, err)
	table := read(t, tables[0], "")
	table[5] ^= 1
	check(t, os.WriteFile(tables[0], table, 0o600))

	if s, err = Open(dir, Options{}); err == nil {
		s.Get("/a")
		err = s.Close()
	}
	if !errors.Is(err, protocol.Unavailable) || !strings.Contains(err.Error(), ".sst is not as it was written") {
		t.Errorf("got %v", err)
	}
}
