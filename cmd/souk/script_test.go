package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/store"
)

// TestMain puts the test binary on the PATH as souk, so every node is a real process.
func TestMain(m *testing.M) {
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	testscript.Main(m, map[string]func(){"souk": main})
}

func needsUnixTools(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the shared tools are sh, cat and tr")
	}
}

// TestScripts runs testdata/*.txtar. Besides testscript's own commands they have:
//
//	on NAME              go to the terminal of the node in $WORK/NAME, which listens only on loopback
//	exits CODE ARG...    run souk, which must exit with this code
//	until REGEXP CMD...  run a command until its standard output matches
//	json PATH [REGEXP]   the JSON on standard output has this member, such as 0.tool, and all of it matches
//	keep VAR PATH        put that member in a variable
//	mode OCTAL FILE...   the files have these permissions
//	hold DIR             open a node's folder as a program would that has a node inside it
//	service VAR          start an HTTP service that describes each request, and put its URL in a variable
func TestScripts(t *testing.T) {
	needsUnixTools(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Defer(func() {
				if err := stopNodesUnder(env.WorkDir); err != nil {
					t.Error(err)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"on": on, "exits": exits, "until": until, "json": hasMember, "keep": keep, "mode": hasMode, "service": service,
			"hold": hold,
		},
		// [mount] says that a mount namespace can be made. In [ci] it must.
		Condition: func(name string) (bool, error) {
			switch ci := os.Getenv("CI") == "true"; name {
			case "ci":
				return ci, nil
			case "mount":
				return ci || exec.Command("unshare", "--mount", "true").Run() == nil, nil
			}
			return false, fmt.Errorf("there is no condition %q", name)
		},
	})
}

// stopNodesUnder stops every node in a tree of folders, and reports those that
// hung, crashed or had a data race.
func stopNodesUnder(root string) (failures error) {
	filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "souk.err" {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		c := cli{dir: filepath.Dir(path)}
		if status, err := control.Do(ctx, c.dir, api.Status, api.None{}); err == nil {
			if err := c.stopAs(ctx, api.DownRequest{Now: true}); err != nil {
				process, _ := os.FindProcess(status.PID)
				failures = errors.Join(failures, fmt.Errorf("stop %s: %w", c.dir, err), process.Kill())
			}
		}
		if text, _ := os.ReadFile(path); len(text) > 0 {
			failures = errors.Join(failures, fmt.Errorf("%s holds:\n%s", path, text))
		}
		return nil
	})
	return failures
}

// onLoopback makes a node's folder, unless it has settings already.
func onLoopback(dir string) error {
	if _, err := os.Stat(config.Path(dir)); err == nil {
		return nil
	}
	return config.EditSettings(dir, func(s *config.Settings) error { return s.Set("listen", []string{"/ip4/127.0.0.1/tcp/0"}) })
}

func on(ts *testscript.TestScript, _ bool, args []string) {
	dir := filepath.Join(ts.Getenv("WORK"), args[0])
	ts.Check(onLoopback(dir))
	ts.Setenv("SOUK_DIR", dir)
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec("souk", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("souk exited with %d", code)
	}
}

func until(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && want.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched")
}

// jsonAt returns part of the JSON on standard output: a string as its text,
// anything else as compact JSON. The path "." is the whole.
func jsonAt(ts *testscript.TestScript, path string) (text string, found bool) {
	var value jsontext.Value
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &value))
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		var list []jsontext.Value
		var object map[string]jsontext.Value
		if i, err := strconv.Atoi(step); err == nil && json.Unmarshal(value, &list) == nil && i < len(list) {
			value = list[i]
		} else if json.Unmarshal(value, &object) == nil && object[step] != nil {
			value = object[step]
		} else {
			return "", false
		}
	}
	if value.Kind() == '"' {
		return text, json.Unmarshal(value, &text) == nil
	}
	ts.Check(value.Compact())
	return string(value), true
}

func hasMember(ts *testscript.TestScript, negated bool, args []string) {
	text, found := jsonAt(ts, args[0])
	matches := found && (len(args) == 1 || regexp.MustCompile("(?s)^(?:"+args[1]+")$").MatchString(text))
	if matches == negated {
		ts.Fatalf("%s is %s", args[0], cmp.Or(text, "empty or absent"))
	}
}

func keep(ts *testscript.TestScript, _ bool, args []string) {
	text, found := jsonAt(ts, args[1])
	if !found {
		ts.Fatalf("there is no %s", args[1])
	}
	ts.Setenv(args[0], text)
}

func hasMode(ts *testscript.TestScript, _ bool, args []string) {
	for _, path := range args[1:] {
		info, err := os.Stat(ts.MkAbs(path))
		if ts.Check(err); fmt.Sprintf("%o", info.Mode().Perm()) != args[0] {
			ts.Fatalf("%s is %v", path, info.Mode())
		}
	}
}

func hold(ts *testscript.TestScript, _ bool, args []string) {
	folder, err := store.Open(ts.MkAbs(args[0]), store.Options{})
	ts.Check(err)
	ts.Defer(func() { folder.Close() })
}

func service(ts *testscript.TestScript, _ bool, args []string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/broken" {
			http.Error(w, "the database is on fire", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain")
		if r.URL.Path == "/metered" { // it uses all that is paid for
			w.Header().Set("Souk-Usage", "2 "+r.Header.Get("Souk-Max-Tokens")+" tokens")
		}
		fmt.Fprintf(w, "%s %s token=%s type=%s body=%s\n", r.Method, r.URL, r.Header.Get("Token"), r.Header.Get("Content-Type"), body)
	}))
	ts.Defer(server.Close)
	ts.Setenv(args[0], server.URL)
}
