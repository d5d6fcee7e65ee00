package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/souk/souk/internal/interop"
)

func TestHome(t *testing.T) {
	interop.Node(t, "") // only to say what is missing, if anything
	t.Setenv("NODE_PATH", interop.Path("node_modules"))
	bin := t.TempDir()
	if printed, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin, "../../cmd/souk").CombinedOutput(); err != nil {
		t.Fatalf("build souk: %v\n%s", err, printed)
	}
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	var out strings.Builder
	run(interop.StartBroker(t, interop.BrokerOptions{}).URL, &out)
	want := `^before approval: .*"thermo.read".*
the assistant reads 26 degrees
the air conditioner is cooling from 26 to 24
the thermometer hears from the air conditioner: "cooling from 29.5 to 24"
the assistant is told too_warm \{"degrees":29.5\}
$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("got\n%s", &out)
	}
}
