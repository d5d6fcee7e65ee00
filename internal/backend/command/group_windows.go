package command

import (
	"fmt"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

const errArgumentsTooLong = windows.ERROR_FILENAME_EXCED_RANGE

// A group is a job object that holds a command and its descendants. Windows
// kills them when its handle is closed, as it is when the node dies.
type group struct{ job windows.Handle }

func startGroup(cmd *exec.Cmd) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("create a job object: %w", err)
	}
	g := &group{job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
		err = cmd.Start()
	}
	if err != nil {
		g.kill()
		return nil, err
	}
	cmd.Process.WithHandle(func(process uintptr) {
		err = windows.AssignProcessToJobObject(job, windows.Handle(process))
	})
	if err != nil {
		cmd.Process.Kill() // it has ended already, or else could not be ended later
	}
	return g, nil
}

func (g *group) alive() bool { return g.job != 0 }

// terminate kills: Windows has no signal that asks a program to end.
func (g *group) terminate() { g.kill() }

func (g *group) kill() {
	if g.alive() {
		windows.CloseHandle(g.job)
		g.job = 0
	}
}
