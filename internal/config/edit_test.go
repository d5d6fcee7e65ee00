package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/souk/souk/protocol"
)

func set(key string, values ...string) func(dir string) error {
	return func(dir string) error {
		return EditSettings(dir, func(s *Settings) error { return s.Set(key, values) })
	}
}

func save(name string, t *Tool) func(dir string) error {
	return func(dir string) error { return SaveTool(dir, name, t, func() error { return nil }) }
}

func contents(t *testing.T, dir string) string {
	t.Helper()
	text, err := os.ReadFile(Path(dir))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var cat = &Tool{Command: []string{"cat"}}

func TestEditsKeepEverythingElse(t *testing.T) {
	with := func(oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(sample) }
	const catTable = "[tools.cat]\ncommand = ['cat']\n"
	for name, test := range map[string]struct {
		before string
		edit   func(dir string) error
		after  string
	}{
		"change a setting": {sample, set("name", "pi"), with(`"Café"`, `'pi'`)},
		"the same value":   {sample, set("name", "Café"), sample},
		"add a setting":    {sample, set("network", "bazaar"), with("port\n]\n", "port\n]\nnetwork = 'bazaar'\n")},
		"unset":            {sample, set("name"), with("name = \"Café\" # as others see it\n", "")},
		"change a list": {sample, set("listen", "/ip6/::1/tcp/0"), with(
			"listen = [\n  # loopback only\n  \"/ip4/127.0.0.1/tcp/0\", # any port\n]\n", "# loopback only\nlisten = ['/ip6/::1/tcp/0'] # any port\n")},
		"another case":      {"NAME = 'a'\n", set("Name", "b"), "name = 'b'\n"},
		"no final newline":  {"name = 'a'\n# end", set("network", "b"), "name = 'a'\nnetwork = 'b'\n# end\n"},
		"the first setting": {"# Cat.\n" + catTable, set("name", "a"), "name = 'a'\n\n# Cat.\n" + catTable},
		"mend a bad value":  {"\nlog_level = 'loud'\n", set("log_level", "warn"), "\nlog_level = 'warn'\n"},

		"add a tool": {sample, save("cat", cat), sample + "\n" + catTable},
		"replace a tool": {sample, save("Upper", &Tool{About: "Copies", Command: []string{"cat"}, Env: []string{"A=b"}}), with(
			"tools.upper", "tools.Upper", `"Turns text into capitals"`, "'Copies'", `["tr", "a-z", "A-Z"]`, "['cat']",
			"public = true", "env = [\n  'A=b'\n]")},
		"remove a tool":        {"name = 'a'\n\n" + catTable + "\n# Next.\n", save("CAT", nil), "name = 'a'\n\n# Next.\n"},
		"remove a broken tool": {"name = 'a'\n[tools.x]\n", func(dir string) error { return RemoveTool(dir, "x") }, "name = 'a'\n"},
		"a name with a dot":    {"\n", save("a.b", cat), "\n[tools.'a.b']\ncommand = ['cat']\n"},
		"dotted keys":          {"tools.cat.command = ['x']\nname = 'a'\n", save("cat", cat), "name = 'a'\n\n" + catTable},
	} {
		for ends, convert := range map[string]func(string) string{"LF": strings.Clone, "CRLF": crlf} {
			dir := folder(t, convert(test.before))
			if err := test.edit(dir); err != nil {
				t.Errorf("%s, %s: %v", name, ends, err)
			} else if got := contents(t, dir); got != convert(test.after) {
				t.Errorf("%s, %s:\n got %q\nwant %q", name, ends, got, convert(test.after))
			}
		}
	}
}

func TestAnEditSavesUTF8(t *testing.T) {
	for _, text := range []string{"\uFEFFname = 'é'\n", utf16(unicode.LittleEndian, "name = 'é'\n")} {
		dir := folder(t, text)
		if err := set("network", "b")(dir); err != nil || contents(t, dir) != "name = 'é'\nnetwork = 'b'\n" {
			t.Errorf("got %q, %v", contents(t, dir), err)
		}
	}
}

func TestARefusedEditChangesNothing(t *testing.T) {
	const inline = "tools = {cat = {command = ['cat']}}\n"
	for name, test := range map[string]struct {
		before string
		edit   func(dir string) error
		kind   protocol.Kind
	}{
		"a bad value":          {sample, set("listen", "nowhere"), protocol.Malformed},
		"an unknown key":       {sample, set("colour", "red"), protocol.Malformed},
		"two names":            {sample, set("name", "a", "b"), protocol.Malformed},
		"not UTF-8":            {sample, set("name", "caf\xe9"), protocol.Malformed},
		"a misspelt file":      {"nmae = 'a'\n", set("name", "b"), protocol.Malformed},
		"add to inline tools":  {inline, save("dog", cat), protocol.Conflict},
		"take from inline":     {inline, save("cat", nil), protocol.Conflict},
		"remove an absent one": {sample, func(dir string) error { return RemoveTool(dir, "cat") }, protocol.NotFound},
		"a failed commit": {sample, func(dir string) error {
			return SaveTool(dir, "cat", cat, func() error { return protocol.Limit })
		}, protocol.Limit},
	} {
		dir := folder(t, test.before)
		if err := test.edit(dir); !errors.Is(err, test.kind) || contents(t, dir) != test.before {
			t.Errorf("%s: got %v, and the file %q", name, err, contents(t, dir))
		}
	}
}

func TestEditsAtOnceLoseNothing(t *testing.T) {
	dir := t.TempDir()
	var editors sync.WaitGroup
	for i := range 10 {
		editors.Go(func() {
			if err := save(fmt.Sprint("t", i), cat)(dir); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	if c, err := Load(dir); err != nil || len(c.Tools) != 10 {
		t.Fatalf("got %d tools, %v", len(c.Tools), err)
	}
}

func TestAnEditKeepsALinkAndHidesSecrets(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs links and file modes")
	}
	dir, elsewhere := t.TempDir(), folder(t, sample)
	if err := errors.Join(os.Symlink(Path(elsewhere), Path(dir)), save("cat", cat)(dir)); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(Path(elsewhere))
	if err != nil || info.Mode().Perm() != 0o600 || !strings.Contains(contents(t, elsewhere), "[tools.cat]") {
		t.Fatalf("got %v, %v and %q", info, err, contents(t, elsewhere))
	}
}

// FuzzEdit checks that any file is refused with a cause or cut up without loss,
// and that an edit of it changes one thing and keeps the comments.
func FuzzEdit(f *testing.F) {
	f.Add(sample, "upper", "a\n\"\"\"b\\")
	f.Add(crlf(sample), "new tool", "a\r\nb\nc")
	f.Add("[tools]\na.command = ['x'] # c\n'b' = {url = 'y'}", "A", "#")
	f.Add("name = '''\n[tools.x]\n\n''' # c\n\n", "x", "")
	f.Fuzz(func(t *testing.T, text, name, value string) {
		before, err := decode("config.toml", []byte(text))
		if err != nil {
			if !errors.Is(err, protocol.Malformed) {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		before.check()
		if whole := string(before.doc.bytes()); strings.TrimRight(whole, "\r\n") != strings.TrimRight(text, "\r\n") {
			t.Fatalf("cut up and joined again, it is %q", whole)
		}
		reread := func(edited []byte) Config {
			after, err := decode("config.toml", edited)
			if err != nil {
				t.Fatalf("%q: %v", edited, err)
			}
			for _, p := range before.doc {
				if p.path == nil && !bytes.Contains(edited, bytes.TrimSpace(p.text)) {
					t.Fatalf("%q has lost %q", edited, p.text)
				}
			}
			return after.Config
		}

		want := before.Config
		want.Name = "fuzz"
		edited, err := before.withSettings(func(s *Settings) error { return s.Set("name", []string{"fuzz"}) })
		if (err == nil) != (want.Check() == nil) || err == nil && !reflect.DeepEqual(reread(edited), want) {
			t.Fatalf("setting the name gave %q, %v", edited, err)
		}

		entry := Tool{Command: []string{value}, Schema: value, Env: []string{value, value}}
		if edited, err := before.withTool(name, &entry); err == nil && !reflect.DeepEqual(reread(edited).Tools[name], entry) {
			t.Fatalf("saving the tool gave %q", edited)
		}
	})
}
