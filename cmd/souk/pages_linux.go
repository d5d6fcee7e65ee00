package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// dropStartupPages gives back the pages of the program's file. Starting touches a little of
// every package, and Linux maps the neighbours too, so most of the file stays resident although
// a running node uses much less of it. What it does use comes back as it is needed.
func dropStartupPages() {
	mappings, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	for _, m := range unchangedFiles(string(mappings)) {
		unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// unchangedFiles returns the read-only mappings whose every page is as in its file. A loader
// or a debugger may have written to one, and dropping it would undo that.
func unchangedFiles(smaps string) (found []mapping) {
	var m mapping
	var clean bool
	for line := range strings.Lines(smaps) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case !strings.HasSuffix(words[0], ":"):
			_, err := fmt.Sscanf(words[0], "%x-%x", &m.start, &m.end)
			clean = err == nil && !strings.Contains(words[1], "w") && len(words) > 5 && strings.HasPrefix(words[5], "/")
		case words[0] == "Anonymous:" || words[0] == "Swap:":
			clean = clean && words[1] == "0"
		case words[0] == "VmFlags:" && clean:
			found = append(found, m)
		}
	}
	return found
}
