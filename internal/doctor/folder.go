package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// minFree is the least room in which the store and the log are sure to go on working.
const minFree = 100 << 20

// ExamineFolder checks what it can of a node that did not answer, given the error
// that said so. It writes nothing.
func ExamineFolder(dir string, silence error) []Check {
	return []Check{
		checkAbsent(dir, silence).named("node"),
		checkSettings(dir, nil).named("settings"),
		checkDisk(dir, nil).named("disk"),
	}
}

// failWith fails with an error's own hint, if it has one.
func failWith(err error, fix string) Check {
	return fail(err.Error(), cmp.Or(protocol.ProblemOf(err).Hint, fix))
}

func checkAbsent(dir string, silence error) Check {
	if _, err := os.Stat(dir); err == nil {
		if err := store.Check(dir); err != nil {
			return failWith(fmt.Errorf("no node can work in %s: %w", dir, err), "restore the folder from a backup, or give another --dir")
		}
	}
	switch {
	case errors.Is(silence, protocol.Forbidden):
		return fail(silence.Error(), "run this as that account, or give another --dir")
	case errors.Is(silence, protocol.Unavailable) && store.IsOpen(dir):
		return fail(dir+" is locked by a program that takes no commands: perhaps a node that is starting or stopping, or one inside another program",
			"try again in a moment; if it lasts, stop that program or give another --dir")
	}
	return failWith(silence, "see `souk logs`; end the node's process, then run `souk up --detach`")
}

// checkSettings reads the file, and compares it with what is in force, if anything is.
func checkSettings(dir string, inForce *config.Config) Check {
	stored, err := config.Load(dir)
	if err != nil {
		check := fail("no node can start with these: "+err.Error(), "correct the file, or use `souk config set` or `souk config unset`")
		if hint := protocol.ProblemOf(err).Hint; hint != "" {
			check.Fix += "; " + hint
		}
		return check
	}
	if inForce != nil && inForce.Digest() != stored.Digest() {
		return advise(false, "they have changed since the node started", "`souk up --detach` restarts it with them")
	}
	return pass("they are valid")
}

// checkDisk looks at the disk that holds dir, or would. failure is the store's.
func checkDisk(dir string, failure error) Check {
	usage, err := vfs.Default.GetDiskUsage(dir)
	for err != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		usage, err = vfs.Default.GetDiskUsage(dir)
	}
	free := fmt.Sprintf("%d MiB free", usage.AvailBytes>>20)
	if err != nil {
		free = fmt.Sprintf("the free space is unknown: %v", err)
	}
	switch {
	case failure != nil:
		return fail(fmt.Sprintf("the node makes and takes no calls, since %v (%s)", failure, free),
			cmp.Or(protocol.ProblemOf(failure).Hint, "free or repair the disk, then restart the node"))
	case err == nil && usage.AvailBytes < minFree:
		return fail("the disk is full, or nearly: "+free, fmt.Sprintf("free at least %d MiB on the disk that holds %s", minFree>>20, dir))
	}
	return pass("%s", free)
}
