// Package service has the system's service manager run a node: systemd, for one user or
// for the whole system, or launchd.
package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// The account and the folder of the system's node.
const (
	Account   = "souk"
	SystemDir = "/var/lib/souk"
)

// mark is in each file that Install writes. No other is replaced or removed.
const mark = "Written by `souk service install`"

// killAfter is when the manager may give up on a clean stop. The node keeps to its own time.
const killAfter = config.MaxStopTimeout + time.Minute

// Config says which node to run, and on what machine.
type Config struct {
	OS      string // as runtime.GOOS
	System  bool   // it runs under Account, in SystemDir
	Program string // an absolute path
	Root    string // goes before the system's unit folder; empty but in tests

	// The rest is for a user's service.
	Dir     string   // the node's folder, an absolute path
	Crashes string   // the file for standard error, where the manager keeps none
	Env     []string // as NAME=VALUE
	Home    string
	Configs string // as os.UserConfigDir
	UID     int
}

// A Service is one node's, whether or not it is installed.
type Service struct {
	Name string `json:"name"` // by which the manager knows it
	File string `json:"file"`
	Dir  string `json:"dir"`
	Text string `json:"text"` // of the file

	config  Config
	manager manager
}

// A manager is the commands of systemd or launchd.
type manager interface {
	// enable follows the writing of the file, and starts nothing.
	enable(context.Context) error
	// start also restarts.
	start(context.Context) error
	// failed says so if the node is known not to be running or starting.
	failed(context.Context) error
	// disable stops the node, and calls remove for the file.
	disable(_ context.Context, remove func() error) error
}

// New describes a service, and changes nothing.
func New(c Config) (*Service, error) {
	if c.System {
		c.Dir, c.Env = SystemDir, nil
	}
	for _, text := range append([]string{c.Program, c.Dir}, c.Env...) {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return nil, protocol.Malformed.Errorf("a service cannot be told %.200q, which has a control character or is not UTF-8", text)
		}
	}
	s := &Service{Name: "souk", Dir: c.Dir, config: c}
	if !c.System && c.Dir != filepath.Join(c.Configs, "souk") { // each folder has a service of its own
		sum := sha256.Sum256([]byte(c.Dir))
		s.Name = fmt.Sprintf("souk-%x", sum[:4])
	}
	switch {
	case c.OS == "linux":
		s.useSystemd()
	case c.OS == "darwin" && !c.System:
		s.useLaunchd()
	case c.OS == "darwin":
		return nil, protocol.Unavailable.Errorf("--system is for systemd").WithHint("leave it out, and the node starts when you log in")
	default:
		return nil, protocol.Unavailable.Errorf("there is no service for %s, only for systemd and launchd", c.OS).
			WithHint("have the system run `souk up --detach` when you log in")
	}
	return s, nil
}

// command is what the manager runs. The node then logs only to its own bounded file.
func (s *Service) command() []string {
	return []string{s.config.Program, "up", "--background", "--dir", s.Dir}
}

// Installed reports whether the file is there. One that Install did not write is an error.
func (s *Service) Installed() (bool, error) {
	text, err := os.ReadFile(s.File)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err == nil && !bytes.Contains(text, []byte(mark)) {
		err = protocol.Conflict.Errorf("%s was not written by Souk", s.File).WithHint("move it away first")
	}
	return err == nil, err
}

// Install writes the file and enables the service, but does not start it. If that fails,
// the file is as it was.
func (s *Service) Install(ctx context.Context) error {
	had, err := s.Installed()
	if err != nil {
		return err
	}
	if s.config.System && hiddenFromSystem(s.config.Program) {
		return protocol.Forbidden.Errorf("the system's service cannot see %s", s.config.Program).
			WithHint("copy it to /usr/local/bin, and run it from there")
	}
	before, _ := os.ReadFile(s.File)
	if err := s.write([]byte(s.Text)); err != nil {
		return err
	}
	if err = s.manager.enable(ctx); err != nil && had {
		return errors.Join(err, s.write(before))
	} else if err != nil {
		return errors.Join(err, os.Remove(s.File))
	}
	return nil
}

func (s *Service) write(text []byte) error {
	err := os.MkdirAll(filepath.Dir(s.File), 0o755)
	if err == nil {
		err = store.WriteFile(s.File, text)
	}
	if err == nil {
		return os.Chmod(s.File, 0o644)
	} else if errors.Is(err, fs.ErrPermission) && s.config.System {
		return protocol.Forbidden.Errorf("only root may write %s", s.File).WithHint("run this with sudo")
	}
	return err
}

// Start starts the service afresh. The node may not be ready when it returns.
func (s *Service) Start(ctx context.Context) error { return s.manager.start(ctx) }

// Failed returns an error if the manager says that the node has ended.
func (s *Service) Failed(ctx context.Context) error { return s.manager.failed(ctx) }

// Remove stops the service and removes its file, and reports whether there was one.
// The node's folder and account stay.
func (s *Service) Remove(ctx context.Context) (bool, error) {
	if had, err := s.Installed(); !had {
		return false, err
	}
	return true, s.manager.disable(ctx, func() error { return os.Remove(s.File) })
}

// run runs one of the system's commands. Its error has what that printed.
func run(ctx context.Context, words ...string) error {
	printed, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput()
	if err != nil {
		cause := strings.TrimSpace(fmt.Sprintf("%v %s", err, protocol.Printable(string(bytes.TrimSpace(printed)), 500)))
		return protocol.Unavailable.Errorf("`%s` failed: %s", strings.Join(words, " "), cause)
	}
	return nil
}
