package command

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/internal/backend/backendtest"
	"github.com/souk/souk/protocol"
)

// words splits a command line at spaces. In a word, ~ stands for a space.
func words(line string) []string {
	args := strings.Fields(line)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "~", " ")
	}
	return args
}

func TestPlaceholdersThatWouldRunAreRefused(t *testing.T) {
	for _, line := range []string{
		"", "{x}", "./bin/{x}", "ls -{x}", "ls --{x}", "ls -l{x}", "ls --{x}=1",
		"sh -c echo~{x}", "/bin/bash -lc {x}", "bash -euo pipefail -c echo~{x}", "bash -c -o pipefail {x}",
		"sh -c -- {x}", "sh {x}", "fish --command={x}", "python3.12 -c print({x})", "python -W ignore {x}", "python -m {x}",
		"perl -e 1; -e {x}", "ruby -ne {x}", "node --eval={x}", "node -p {x}", "deno eval {x}", "php -r {x}",
		"awk /{x}/", "awk -v a=1 -F , {x}", "sed s/{x}/y/", "sed -e p file -e {x}", "jq --arg a b .{x}",
		"env A=1 sh -c {x}", "env {x}", "timeout 5 {x}", "env -S sh~-c~{x}", "docker run image sh -c {x}",
		"ssh host echo {x}", "sqlite3 db {x}", "psql db -c {x}", "cmd.exe /c echo {x}", "pwsh -Command echo {x}", "pwsh -File {x}",
	} {
		if _, err := parseArguments(words(line)); !errors.Is(err, protocol.Malformed) {
			t.Errorf("%s: %v", line, err)
		}
	}
	for _, line := range []string{
		"echo {x}", "ls --color={x}", "java -Da={x}", "sh -c echo~$1 sh {x}", "sh -c echo~${x}~{{x}}", "sh script.sh -c {x}",
		"python3 tool.py {x}", "python3 -u tool.py --text {x}", "python -m json.tool {x}", "perl -e print {x}", "node tool.js -e {x}",
		"awk -v a={x} {print~a}", "awk {{print}} {x}", "sed s/a/b/ {x}", "jq --arg a {x} .[$a]", "grep python {x}",
		"env A={x} tool {y}", "timeout 5 sh -c echo~$1 sh {x}", "pwsh -File tool.ps1 {x}",
	} {
		if _, err := parseArguments(words(line)); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestValueCannotBecomeAnOption(t *testing.T) {
	for line, want := range map[string]string{ // "" for a refusal
		"ls {dash}":               "",
		"ls {negative}":           "",
		"ls {empty}{dash}":        "",
		"ls {empty}-l":            "",
		"ls {dash} --":            "",
		"env -- ls {dash}":        "",
		"tool -- ls {dash}":       "",
		"npm run x -- {dash}":     "",
		"sh -c ls~$1 -- {dash}":   "",
		"ls -- {dash} {negative}": "ls -- -l -5",
		"ls --hide={dash}":        "ls --hide=-l",
		"ls ./{dash} {spaces}":    "ls ./-l a~-l",
	} {
		a, err := parseArguments(words(line))
		if err != nil {
			t.Fatal(line, err)
		}
		got, err := a.expand(backendtest.Request(`{"dash":"-l","negative":-5,"empty":"","spaces":"a -l"}`, nil))
		if !slices.Equal(got, words(want)) || (want == "") != (backendtest.Told(err) != "") {
			t.Errorf("%s gave %q, %v", line, got, err)
		}
	}
}

func TestEnvironment(t *testing.T) {
	environ := []string{"PATH=/bin", "HOME=/home/a", "LC_ALL=C", "SECRET=1", "KEY=a=b", "EMPTY="}
	got, err := Environment(environ, []string{"KEY", "EMPTY", "HOME=/other", "NEW="})
	if want := []string{"PATH=/bin", "LC_ALL=C", "KEY=a=b", "EMPTY=", "HOME=/other", "NEW="}; !slices.Equal(got, want) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"UNSET", "", "=x", "A=\x00"} {
		if _, err := Environment(environ, []string{bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
