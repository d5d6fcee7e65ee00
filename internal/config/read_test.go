package config

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
)

const sample = `# The node in the café.
name = "Café" # as others see it
listen = [
  # loopback only
  "/ip4/127.0.0.1/tcp/0", # any port
]

# Capitals.
[tools.upper] # the first one
about = "Turns text into capitals" # searched
# GNU or BSD
command = ["tr", "a-z", "A-Z"]
public = true

# The weather.
[tools.weather]
url = "http://localhost:8080/#top"
`

// folder makes a node's folder whose settings file holds text.
func folder(t *testing.T, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(Path(dir), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func utf16(order unicode.Endianness, text string) string {
	text, _ = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return text
}

func TestLoadReadsWhatEditorsSave(t *testing.T) {
	want := Config{
		Settings: Settings{Name: "Café", Listen: []string{"/ip4/127.0.0.1/tcp/0"}},
		Tools: map[string]Tool{
			"upper":   {About: "Turns text into capitals", Command: []string{"tr", "a-z", "A-Z"}, Public: true},
			"weather": {URL: "http://localhost:8080/#top"},
		},
	}
	for name, text := range map[string]string{
		"plain":            sample,
		"CRLF":             crlf(sample),
		"BOM":              "\uFEFF" + sample,
		"UTF-16LE":         utf16(unicode.LittleEndian, crlf(sample)),
		"UTF-16BE":         utf16(unicode.BigEndian, sample),
		"no final newline": strings.TrimSpace(sample),
		"another case":     strings.NewReplacer("name =", "NAME =", "[tools.w", "[Tools.w", "public", "Public").Replace(sample),
	} {
		if got, err := Load(folder(t, text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLoadWithNoFileGivesDefaults(t *testing.T) {
	c, err := Load(t.TempDir())
	want := Settings{
		Receipts: "notable", LogLevel: "info", Policy: "voice", AHPDirect: new(0.5), AHPUnknownGateway: new(0.25), AHPConsensus: new(0.0),
		GatewayFee: "2%", MaxGatewayFee: "10%", WithdrawAt: "1000", StopTimeout: "30s",
	}
	if err != nil || !reflect.DeepEqual(c.WithDefaults(), want) {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestThePolicyAndGatewaysReachTheNode(t *testing.T) {
	gateway := protocol.GenerateSigner().Key()
	c, err := Load(folder(t, "policy = 'AHP'\nahp_direct = 0\nahp_consensus = 4\ngateways = ['"+gateway.DID()+"']"))
	got := c.Node(".")
	if want := (reputation.AHP{UnknownGateway: 0.25, Consensus: 4}); err != nil || got.Policy != want || !reflect.DeepEqual(got.Gateways, []protocol.Key{gateway}) {
		t.Fatalf("got %+v and %v, %v", got.Policy, got.Gateways, err)
	}
}

func TestLoadNamesTheLineAndTheCause(t *testing.T) {
	const tool = "\n[tools.x]\ncommand = ['cat']\n"
	for _, test := range []struct{ text, detail, hint string }{
		{"\n\nnetwrok = 'a'", `line 3: there is no setting "netwrok"`, `did you mean "network"?`},
		{crlf("\n\nnetwrok = 'a'"), "line 3:", `"network"`},
		{"colour = 'red'", `line 1: there is no setting "colour"`, "the settings there are name, network"},
		{"[tool.x]\ncommand = ['cat']", `line 1: there is no setting "tool.x"`, `"tools"`},
		{tool + "pubic = true", `line 4: there is no setting "tools.x.pubic"`, `"public"`},
		{tool + "network = 'a'", "line 4:", "belongs above"},
		{"\nlisten = '/ip4/127.0.0.1/tcp/0'", "line 2: listen takes a list", ""},
		{"name = 3", "line 1: name takes text in quotes", ""},
		{tool + "public = 'yes'", "line 4: public takes true or false", ""},
		{"\nname =\u00a0'a'", "line 2: the character U+00A0", "type the space"},
		{"name\u00a0= 'a'", "line 1: the character U+00A0", "type the space"},
		{"name = “a”", "line 1: the character U+201C", "or quote again"},
		{"\nname = 'open", "line 2:", ""},
		{"\n# caf\xe9", "line 2:", ""},
		{"name = 'a'\nname = 'b'", "line 2:", ""},
		{"name = 'a'\nName = 'b'", `line 2: "Name" is given twice`, ""},
		{tool + "public = false\nPublic = true", "line 5:", ""},
		{"name = 'a'\nlisten = ['nowhere']", `line 2: "nowhere" is not a multiaddr`, "/ip4/"},
		{"\nlog_level = 'loud'", "line 2: log_level is", ""},
		{"\nstop_timeout = '11m'", "line 2: stop_timeout is from 0s to 10m", ""},
		{"\nstop_timeout = '30'", "line 2: stop_timeout is from 0s to 10m", ""},
		{"\nmetrics = '7689'", "line 2: metrics is a host and a port", ""},
		{"\npolicy = 'stars'", `line 2: the policy is voice or ahp, not "stars"`, ""},
		{"\nahp_direct = 1.5", "line 2: a discount is", ""},
		{"\nahp_unknown_gateway = nan", "line 2: a discount is", ""},
		{"\nahp_consensus = -1", "line 2: the steepness", ""},
		{"\nahp_direct = '0.5'", "line 2: ahp_direct takes a number", ""},
		{"\ngateways = ['shop']", `line 2: gateways takes whole keys: "shop"`, "ed25519:"},
		{"\nreceipts = 'some'", "line 2:", ""},
		{"\n[tools.x]", "line 2: tool \"x\": it takes either a command or a URL", ""},
		{"\ntools = {x = {}}", "line 2: tool \"x\"", ""},
		{tool + "timeout = '0s'", "timeout cannot be 0", ""},
		{tool + "timeout = '-1s'", "is not a duration", ""},
		{tool + "concurrency = -1", "cannot be negative", ""},
		{tool + "method = 'GET'", "are for a URL", ""},
		{tool + "public = true\nto = ['k']", "not both", ""},
		{"[tools.a-b]\ncommand = ['cat']\n[tools.a_b]\ncommand = ['cat']", "have one name", ""},
	} {
		_, err := Load(folder(t, test.text))
		if !errors.Is(err, protocol.Malformed) || !strings.Contains(err.Error(), test.detail) || !strings.Contains(protocol.ProblemOf(err).Hint, test.hint) {
			t.Errorf("%q: got %+v, want %q with the hint %q", test.text, protocol.ProblemOf(err), test.detail, test.hint)
		}
	}
}

func TestDigestFollowsMeaning(t *testing.T) {
	digest := func(text string) protocol.Hash {
		c, err := Load(folder(t, text))
		if err != nil {
			t.Fatal(err)
		}
		return c.Digest()
	}
	if digest("") != digest("# nothing\nlog_level = 'info'\npeers = []\n[tools]") {
		t.Error("spelling out the defaults changed the digest")
	}
	if digest(sample) == digest(sample+"safe = true") {
		t.Error("changing a tool kept the digest")
	}
}

func TestParseDuration(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "7d": 7 * day, "2w": 14 * day} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "d", "-1d", "-1s", "1.5d", "99999999w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	f.Add("8191w")
	f.Add("1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(d.String()); again != d || err != nil {
				t.Fatalf("%q is %v, which reads back as %v, %v", text, d, again, err)
			}
		}
	})
}
