package nettest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

const (
	sealedVar = "SOUK_NETTEST_SEALED"
	scratch   = "/run" // a private tmpfs, where ip also keeps the namespaces
)

// unfit says why the tests cannot run here, if they cannot.
var unfit error

func TestMain(m *testing.M) {
	if os.Getenv(sealedVar) != "" {
		unfit = furnish()
		os.Exit(m.Run())
	}
	var failed *exec.ExitError
	switch unfit = runSealed(); {
	case errors.As(unfit, &failed):
		os.Exit(1)
	case unfit != nil:
		os.Exit(m.Run()) // each test says why it did not run
	}
}

// runSealed runs the tests again as the first process of new namespaces. When
// that process ends, the kernel ends all the others and frees what they made.
func runSealed() error {
	if os.Geteuid() != 0 {
		return errors.New("making namespaces needs root")
	}
	for _, program := range []string{"ip", "nft", "nsenter"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w (Debian has them in iproute2, nftables and util-linux)", err)
		}
	}
	if out, err := exec.Command("go", "list", "-deps", mainPackage).CombinedOutput(); err != nil {
		return fmt.Errorf("fetch modules while there is a network: %v: %s", err, out)
	}
	// The tests mostly wait, so they all run at once however few the cores.
	tests := exec.Command("/proc/self/exe", append([]string{"-test.parallel=32"}, os.Args[1:]...)...)
	tests.Env = append(os.Environ(), sealedVar+"=1", "TMPDIR="+scratch)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET,
		Unshareflags: syscall.CLONE_NEWNS, // this way Go also makes every mount private
		Pdeathsig:    syscall.SIGKILL,
	}
	runtime.LockOSThread() // the signal is sent when the thread ends
	if err := tests.Start(); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	return tests.Wait()
}

func furnish() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	sealed := os.Getpid() == 1
	for _, i := range interfaces {
		sealed = sealed && i.Flags&net.FlagUp == 0
	}
	if !sealed {
		return errors.New(sealedVar + " is set outside the tests' own namespaces")
	}
	return errors.Join(syscall.Mount("tmpfs", scratch, "tmpfs", 0, ""), syscall.Mount("proc", "/proc", "proc", 0, ""))
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if unfit != nil && os.Getenv("CI") != "" {
		t.Fatal(unfit)
	} else if unfit != nil {
		t.Skip(unfit)
	}
}
