//go:build unix

package command

import (
	"os"
	"os/exec"
	"syscall"
)

const errArgumentsTooLong = syscall.E2BIG

// A group is a command and those of its descendants that stay in its process group.
type group struct {
	leader *os.Process
	gone   bool // once seen empty, the group's id may be another's
}

func startGroup(cmd *exec.Cmd) (*group, error) {
	// A session of its own also keeps the command from the operator's terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	dieWithParent(cmd.SysProcAttr)
	err := cmd.Start()
	return &group{leader: cmd.Process}, err
}

func (g *group) signal(sig syscall.Signal) {
	g.gone = g.gone || syscall.Kill(-g.leader.Pid, sig) == syscall.ESRCH
}

func (g *group) alive() bool {
	g.signal(0)
	return !g.gone
}

func (g *group) terminate() { g.signal(syscall.SIGTERM) }

func (g *group) kill() {
	g.signal(syscall.SIGKILL)
	g.gone = true
}
