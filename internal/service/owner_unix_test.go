//go:build unix

package service

import (
	"errors"
	"os/user"
	"path/filepath"
	"testing"

	"github.com/souk/souk/protocol"
)

func TestRootStaysOutOfTheAccountsFolder(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := refuseRoot(0, dir, me.Username); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("root got %v", err)
	}
	for name, err := range map[string]error{
		"the account itself":  refuseRoot(999, dir, me.Username),
		"a folder to be made": refuseRoot(0, filepath.Join(dir, "new"), me.Username),
		"another's folder":    refuseRoot(0, dir, "nobody"),
		"no such account":     refuseRoot(0, dir, "no such account"),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
