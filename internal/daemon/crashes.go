package daemon

import (
	"io"
	"os"
	"path/filepath"
)

// maxCrashes is how much of the crash file a start leaves.
const maxCrashes = 1 << 20

// CrashPath returns the file for what a background node in dir cannot log, such as a crash.
func CrashPath(dir string) string { return filepath.Join(dir, "souk.err") }

// TrimCrashes keeps only the end of the crash file, which a service that fails again and
// again would grow. It works in place, since the file is this process's standard error.
func TrimCrashes(dir string) error {
	if info, err := os.Stat(CrashPath(dir)); err != nil || info.Size() <= maxCrashes {
		return nil
	}
	file, err := os.OpenFile(CrashPath(dir), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	end := make([]byte, maxCrashes/2)
	if _, err := file.Seek(-int64(len(end)), io.SeekEnd); err != nil {
		return err
	} else if _, err := io.ReadFull(file, end); err != nil {
		return err
	} else if _, err := file.WriteAt(end, 0); err != nil {
		return err
	}
	return file.Truncate(int64(len(end)))
}
