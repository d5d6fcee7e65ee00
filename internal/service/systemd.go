package service

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type systemd struct{ *Service }

func (s *Service) useSystemd() {
	s.Name += ".service"
	s.File = filepath.Join(s.config.Configs, "systemd", "user", s.Name)
	if s.config.System {
		s.File = filepath.Join(s.config.Root, "/etc/systemd/system", s.Name)
	}
	s.manager, s.Text = systemd{s}, systemd{s}.unit()
}

func (s systemd) unit() string {
	var after, own string
	target := "default.target"
	if s.config.System {
		target, after = "multi-user.target", "Wants=network-online.target\nAfter=network-online.target\n"
		own = "User=" + Account + `
StateDirectory=souk
StateDirectoryMode=0700
NoNewPrivileges=yes
ProtectSystem=full
ProtectHome=yes
PrivateTmp=yes
`
	}
	for _, variable := range s.config.Env {
		own += "Environment=" + quote(variable) + "\n"
	}
	return fmt.Sprintf(`# %s, which replaces it. Put changes in a drop-in.
[Unit]
Description=Souk node
%s
[Service]
Type=exec
ExecStart=%s
Restart=on-failure
RestartSec=5
# Only the node is told to stop, so that its tools can finish.
KillMode=mixed
TimeoutStopSec=%.0f
%s
[Install]
WantedBy=%s
`, mark, after, commandLine(s.command()), killAfter.Seconds(), own, target)
}

// quote makes text one word of a unit file, with no specifiers in it.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(text) + `"`
}

// commandLine spells a command for ExecStart, which also expands variables.
func commandLine(words []string) string {
	if strings.ContainsAny(words[0], `"'\$`) { // systemd takes these in arguments only
		words = append([]string{"/bin/sh", "-c", `exec "$@"`, "sh"}, words...)
	}
	var quoted []string
	for _, word := range words {
		quoted = append(quoted, quote(strings.ReplaceAll(word, "$", "$$")))
	}
	return strings.Join(quoted, " ")
}

// hiddenFromSystem reports whether ProtectHome or PrivateTmp hides a path.
func hiddenFromSystem(path string) bool {
	return slices.ContainsFunc([]string{"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"},
		func(folder string) bool { return strings.HasPrefix(path, folder) })
}

func (s systemd) ctl(ctx context.Context, words ...string) error {
	if !s.config.System {
		words = append([]string{"--user"}, words...)
	}
	return run(ctx, append([]string{"systemctl"}, words...)...)
}

func (s systemd) enable(ctx context.Context) error {
	if err := s.ctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	if s.config.System && run(ctx, "id", "-u", Account) != nil {
		err := run(ctx, "useradd", "--system", "--user-group", "--home-dir", SystemDir, "--no-create-home", "--shell", "/usr/sbin/nologin", Account)
		if err != nil {
			return err
		}
	}
	return s.ctl(ctx, "enable", s.Name)
}

func (s systemd) start(ctx context.Context) error { return s.ctl(ctx, "restart", s.Name) }

func (s systemd) failed(ctx context.Context) error { return s.ctl(ctx, "is-active", s.Name) }

func (s systemd) disable(ctx context.Context, remove func() error) error {
	if err := s.ctl(ctx, "disable", "--now", s.Name); err != nil {
		return err
	} else if err := remove(); err != nil {
		return err
	}
	return s.ctl(ctx, "daemon-reload")
}

// Linger has a user's systemd services run from boot, and not only while the user is
// logged in. It does nothing for any other service.
func (s *Service) Linger(ctx context.Context) error {
	if _, ok := s.manager.(systemd); !ok || s.config.System {
		return nil
	}
	return run(ctx, "loginctl", "--no-ask-password", "enable-linger", strconv.Itoa(s.config.UID))
}

// Journal says where to read why the service failed.
func (s *Service) Journal() string {
	if _, ok := s.manager.(systemd); !ok {
		return s.config.Crashes
	} else if s.config.System {
		return "`journalctl -u " + s.Name + "`"
	}
	return "`journalctl --user -u " + s.Name + "`"
}
