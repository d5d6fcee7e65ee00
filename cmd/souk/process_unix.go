//go:build unix

package main

import "syscall"

// detached keeps a child alive when its terminal closes.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
