package nettest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// patience is how long anything may take on a loaded machine. The slowest is
// noticing that a peer has fallen silent, which takes QUIC up to 45 s.
const patience = 90 * time.Second

// A node is a folder on a machine, and the program run with it.
type node struct {
	*machine
	dir string
	key string // known once it has been up
}

// node makes a node that has not yet run.
func (m *machine) node() *node {
	m.t.Helper()
	needProgram(m.t)
	n := &node{machine: m, dir: fmt.Sprint(scratch, "/node", serial.Add(1))}
	n.setClock(0)
	m.t.Cleanup(func() {
		if m.t.Failed() {
			n.describe()
		}
		if _, err := n.try("down"); err != nil {
			m.t.Error(err)
		}
		if crash, _ := os.ReadFile(filepath.Join(n.dir, "souk.err")); bytes.Contains(crash, []byte("goroutine ")) {
			m.t.Errorf("%s crashed:\n%s", n.name, crash)
		}
	})
	return n
}

func (n *node) clockFile() string { return n.dir + ".clock" }

// setClock puts the node's time of day so far ahead, at once, even while it runs.
func (n *node) setClock(skew time.Duration) {
	n.t.Helper()
	file, err := os.OpenFile(n.clockFile(), os.O_WRONLY|os.O_CREATE, 0o600) // never truncated, since it is mapped
	if err == nil {
		err = errors.Join(binary.Write(file, binary.NativeEndian, int64(skew/time.Second)), file.Close())
	}
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) describe() {
	status, _ := n.try("status")
	logs, _ := n.try("logs")
	n.t.Logf("%s:\n%s%s", n.name, status, logs[max(0, len(logs)-2000):])
}

func (n *node) program(ctx context.Context, args ...string) *exec.Cmd {
	command := n.command(ctx, append([]string{program}, args...)...)
	command.Dir = scratch
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TMPDIR=" + scratch, "SOUK_DIR=" + n.dir, "CLOCK_SKEW=" + n.clockFile()}
	return command
}

// try runs a command and returns its standard output.
func (n *node) try(args ...string) (string, error) { return n.tryFor(patience, args...) }

func (n *node) tryFor(limit time.Duration, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	command := n.program(ctx, args...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s$ souk %s\n%w: %s%.2000s", n.name, strings.Join(args, " "), err, &stderr, out)
	}
	return string(out), err
}

// souk runs a command that must succeed.
func (n *node) souk(args ...string) string {
	n.t.Helper()
	out, err := n.try(args...)
	if err != nil {
		n.t.Fatal(err)
	}
	return out
}

// ask runs a command with --json and decodes what it prints.
func ask[T any](n *node, args ...string) (value T) {
	n.t.Helper()
	if err := json.Unmarshal([]byte(n.souk(append(args, "--json")...)), &value); err != nil {
		n.t.Fatalf("%s$ souk %v: %v", n.name, args, err)
	}
	return value
}

type status struct {
	Key    string   `json:"key"`
	PeerID string   `json:"peer_id"`
	PID    int      `json:"pid"`
	Addrs  []string `json:"addrs"`
	Peers  []struct {
		Key  string `json:"key"`
		Path string `json:"path"`
	} `json:"peers"`
}

func (n *node) status() status {
	n.t.Helper()
	s := ask[status](n, "status")
	n.key = s.Key
	return s
}

func (n *node) up(flags ...string) *node {
	n.t.Helper()
	n.key = ask[status](n, append([]string{"up", "--detach"}, flags...)...).Key
	return n
}

func (n *node) invite() string {
	n.t.Helper()
	return ask[map[string]any](n, "invite")["token"].(string)
}

func (n *node) join(inviter *node) *node {
	n.t.Helper()
	n.souk("join", inviter.invite())
	n.status()
	return n
}

// share shares the tool upper.
func (n *node) share(flags ...string) {
	n.t.Helper()
	n.souk(slices.Concat([]string{"share", "upper", "--about", "Turns text into capitals"}, flags, []string{"--", "tr", "a-z", "A-Z"})...)
}

// calls checks that one call of provider's tool upper succeeds.
func (n *node) calls(provider *node) {
	n.t.Helper()
	if got := n.souk("call", "upper@"+provider.key, "--data", "hello"); strings.TrimSpace(got) != "HELLO" {
		n.t.Fatalf("%s called %s and got %q", n.name, provider.name, got)
	}
}

// The paths that status shows.
const (
	direct  = "direct"
	relayed = "relayed"
	none    = ""
)

func (n *node) path(to *node) string {
	n.t.Helper()
	for _, p := range n.status().Peers {
		if p.Key == to.key {
			return p.Path
		}
	}
	return none
}

func (n *node) awaitPath(to *node, want string) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%s's path to %s is %q", n.name, to.name, want), func() bool { return n.path(to) == want })
}

// await repeats a command until its output matches, whatever its exit status.
func (n *node) await(pattern string, args ...string) {
	n.t.Helper()
	var out string
	defer func() {
		if n.t.Failed() {
			n.t.Logf("%s$ souk %v last printed:\n%.2000s", n.name, args, out)
		}
	}()
	eventually(n.t, fmt.Sprintf("%s$ souk %v prints %s", n.name, args, pattern), func() bool {
		out, _ = n.try(args...)
		return regexp.MustCompile(pattern).MatchString(out)
	})
}

func (n *node) awaitTool(provider *node) {
	n.t.Helper()
	n.await(regexp.QuoteMeta(provider.key), "find", "capitals", "--json")
}

func (n *node) awaitRating(subject *node) {
	n.t.Helper()
	n.await(`"ratings": 1\b`, "standing", subject.key, "--json")
}

// faults returns what doctor finds wrong, a line for each check that has a fix.
func (n *node) faults() (lines string) {
	n.t.Helper()
	out, failure := n.try("doctor", "--json")
	var checks []struct {
		Check  string `json:"check"`
		OK     bool   `json:"ok"`
		Detail string `json:"detail"`
		Fix    string `json:"fix"`
	}
	if err := json.Unmarshal([]byte(out), &checks); err != nil {
		n.t.Fatal(err, failure)
	}
	for _, c := range checks {
		if !c.OK && c.Fix != "" {
			lines += fmt.Sprintf("%s: %s: %s\n", c.Check, c.Detail, c.Fix)
		}
	}
	return lines
}

func (n *node) awaitFault(pattern string) {
	n.t.Helper()
	var faults string
	defer func() { n.t.Helper(); n.t.Logf("%s's doctor:\n%s", n.name, faults) }()
	eventually(n.t, n.name+"'s doctor names "+pattern, func() bool {
		faults = n.faults()
		return regexp.MustCompile(pattern).MatchString(faults)
	})
}

// eventually waits for a condition. Each look may start a process, so they are spaced out.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	start := time.Now()
	for !holds() {
		if time.Since(start) > patience {
			t.Fatalf("not within %v: %s", patience, what)
		}
		time.Sleep(min(50*time.Millisecond+time.Since(start)/4, time.Second))
	}
	if took := time.Since(start); took > time.Second {
		t.Logf("after %.1f s: %s", took.Seconds(), what)
	}
}
