package main

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// detached keeps a child alive when its console closes.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
}
