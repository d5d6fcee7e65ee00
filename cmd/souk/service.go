package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/internal/front/control"
	services "github.com/souk/souk/internal/service"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func (c *cli) service() *cobra.Command {
	var system, onlyPrint bool
	with := func(do func(context.Context, *services.Service, bool) error) func(*cobra.Command, []string) error {
		return func(command *cobra.Command, _ []string) error {
			if system && command.Flags().Changed("dir") && c.dir != services.SystemDir {
				return misuse{protocol.Malformed.Errorf("the system's node is in %s, not in %s", services.SystemDir, c.dir).
					WithHint("leave out --dir; `souk backup` and `souk restore` move a node there")}
			}
			s, err := c.describeService(system)
			if err != nil {
				return err
			} else if c.dir = s.Dir; onlyPrint {
				return c.show(s, func() { fmt.Print(s.Text) })
			}
			return do(command.Context(), s, system)
		}
	}
	install := &cobra.Command{
		Use:   "install [--system] [--print]",
		Short: "Have systemd or launchd run the node, now and after a reboot",
		Long: `Have systemd or launchd run the node, now and after a reboot or a crash.
A node that is running finishes its calls and hands over to the service.`,
		Example: "  souk service install\n  sudo souk service install --system\n  souk service install --print",
		Args:    takes(0, 0),
		RunE:    with(c.installService),
	}
	install.Flags().BoolVar(&onlyPrint, "print", false, "only show the file that would be written")
	remove := &cobra.Command{
		Use:   "remove [--system]",
		Short: "Stop the service and remove it; the node's folder stays",
		Args:  takes(0, 0),
		RunE:  with(c.removeService),
	}
	command := &cobra.Command{
		Use:   "service install|remove",
		Short: "Keep the node running, also after a reboot",
	}
	command.PersistentFlags().BoolVar(&system, "system", false, "with systemd: the system's service, under the account souk, in "+services.SystemDir)
	command.AddCommand(install, remove)
	return command
}

func (c *cli) describeService(system bool) (*services.Service, error) {
	program, err := lastingPath()
	home, noHome := os.UserHomeDir()
	configs, noConfigs := os.UserConfigDir()
	if !system {
		err = cmp.Or(err, noHome, noConfigs)
	}
	if err != nil {
		return nil, err
	}
	var env []string
	for _, name := range []string{"PATH", "LANG", "LC_ALL"} { // shared commands go on working as they did
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return services.New(services.Config{
		OS: runtime.GOOS, System: system, Program: program,
		Dir: c.dir, Crashes: daemon.CrashPath(c.dir), Env: env, Home: home, Configs: configs, UID: os.Getuid(),
	})
}

// lastingPath returns this program's path: the one on the PATH if that is it, since
// a link there outlasts an upgrade.
func lastingPath() (string, error) {
	self, err := os.Executable()
	if found, missing := exec.LookPath("souk"); err == nil && missing == nil {
		a, _ := os.Stat(self)
		if b, _ := os.Stat(found); os.SameFile(a, b) {
			return found, nil
		}
	}
	return self, err
}

func (c *cli) installService(ctx context.Context, s *services.Service, system bool) error {
	had, err := s.Installed()
	if err == nil && !system { // systemd makes the system's folder, and gives it to the account
		err = store.Prepare(c.dir)
	}
	if err == nil && (!system || os.Geteuid() == 0) {
		_, err = config.Load(c.dir) // a service would fail on bad settings again and again
	}
	if err == nil {
		err = s.Install(ctx)
	}
	if err != nil {
		return err
	}
	var status api.NodeStatus
	err = c.stopNode(ctx)
	wasRunning := err == nil
	if wasRunning || errors.Is(err, control.ErrNoNode) {
		status, err = c.startService(ctx, s)
	}
	if err != nil {
		if !had {
			_, failure := s.Remove(context.WithoutCancel(ctx))
			err = errors.Join(err, failure)
		}
		if wasRunning && !system {
			if _, err := c.launch(ctx, nil); err == nil {
				c.note("The node runs again, outside the service.")
			}
		}
		return err
	}
	if err := s.Linger(ctx); err != nil {
		c.note("The node runs only while you are logged in, since %s. To mend that: sudo loginctl enable-linger %d", line(err.Error()), os.Getuid())
	}
	return c.show(map[string]any{"name": s.Name, "file": s.File, "dir": s.Dir, "key": status.Key, "pid": status.PID}, func() {
		c.note("The node runs as the service %s, from %s.", s.Name, line(s.File))
		if system {
			c.note("Give it commands as its account: sudo -u %s souk --dir %s status", services.Account, s.Dir)
		}
	})
}

// startService returns when the service's node is ready.
func (c *cli) startService(ctx context.Context, s *services.Service) (status api.NodeStatus, _ error) {
	c.progress.say("starting the service")
	defer c.progress.stop()
	err := s.Start(ctx)
	for deadline := time.Now().Add(patience); err == nil; err = s.Failed(ctx) {
		if !work.Pause(ctx, 10*lookEvery) {
			return status, ctx.Err()
		} else if status, err = control.Do(ctx, c.dir, api.Status, api.None{}); err == nil {
			return status, nil
		} else if time.Now().After(deadline) {
			break
		}
	}
	return status, protocol.Unavailable.Errorf("the service did not start: %v", err).WithHint("see %s", s.Journal())
}

func (c *cli) removeService(ctx context.Context, s *services.Service, _ bool) error {
	c.progress.say("stopping the service")
	had, err := s.Remove(ctx)
	if err != nil {
		return err
	}
	return c.show(map[string]bool{"removed": had}, func() {
		if had {
			c.note("The service has stopped and is removed. The node's folder stays: %s", line(s.Dir))
		} else {
			c.note("No service was installed for %s.", line(s.Dir))
		}
	})
}

// ownService returns the service of the node's folder, or nil. The system's is an error:
// its account cannot start it, and a node started by hand would be outside its sandbox.
func (c *cli) ownService() (*services.Service, error) {
	system := c.dir == services.SystemDir
	s, err := c.describeService(system)
	if err != nil {
		return nil, nil // then none can have been installed
	} else if installed, _ := s.Installed(); !installed {
		return nil, nil
	} else if system {
		return nil, protocol.Conflict.Errorf("this node runs as the system's service").
			WithHint("change any settings with `souk config set`, and then: sudo systemctl restart %s", s.Name)
	}
	return s, nil
}

// start starts the node in the background, as its service if it has one, with more
// arguments for `up`.
func (c *cli) start(ctx context.Context, args []string) (status api.NodeStatus, err error) {
	s, err := c.ownService()
	if err != nil {
		return status, err
	} else if s == nil {
		return c.launch(ctx, args)
	}
	if len(args) > 0 { // a trial, which keeps the settings if they work and else says why not
		if status, err = c.launch(ctx, args); err == nil {
			err = c.stopNode(ctx)
		}
		if err != nil {
			return status, err
		}
	}
	carried := status.Carried
	if status, err = c.startService(ctx, s); err == nil {
		c.noteCarried(status)
	} else if ctx.Err() == nil {
		c.note("warning: %s. The node starts outside it; `souk service install` hands it back.", line(err.Error()))
		status, err = c.launch(ctx, nil)
	}
	status.Carried = append(status.Carried, carried...)
	return status, err
}
