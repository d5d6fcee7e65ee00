package time

import "syscall"

// skew is how many seconds Now is ahead. The tests lay this file over package time.
var skew = func() int64 {
	s, _ := syscall.Getenv("CLOCK_SKEW")
	d, _ := ParseDuration(s)
	return int64(d / Second)
}()
