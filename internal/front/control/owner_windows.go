package control

import "io/fs"

// sameOwner is true, since each account has a temporary folder of its own.
func sameOwner(_, _ fs.FileInfo) bool { return true }
