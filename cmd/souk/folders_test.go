package main

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/store"
)

// In keptFolders, NAME.tar.gz is a node's folder as a release wrote it, and NAME.txtar says what
// every later one must find in it. The names sort by age.
const keptFolders = "testdata/folders"

var writeFolder = flag.String("write-folder", "", "write "+keptFolders+"/NAME.tar.gz, which must not exist")

func runFolderScripts(t *testing.T, scripts []string, vars ...string) {
	kept, _ := filepath.Abs(keptFolders)
	testscript.Run(t, testscript.Params{
		Files: scripts,
		Setup: func(env *testscript.Env) error {
			env.Vars = slices.Concat(env.Vars, vars, []string{"KEPT=" + kept, "GORACE=" + os.Getenv("GORACE")})
			env.Defer(func() {
				if err := stopNodesUnder(env.WorkDir); err != nil {
					t.Error(err)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"on": on, "exits": exits, "until": until, "json": hasMember, "keep": keep, "register": register,
		},
	})
}

func keptArchives(t *testing.T) []string {
	archives, _ := filepath.Glob(keptFolders + "/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("no folder is kept")
	}
	return archives
}

// The nodes run in a network namespace, since they dial the addresses that they remember.
func TestTheFoldersOfEarlierReleasesOpenWhole(t *testing.T) {
	if os.Getenv("CI") != "true" && exec.Command("unshare", "--net", "true").Run() != nil {
		t.Skip("a network namespace needs root on Linux")
	}
	var scripts []string
	for _, archive := range keptArchives(t) {
		scripts = append(scripts, strings.TrimSuffix(archive, ".tar.gz")+".txtar")
	}
	runFolderScripts(t, scripts)
}

func TestWriteAFolderToKeep(t *testing.T) {
	if *writeFolder == "" {
		t.Skip("give -write-folder NAME")
	} else if _, err := os.Stat(filepath.Join(keptFolders, *writeFolder+".tar.gz")); err == nil {
		t.Fatal("that folder is kept already; if no release has it, delete it first")
	}
	mint, lnd := interop.StartMint(t, interop.MintOptions{AutoPay: true}), interop.StartLightning(t)
	runFolderScripts(t, []string{keptFolders + "/write.txtar"}, "NAME="+*writeFolder, "MINT="+mint.URL, "ECASH="+mint.Token(21), "MORE_ECASH="+mint.Token(200),
		"FAR_LND="+lnd.B.URL, "FAR_MACAROON="+lnd.B.MacaroonFile, "FAR_CERT="+lnd.B.CertFile,
		"LND="+lnd.A.URL, "MACAROON="+lnd.A.MacaroonFile, "CERT="+lnd.A.CertFile, "INVOICE="+lnd.B.Invoice(t, 21_000))
}

func TestTheNewestKeptFolderHasSomethingOfEverything(t *testing.T) {
	needsUnixTools(t)
	must := func(text []byte, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err, string(text))
		}
		return string(text)
	}
	archives, dir := keptArchives(t), t.TempDir()
	must(exec.Command("tar", "-xzf", archives[len(archives)-1], "-C", dir).CombinedOutput())

	var all strings.Builder // of names and values
	_, table, _ := strings.Cut(must(os.ReadFile("../../docs/config.md")), "| File | Holds |")
	table, _, _ = strings.Cut(table, "\n\n")
	files := regexp.MustCompile("(?m)(?:^\\| |`, )`([^`]+)").FindAllStringSubmatch(regexp.MustCompile(`(?m) \| .*$`).ReplaceAllString(table, ""), -1)
	for _, file := range files {
		if _, err := os.Stat(filepath.Join(dir, file[1])); err != nil && !strings.HasSuffix(file[1], ".sock") {
			t.Errorf("the folder lacks the file %s", file[1])
		}
		text, _ := os.ReadFile(filepath.Join(dir, file[1]))
		all.Write(text)
	}

	st, err := store.Open(dir, store.Options{Lean: true})
	must(nil, err)
	defer st.Close()
	for item, err := range st.Scan(store.Range{}) {
		fmt.Fprintf(&all, "\n%s %s", item.Name, must(item.Value, err))
	}
	if path := regexp.MustCompile(`/(tmp|root|home|Users|var/folders)/.{0,40}`).FindString(all.String()); path != "" {
		t.Errorf("the folder tells of the machine that wrote it: %q", path)
	}

	excused := strings.Fields(regexp.MustCompile("#.*").ReplaceAllString(must(os.ReadFile(keptFolders+"/lacking.txt")), ""))
	prefixes := storedPrefixes(t)
	for _, prefix := range prefixes {
		if !strings.Contains(all.String(), "\n"+prefix) && !slices.Contains(excused, prefix) {
			t.Errorf("the folder has nothing under %s: add to write.txtar, and write one with -write-folder", prefix)
		}
	}
	if len(files) < 10 || len(prefixes) < 50 {
		t.Errorf("only %d files and %d prefixes were looked for", len(files), len(prefixes))
	}
}

// storedPrefixes finds the constants that look like keys, in the sources that use the store.
func storedPrefixes(t *testing.T) (found []string) {
	key := regexp.MustCompile(`(?:=|return|[pP]refix:|Key:|Next\w*\() *"(/[a-z]\w*/[a-z/-]*)"`)
	for _, root := range []string{"store", "node", "discovery", "reputation"} {
		err := filepath.WalkDir("../../"+root, func(path string, _ fs.DirEntry, err error) error {
			if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, unread := os.ReadFile(path)
			if root == "store" || strings.Contains(string(source), `souk/store"`) {
				for _, match := range key.FindAllStringSubmatch(string(source), -1) {
					found = append(found, match[1])
				}
			}
			return cmp.Or(err, unread)
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
