//go:build unix

package service

import (
	"encoding/xml"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
)

const awkward = `a b "c" 'd' 100%h $HOME ${X} \n <&> é;`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe returns a service whose files all go in a temporary folder.
func describe(t *testing.T, c Config) *Service {
	t.Helper()
	c.Root, c.UID = t.TempDir(), 501
	c.Home, c.Configs = c.Root, filepath.Join(c.Root, ".config")
	if c.Dir == "" {
		c.Dir = filepath.Join(c.Configs, "souk")
	}
	s, err := New(c)
	must(t, err)
	return s
}

// standIns leaves on the PATH only commands that record their arguments, and fail if those match a pattern.
func standIns(t *testing.T, failing string) (expect func(...string)) {
	bin := t.TempDir()
	record := filepath.Join(bin, "record")
	for _, name := range []string{"systemctl", "loginctl", "launchctl", "id", "useradd"} {
		script := "#!/bin/sh\necho " + name + ` "$@" >>'` + record + "'\ncase \"" + name + ` $*" in ` + failing + ") echo no way; exit 1; esac\n"
		must(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755))
	}
	t.Setenv("PATH", bin)
	return func(want ...string) {
		t.Helper()
		text, _ := os.ReadFile(record)
		if os.Remove(record); strings.TrimSpace(string(text)) != strings.Join(want, "\n") {
			t.Errorf("ran:\n%swant:\n%s", text, strings.Join(want, "\n"))
		}
	}
}

func installAndStart(t *testing.T, s *Service) {
	t.Helper()
	must(t, errors.Join(s.Install(t.Context()), s.Start(t.Context()), s.Linger(t.Context())))
	if text, _ := os.ReadFile(s.File); string(text) != s.Text {
		t.Errorf("%s holds %q", s.File, text)
	}
}

func removeTwice(t *testing.T, s *Service) {
	t.Helper()
	for _, want := range []bool{true, false} {
		if had, err := s.Remove(t.Context()); had != want || err != nil {
			t.Errorf("Remove gave %v, %v", had, err)
		}
	}
}

func TestSystemServiceMakesItsAccountOnce(t *testing.T) {
	expect := standIns(t, "id*")
	s := describe(t, Config{OS: "linux", System: true, Program: "/usr/bin/souk", Env: []string{"PATH=/root/bin"}})
	installAndStart(t, s)
	expect("systemctl daemon-reload", "id -u souk",
		"useradd --system --user-group --home-dir /var/lib/souk --no-create-home --shell /usr/sbin/nologin souk",
		"systemctl enable souk.service", "systemctl restart souk.service")
	if !strings.Contains(s.Text, "\nUser=souk\n") || !strings.Contains(s.Text, `"--dir" "/var/lib/souk"`) || strings.Contains(s.Text, "/root") {
		t.Error(s.Text)
	}
	expect = standIns(t, "nothing")
	must(t, s.Install(t.Context()))
	removeTwice(t, s)
	expect("systemctl daemon-reload", "id -u souk", "systemctl enable souk.service", "systemctl disable --now souk.service", "systemctl daemon-reload")

	s = describe(t, Config{OS: "linux", System: true, Program: "/home/me/go/bin/souk"})
	if err := s.Install(t.Context()); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("a program that the service cannot see gave %v", err)
	}
	expect()
}

func TestLaunchd(t *testing.T) {
	expect := standIns(t, "*print*")
	s := describe(t, Config{OS: "darwin", Program: "/" + awkward, Env: []string{"PATH=" + awkward}, Crashes: "/err"})
	installAndStart(t, s)
	expect("launchctl enable gui/501/local.souk", "launchctl print gui/501/local.souk", "launchctl bootstrap gui/501 "+s.File)
	expect = standIns(t, "nothing")
	removeTwice(t, s)
	expect("launchctl print gui/501/local.souk", "launchctl bootout gui/501/local.souk")

	var plist struct {
		Arguments []string `xml:"dict>array>string"`
		Env       []string `xml:"dict>dict>string"`
	}
	must(t, xml.Unmarshal([]byte(s.Text), &plist))
	if !slices.Equal(plist.Arguments, []string{"/" + awkward, "up", "--background", "--dir", s.Dir}) || !slices.Equal(plist.Env, []string{awkward}) {
		t.Errorf("%q", plist)
	}
}

func TestAFailedInstallLeavesTheFileAsItWas(t *testing.T) {
	standIns(t, "*enable*")
	s := describe(t, Config{OS: "linux", Program: "/usr/bin/souk"})
	for _, before := range []string{"", "# " + mark, "somebody else's"} {
		if before != "" {
			must(t, os.WriteFile(s.File, []byte(before), 0o644))
		}
		err := s.Install(t.Context())
		if text, _ := os.ReadFile(s.File); err == nil || string(text) != before {
			t.Errorf("got %v and %q", err, text)
		} else if !strings.Contains(err.Error(), "no way") && !errors.Is(err, protocol.Conflict) {
			t.Errorf("the cause is not in %q", err)
		}
	}
	if _, err := s.Remove(t.Context()); !errors.Is(err, protocol.Conflict) {
		t.Errorf("removing another's file gave %v", err)
	}
}

func TestWhatCannotBeAService(t *testing.T) {
	for words, c := range map[string]Config{
		"control character": {OS: "linux", Dir: "/a\nUser=root"},
		"not UTF-8":         {OS: "darwin", Program: "/\xff"},
		"is for systemd":    {OS: "darwin", System: true},
		"only for systemd":  {OS: "windows"},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}

// TestSystemdReadsTheUnits has systemd's own parser check each unit, and say what it would run.
func TestSystemdReadsTheUnits(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); runtime.GOOS != "linux" || err != nil && os.Getenv("CI") == "" {
		t.Skip("systemd-analyze is not installed")
	}
	for name, c := range map[string]Config{
		"system":  {System: true, Program: "souk"},
		"spaces":  {Program: "my 100%h souk", Dir: "/" + awkward, Env: []string{"PATH=" + awkward}},
		"awkward": {Program: awkward, Dir: "/plain"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.OS, c.Program = "linux", filepath.Join(t.TempDir(), c.Program)
			must(t, os.WriteFile(c.Program, []byte("#!/bin/sh\n"), 0o755))
			s := describe(t, c)
			must(t, s.write([]byte(s.Text)))
			verify := exec.Command("systemd-analyze", "verify", "--man=no", s.File)
			if printed, err := verify.CombinedOutput(); err != nil || strings.Contains(string(printed), s.Name) {
				t.Fatalf("%v: %s\n%s", err, printed, s.Text)
			}

			dump := exec.Command(verify.Args[0], verify.Args[1:]...)
			dump.Env = append(os.Environ(), "SYSTEMD_LOG_LEVEL=debug")
			printed, _ := dump.Output()
			_, line, _ := strings.Cut(string(printed), "Command Line: ")
			line, _, _ = strings.Cut(line, "\n")
			// It is quoted for a shell, and each $$ becomes $ only when it runs.
			words, err := exec.Command("sh", "-c", `printf '%s\n' `+line).Output()
			got := strings.ReplaceAll(string(words), "$$", "$")
			if err != nil || !strings.HasSuffix(got, strings.Join(s.command(), "\n")+"\n") || strings.Count(string(words), "$") != 2*strings.Count(got, "$") {
				t.Errorf("systemd would run %s (%v)", line, err)
			}
			for _, variable := range c.Env {
				if !strings.Contains(string(printed), "Environment: "+variable+"\n") {
					t.Errorf("systemd does not set %s", variable)
				}
			}
		})
	}
}
