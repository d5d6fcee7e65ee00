package souk

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// sources returns the text of the module's pages, Go tests and test scripts, by path.
func sources(t *testing.T) map[string]string {
	all := map[string]string{}
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "node_modules", "dist"}, entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(name, ".md"), strings.HasSuffix(name, "_test.go"), strings.HasSuffix(name, ".txtar"):
			text, err := os.ReadFile(name)
			all[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// matches returns the first group of each match.
func matches(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

func TestTheDocsCiteOnlyTestsThatExist(t *testing.T) {
	files, exists := sources(t), map[string]bool{}
	for name, text := range files {
		exists[name], exists[path.Base(name)] = true, true
		if path.Ext(name) == ".go" {
			for line := range strings.Lines(text) {
				if declared, found := strings.CutPrefix(line, "func "); found {
					function, _, _ := strings.Cut(declared, "(")
					exists[function] = true
				}
			}
		}
	}
	cited := 0
	for name, text := range files {
		if path.Ext(name) != ".md" {
			continue
		}
		for _, test := range matches(`\b((?:Test|Fuzz|Benchmark)[A-Z]\w*|[a-z0-9_/]+(?:\.txtar|_test\.go))\b`, text) {
			if cited++; !exists[test] {
				t.Errorf("%s cites %s, which does not exist", name, test)
			}
		}
	}
	if cited == 0 {
		t.Error("no page cites a test")
	}
}

// prose returns a page without its blocks of code.
func prose(page string) string {
	return regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(page, "")
}

// anchors returns those that GitHub makes of a page's headings.
func anchors(page string) (all []string) {
	dropped := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range matches(`(?m)^#+ (.+)$`, prose(page)) {
		all = append(all, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return all
}

func TestTheDocsLinksResolve(t *testing.T) {
	targets := map[string][]string{} // the anchors of each page
	files := sources(t)
	for name, text := range files {
		if path.Ext(name) == ".md" {
			targets[name] = anchors(text)
		}
	}
	for name := range targets {
		for _, link := range matches(`\]\(([^):]+)\)`, prose(files[name])) {
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(targets[target], anchor) {
				t.Errorf("%s links to %s, which does not exist", name, link)
			}
		}
	}
}
