//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/interop"
)

// standIns gives, for each guide, pairs of what its commands name and what the test puts there instead.
var standIns = map[string]func(*testing.T) []string{
	"home.md": func(t *testing.T) []string {
		everything := interop.Node(t, "node_modules/@modelcontextprotocol/server-everything/dist/index.js")
		return []string{
			"npx -y @modelcontextprotocol/server-everything", "'" + strings.Join(everything, "' '") + "'",
			"http://localhost:11434", startModelServer(t),
		}
	},
	"hub.md": func(t *testing.T) []string {
		node := interop.Node(t, "../../../examples/home/thermometer.js")
		return []string{
			"node thermometer.js", fmt.Sprintf("NODE_PATH='%s' '%s' '%s'", interop.Path("node_modules"), node[0], node[1]),
			"mqtt://127.0.0.1:1883", interop.StartBroker(t, interop.BrokerOptions{}).URL,
			"--hub-clear", "--hub-clear --hub-addr 127.0.0.1:0",
		}
	},
	"sell.md": func(t *testing.T) []string {
		return []string{"https://mint.example.org", interop.StartMint(t, interop.MintOptions{AutoPay: true}).URL}
	},
}

// TestGuides runs the console blocks of docs/guides. In those:
//
//	NAME$ COMMAND   is run by sh, in a folder of that name with a node of its own on loopback.
//	                It goes on after a \, and is left running if it ends with &
//	any other line  must be a line of its output, in this order. Spacing is ignored, and … is any text
//	<some name>     in output takes the word that is there, and from then on stands for it
//
// A command must fail if it is shown to print "souk: ", and succeed otherwise.
// The sh blocks are not run, but their souk commands must be well-formed.
func TestGuides(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/guides/*.md")
	pages = slices.DeleteFunc(pages, func(path string) bool { return filepath.Base(path) == "README.md" })
	if len(pages) == 0 {
		t.Fatal("there are no guides")
	}
	for _, path := range pages {
		page := readPage(t, path)
		for _, line := range linesOfBlocks(page, "sh") {
			if err := checkUsage(line); err != nil {
				t.Errorf("%s: %s: %v", path, line, err)
			}
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath("curl"); err != nil {
				interop.Lacking(t, "curl", "install it")
			}
			r := reader{t: t, root: t.TempDir(), known: map[string]string{}}
			if start := standIns[filepath.Base(path)]; start != nil {
				r.standIns = start(t)
			}
			t.Cleanup(func() {
				if err := stopNodesUnder(r.root); err != nil {
					t.Error(err)
				}
			})
			for _, step := range stepsOf(t, page) {
				r.follow(step)
			}
		})
	}
}

// linesOfBlocks returns the lines of a page's code blocks in one language, with continued lines joined.
func linesOfBlocks(page, language string) (lines []string) {
	for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)\n```$").FindAllStringSubmatch(page, -1) {
		lines = append(lines, strings.Split(strings.ReplaceAll(block[1], "\\\n", ""), "\n")...)
	}
	return lines
}

// checkUsage checks the name, flags and number of arguments of a souk command that has no quotes.
func checkUsage(line string) error {
	line, _, _ = strings.Cut(line, "#")
	words := strings.Fields(strings.TrimPrefix(line, "sudo "))
	if len(words) == 0 || words[0] != "souk" {
		return nil
	}
	command, args, err := new(cli).root().Find(words[1:])
	if err != nil {
		return err
	}
	if err := command.ParseFlags(args); err != nil {
		return err
	}
	return command.ValidateArgs(command.Flags().Args())
}

// A guideStep is one command of a guide, with what it is shown to print.
type guideStep struct {
	terminal, command string
	shown             []string
}

var (
	promptLine  = regexp.MustCompile(`^([a-z]+)\$ +(.*)`)
	placeholder = regexp.MustCompile(`<[a-z][a-z' ]*[a-z]>`)
	// These only look, so they are repeated until news from another node has come.
	looksOnly = regexp.MustCompile(`^souk (find .*|standing .*|members|network|approvals|devices)$`)
)

func stepsOf(t *testing.T, page string) (steps []guideStep) {
	for _, line := range linesOfBlocks(page, "console") {
		switch m := promptLine.FindStringSubmatch(line); {
		case m != nil:
			steps = append(steps, guideStep{terminal: m[1], command: m[2]})
		case len(steps) == 0:
			t.Fatalf("%q follows no command", line)
		case line != "":
			last := &steps[len(steps)-1]
			last.shown = append(last.shown, line)
		}
	}
	if len(steps) == 0 {
		t.Fatal("the guide has no commands")
	}
	return steps
}

// A reader follows one guide.
type reader struct {
	t        *testing.T
	root     string
	standIns []string
	known    map[string]string // by placeholder
}

func (r *reader) follow(step guideStep) {
	script := r.fill(step.command)
	if script, ok := strings.CutSuffix(script, "&"); ok {
		r.leaveRunning(r.shell(step.terminal, script))
		return
	}
	fails := slices.ContainsFunc(step.shown, func(line string) bool { return strings.HasPrefix(line, "souk: ") })
	for giveUp := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		output, err := r.shell(step.terminal, script).CombinedOutput()
		missing := r.match(step.shown, string(output))
		if (err != nil) == fails && missing == "" {
			r.t.Logf("%s$ %s\n%s", step.terminal, script, output)
			return
		}
		if !looksOnly.MatchString(script) || time.Now().After(giveUp) {
			r.t.Fatalf("%s$ %s\n%s\nerror: %v; line not printed: %q", step.terminal, script, output, err, missing)
		}
	}
}

// fill puts the stand-ins and the placeholders' words into a command.
func (r *reader) fill(command string) string {
	rest := command
	for pair := range slices.Chunk(r.standIns, 2) {
		rest = strings.ReplaceAll(rest, pair[0], "")
	}
	if strings.Contains(rest, "://") {
		r.t.Fatalf("%s: it names a server that has no stand-in", command)
	}
	return placeholder.ReplaceAllStringFunc(strings.NewReplacer(r.standIns...).Replace(command), func(name string) string {
		if r.known[name] == "" {
			r.t.Fatalf("%s: no output has shown %s", command, name)
		}
		return r.known[name]
	})
}

// match returns the first shown line that the output lacks, and learns the placeholders of the others.
func (r *reader) match(shown []string, output string) (missing string) {
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	lines := strings.Split(output, "\n")
	for _, want := range shown {
		var names []string
		pattern := strings.ReplaceAll(regexp.QuoteMeta(squeeze(want)), "…", ".*")
		pattern = placeholder.ReplaceAllStringFunc(pattern, func(name string) string {
			if word := r.known[name]; word != "" {
				return regexp.QuoteMeta(word)
			}
			names = append(names, name)
			return `([^\s"]+)`
		})
		line := regexp.MustCompile("^" + pattern + "$")
		at := slices.IndexFunc(lines, func(got string) bool { return line.MatchString(squeeze(got)) })
		if at < 0 {
			return want
		}
		for i, word := range line.FindStringSubmatch(squeeze(lines[at]))[1:] {
			r.known[names[i]] = word
		}
		lines = lines[at+1:]
	}
	return ""
}

func (r *reader) shell(terminal, script string) *exec.Cmd {
	home := filepath.Join(r.root, terminal)
	dir := filepath.Join(home, "souk")
	if err := onLoopback(dir); err != nil {
		r.t.Fatal(err)
	}
	command := exec.Command("sh", "-c", script)
	command.Dir = home
	command.Env = []string{"HOME=" + home, "SOUK_DIR=" + dir, "PATH=" + os.Getenv("PATH"), "GORACE=" + os.Getenv("GORACE")}
	return command
}

func (r *reader) leaveRunning(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Stderr = os.Stderr
	if err := command.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		command.Wait()
	})
}

// startModelServer stands in for Ollama, with one model that has one answer.
func startModelServer(t *testing.T) (url string) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `{"object":"list","data":[{"id":"llama3.2:latest","object":"model"}]}`)
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Model  string `json:"model"`
			Stream bool   `json:"stream"`
		}
		if err := json.UnmarshalRead(r.Body, &request); err != nil || request.Model != "llama3.2:latest" {
			http.Error(w, "no such model", http.StatusBadRequest)
			return
		}
		const answer = `{"choices":[{"index":0,%q:{"role":"assistant","content":"Air scatters blue light the most."},"finish_reason":"stop"}],` +
			`"usage":{"prompt_tokens":6,"completion_tokens":7}}`
		if request.Stream {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: "+answer+"\n\ndata: [DONE]\n\n", "delta")
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, answer, "message")
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}
