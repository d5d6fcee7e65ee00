package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/api"
)

// A stage runs the demo's nodes. After the first step that fails, the rest do
// nothing, so that the story can be written as one.
type stage struct {
	ctx    context.Context
	cancel context.CancelFunc
	souk   string
	dir    string
	out    io.Writer
	nodes  []*exec.Cmd
	told   int
	err    error
}

func newStage(ctx context.Context, souk string, out io.Writer) (*stage, error) {
	base, err := filepath.Abs(os.TempDir()) // the commands run in the folder
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(base, "souk-demo-")
	if err != nil {
		return nil, err
	}
	s := &stage{souk: souk, dir: dir, out: out}
	s.ctx, s.cancel = context.WithTimeout(ctx, 2*time.Minute)
	return s, nil
}

func (s *stage) clear() {
	s.cancel()
	for _, node := range s.nodes {
		node.Wait()
	}
	os.RemoveAll(s.dir)
}

func (s *stage) print(format string, args ...any) {
	if s.err == nil {
		_, s.err = fmt.Fprintf(s.out, format, args...)
	}
}

func (s *stage) tell(words string) {
	if s.told++; s.told > 1 {
		s.print("\n")
	}
	s.print("%d. %s\n", s.told, words)
}

// An actor is one of the nodes.
type actor struct {
	*stage
	name   string
	status api.NodeStatus
}

func (a *actor) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(a.ctx, a.souk, append([]string{"--dir", filepath.Join(a.dir, a.name)}, args...)...)
	command.Dir = a.dir
	return command
}

func (a *actor) prompt(args []string) {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; strings.Contains(arg, " ") {
			words[i] = strconv.Quote(arg)
		} else if strings.HasPrefix(arg, "souk1") {
			words[i] = arg[:min(len(arg), 24)] + "..."
		}
	}
	a.print("   %s$ souk %s\n", a.name, strings.Join(words, " "))
}

// start starts a node, and returns when it is ready.
func (s *stage) start(name string, more ...string) *actor {
	a := &actor{stage: s, name: name}
	args := append([]string{"up"}, more...)
	if a.prompt(args); s.err != nil {
		return a
	}
	node := a.command(append(args, "--listen", "/ip4/127.0.0.1/tcp/0", "--json")...)
	printed, err := node.StdoutPipe()
	if err == nil {
		err = node.Start()
	}
	if s.err = err; err != nil {
		return a
	}
	s.nodes = append(s.nodes, node)
	value, err := jsontext.NewDecoder(printed).ReadValue()
	if err = cmp.Or(err, json.Unmarshal(value, &a.status)); err != nil || len(a.status.Addrs) == 0 {
		s.err = fmt.Errorf("node %s did not start: %s", name, value)
	}
	return a
}

func (a *actor) addr() string {
	if a.err != nil {
		return ""
	}
	return a.status.Addrs[0]
}

// show runs a command for the audience, and returns what it printed.
func (a *actor) show(args ...string) string { return a.showExit(0, args...) }

// showExit is show for a command that must exit with this code.
func (a *actor) showExit(code int, args ...string) string {
	if a.prompt(args); a.err != nil {
		return ""
	}
	command := a.command(args...)
	printed, err := command.CombinedOutput()
	for line := range bytes.Lines(printed) {
		a.print("   %s\n", bytes.TrimRight(line, "\r\n"))
	}
	if command.ProcessState.ExitCode() != code {
		a.err = fmt.Errorf("souk %s, on node %s: %w", args[0], a.name, cmp.Or(err, errors.New("it should have failed")))
	}
	return string(printed)
}

// ask runs a command out of sight, and reads its JSON into answer.
func (a *actor) ask(answer any, args ...string) {
	if a.err != nil {
		return
	}
	printed, err := a.command(append(args, "--json")...).Output()
	if err = errors.Join(err, json.Unmarshal(printed, answer)); err != nil {
		a.err = fmt.Errorf("souk %s, on node %s: %w: %s", args[0], a.name, err, printed)
	}
}

// await asks until the news has arrived.
func (a *actor) await(answer any, arrived func() bool, args ...string) {
	for a.ask(answer, args...); a.err == nil && !arrived(); a.ask(answer, args...) {
		time.Sleep(20 * time.Millisecond)
	}
}
