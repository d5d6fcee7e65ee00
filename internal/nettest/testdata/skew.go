package time

import (
	"syscall"
	"unsafe"
)

// skew is how many seconds Now is ahead. The tests lay this file over package time. The number
// is the file $CLOCK_SKEW, mapped into memory, so it can change while the process runs.
var skew = func() *int64 {
	path, _ := syscall.Getenv("CLOCK_SKEW")
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return new(int64)
	}
	defer syscall.Close(file)
	mapped, err := syscall.Mmap(file, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	return (*int64)(unsafe.Pointer(&mapped[0]))
}()
