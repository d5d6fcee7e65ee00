package souk

import (
	"os/exec"
	"strings"
	"testing"
)

const module = "github.com/souk/souk/"

// layers lists the packages from the top down. A package may import those in the
// folder of its own entry, and those of lower layers.
var layers = [][]string{
	{"cmd", "examples", "internal/bench"},
	{"internal/daemon", "internal/demo", "internal/sim", "examples/home/device"},
	{"internal/front", "internal/backend"},
	{"internal/api"},
	{"internal/doctor", "internal/backup", "internal/service"},
	{"internal/config"},
	{"node", "internal/textfile", "internal/chatlimit"},
	{"node/hub"},
	{"node/mail", "node/task", "node/negotiate", "node/gateway", "node/gateway/stall"},
	{"node/call"},
	{"node/gateway/via"},
	{"node/gateway/cargo"},
	{"node/gateway/link"},
	{"discovery", "reputation", "node/replica", "node/access", "node/pay", "node/deal"},
	{"node/network", "node/replay"},
	{"store"},
	{"node/work"},
	{"protocol", "internal/interop"},
}

// layerOf returns the longest entry that holds a package, and its depth.
func layerOf(pkg string) (entry string, depth int) {
	for i, layer := range layers {
		for _, e := range layer {
			inside := pkg == e || e != "node" && strings.HasPrefix(pkg, e+"/")
			if inside && len(e) > len(entry) {
				entry, depth = e, i
			}
		}
	}
	return entry, depth
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v", args, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsRunDownward(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		pkg, inModule := strings.CutPrefix(paths[0], module)
		if !inModule || len(paths) == 1 {
			continue
		}
		entry, depth := layerOf(pkg)
		if entry == "" && pkg != "docs/vectors" {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, path := range paths[1:] {
			imported, ours := strings.CutPrefix(path, module)
			if e, d := layerOf(imported); ours && e != entry && d <= depth {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
			if (entry == "protocol" || entry == "reputation") && (path == "net" || path == "os" || strings.HasSuffix(path, "/network")) {
				t.Errorf("%s imports %s", pkg, path)
			}
		}
	}
}

func TestLibraryLinksNoFrontsLibrary(t *testing.T) {
	for _, path := range goList(t, "-deps", "./node") {
		for _, banned := range []string{"modelcontextprotocol", "paho", "cobra", "go-toml", module + "internal/"} {
			if strings.Contains(path, banned) {
				t.Errorf("importing node links %s", path)
			}
		}
	}
}
