//go:build unix

package service

import (
	"os"
	"os/user"
	"strconv"
	"syscall"

	"github.com/souk/souk/protocol"
)

// RefuseRoot keeps root out of a folder that belongs to Account. A node that root started
// there would run that account's commands as root, and a file that root wrote would keep
// the service from starting.
func RefuseRoot(dir string) error { return refuseRoot(os.Geteuid(), dir, Account) }

func refuseRoot(euid int, dir, account string) error {
	if euid != 0 {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil // whoever opens the folder says so
	}
	owner, err := user.Lookup(account)
	if err != nil || owner.Uid != strconv.FormatUint(uint64(info.Sys().(*syscall.Stat_t).Uid), 10) {
		return nil
	}
	return protocol.Forbidden.Errorf("%s belongs to the account %s, so root must not use it", dir, account).
		WithHint("run this with `sudo -u %s`", account)
}
