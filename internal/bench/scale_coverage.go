package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/internal/api"
)

// coverageRows says how much of what the program has the script times or excuses, and
// names the rest on standard error.
func coverageRows(l *lab, acts []act) (rows []row) {
	var script string
	for _, a := range acts {
		for _, s := range a.steps {
			if what, _, _ := strings.Cut(s.text, ": "); s.mark != untimed {
				script += "\n" + what + " \n"
			}
		}
	}
	var tools, views []string
	for _, op := range api.ForAgents {
		tools = append(tools, "tool "+op.Name)
	}
	for _, view := range pageViews {
		views = append(views, "view "+view.name)
	}
	for _, kind := range []struct {
		name string
		all  []string
	}{{"commands", l.commands()}, {"MCP tools", tools}, {"HTTP routes", l.routes()}, {"page views", views}} {
		covered := 0.0
		for _, name := range kind.all {
			pattern := wildcard.ReplaceAllString(regexp.QuoteMeta(name), `[^/ ]+`)
			if regexp.MustCompile(pattern + `[ ?/]`).MatchString(script) {
				covered++
			} else {
				fmt.Fprintf(os.Stderr, "scale.txt neither times nor excuses %q\n", name)
			}
		}
		rows = append(rows, report(kind.name+" timed or excused, of all", "names", covered, float64(len(kind.all))).atLeast(1))
	}
	return rows
}

var (
	wildcard     = regexp.MustCompile(`\\\{\w+\\\}`)
	helpedName   = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	pathInSource = regexp.MustCompile(`"(?:[A-Z]+ )?(/[\w@.{}/-]+)"|Prefix\+"(\w[\w{}/]+)"|first == "(\w+)"`)
)

// commands asks the program's help for those under a command.
func (l *lab) commands(under ...string) (all []string) {
	help, err := exec.CommandContext(l.ctx, l.program(), append(slices.Clone(under), "--help")...).Output()
	l.check(err)
	_, listed, _ := strings.Cut(string(help), "Usage:")
	for _, found := range helpedName.FindAllStringSubmatch(listed, -1) {
		path := append(slices.Clone(under), found[1])
		all = append(append(all, "souk "+strings.Join(path, " ")), l.commands(path...)...)
	}
	return all
}

// routes returns what looks like a path in the source of the fronts, which route in several ways.
func (l *lab) routes() (all []string) {
	root, err := exec.CommandContext(l.ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	l.check(err)
	for _, pattern := range []string{"internal/front/*/*.go", "protocol/ahp/*.go"} {
		for _, file := range sure(filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), pattern))) {
			if strings.HasSuffix(file, "_test.go") || filepath.Base(filepath.Dir(file)) == "control" { // which carries the commands
				continue
			}
			source, err := os.ReadFile(file)
			l.check(err)
			for _, found := range pathInSource.FindAllStringSubmatch(string(source), -1) {
				all = append(all, "/"+strings.Trim(found[1]+found[2]+found[3], "/"))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
