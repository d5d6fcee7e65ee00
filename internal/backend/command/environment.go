package command

import (
	"runtime"
	"slices"
	"strings"

	"github.com/souk/souk/protocol"
)

const onWindows = runtime.GOOS == "windows"

// Environment returns what a tool may see of environ: PATH, HOME, the locale,
// on Windows what programs need to start, and what extra names. Each of extra
// is NAME=VALUE, or the NAME of a variable that environ must have.
func Environment(environ, extra []string) ([]string, error) {
	env := slices.DeleteFunc(slices.Clone(environ), func(entry string) bool { return !inherited(nameOf(entry)) })
	for _, entry := range extra {
		name, value, given := strings.Cut(entry, "=")
		if name == "" || strings.ContainsRune(entry, 0) {
			return nil, protocol.Malformed.Errorf("an environment variable takes the form NAME or NAME=VALUE, with no NUL")
		}
		if !given {
			if value, given = lookup(environ, name); !given {
				return nil, protocol.NotFound.Errorf("the environment variable %q is not set", name).
					WithHint("export it first, or write NAME=VALUE")
			}
		}
		env = slices.DeleteFunc(env, func(other string) bool { return nameOf(other) == nameOf(entry) })
		env = append(env, name+"="+value)
	}
	return env, nil
}

func inherited(name string) bool {
	switch name {
	case "PATH", "HOME", "LANG", "LANGUAGE":
		return true
	case "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERPROFILE",
		"HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)":
		return onWindows
	}
	return strings.HasPrefix(name, "LC_")
}

// nameOf returns a variable's name in the form in which this system compares them.
func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	if onWindows {
		return strings.ToUpper(name)
	}
	return name
}

// lookup returns the last value that env gives name, which is the one that a program sees.
func lookup(env []string, name string) (value string, ok bool) {
	for _, entry := range slices.Backward(env) {
		if nameOf(entry) == nameOf(name) {
			_, value, ok = strings.Cut(entry, "=")
			break
		}
	}
	return value, ok
}
