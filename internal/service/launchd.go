package service

import (
	"context"
	"encoding/xml"
	"fmt"
	"path/filepath"
	"strings"
)

type launchd struct{ *Service }

func (s *Service) useLaunchd() {
	s.Name = "local." + s.Name
	s.File = filepath.Join(s.config.Home, "Library", "LaunchAgents", s.Name+".plist")
	s.manager, s.Text = launchd{s}, launchd{s}.plist()
}

func element(name, text string) string {
	var escaped strings.Builder
	xml.EscapeText(&escaped, []byte(text)) // a Builder does not fail
	return "<" + name + ">" + escaped.String() + "</" + name + ">"
}

func (l launchd) plist() string {
	var arguments, env string
	for _, word := range l.command() {
		arguments += "\t\t" + element("string", word) + "\n"
	}
	for _, variable := range l.config.Env {
		name, value, _ := strings.Cut(variable, "=")
		env += "\t\t" + element("key", name) + element("string", value) + "\n"
	}
	return fmt.Sprintf(`<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- %s, which replaces it. -->
<plist version="1.0">
<dict>
	<key>Label</key>%s
	<key>ProgramArguments</key>
	<array>
%s	</array>
	<key>EnvironmentVariables</key>
	<dict>
%s	</dict>
	<key>RunAtLoad</key><true/>
	<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
	<key>ExitTimeOut</key><integer>%.0f</integer>
	<key>StandardErrorPath</key>%s
</dict>
</plist>
`, mark, element("string", l.Name), arguments, env, killAfter.Seconds(), element("string", l.config.Crashes))
}

func (l launchd) domain() string { return fmt.Sprintf("gui/%d", l.config.UID) }

func (l launchd) target() string { return l.domain() + "/" + l.Name }

func (l launchd) enable(ctx context.Context) error {
	return run(ctx, "launchctl", "enable", l.target())
}

// unload stops the job, if launchd has it.
func (l launchd) unload(ctx context.Context) error {
	if run(ctx, "launchctl", "print", l.target()) != nil {
		return ctx.Err()
	}
	return run(ctx, "launchctl", "bootout", l.target())
}

func (l launchd) start(ctx context.Context) error {
	if err := l.unload(ctx); err != nil {
		return err
	}
	return run(ctx, "launchctl", "bootstrap", l.domain(), l.File)
}

// failed cannot tell: what launchctl prints is not for programs to read.
func (launchd) failed(context.Context) error { return nil }

func (l launchd) disable(ctx context.Context, remove func() error) error {
	if err := l.unload(ctx); err != nil {
		return err
	}
	return remove()
}
