package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
)

// An mcpSite is an MCP server whose tools answer with their own names.
type mcpSite struct {
	*mcp.Server
	url  string
	down atomic.Bool
}

func newMCPSite(t *testing.T, tools ...string) *mcpSite {
	s := &mcpSite{Server: mcp.NewServer(&mcp.Implementation{Name: "sample", Version: "1"}, nil)}
	for _, name := range tools {
		s.add(name, `{"type":"object"}`)
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server }, nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *mcpSite) add(name, schema string) {
	s.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema)}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name}}}, nil
	})
}

type sharer struct {
	*Daemon
	t     *testing.T
	close func()
}

func startSharer(t *testing.T, dir, network string) *sharer {
	d, err := Start(t.Context(), Options{Dir: dir, Adjust: func(s *config.Settings) error {
		s.Listen, s.Network, s.AgentAddr = []string{"/ip4/127.0.0.1/tcp/0"}, network, "127.0.0.1:0"
		return nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	closed := false
	s := &sharer{d, t, func() {
		if !closed {
			closed = true
			d.Close()
		}
	}}
	t.Cleanup(s.close)
	return s
}

func (s *sharer) share(name string, entry config.Tool) api.SetState {
	s.t.Helper()
	if err := s.Share(s.t.Context(), name, entry); err != nil {
		s.t.Fatal(err)
	}
	return s.SetState(name)
}

func (s *sharer) shelved() string {
	var names []string
	for _, shared := range s.node.Shelf().Tools() {
		names = append(names, shared.Name)
	}
	return strings.Join(names, " ")
}

func (s *sharer) has(want string) {
	s.t.Helper()
	if got := s.shelved(); got != want {
		s.t.Fatalf("the shelf holds %q, not %q", got, want)
	}
}

func (s *sharer) comesToHave(want string) {
	s.t.Helper()
	for limit := time.Now().Add(30 * time.Second); s.shelved() != want && time.Now().Before(limit); {
		time.Sleep(10 * time.Millisecond)
	}
	s.has(want)
}

func (s *sharer) call(name, params string) (string, error) {
	result, err := s.node.Call(s.t.Context(), node.Request{Tool: name, Provider: s.node.Key(), Params: json.RawMessage(params)})
	if err != nil {
		return "", err
	}
	return string(result.Data), nil
}

func (s *sharer) answers(name, params, want string) {
	s.t.Helper()
	if got, err := s.call(name, params); got != want || err != nil {
		s.t.Errorf("%s gave %q, %v; want %q", name, got, err, want)
	}
}

func TestASetThroughItsLife(t *testing.T) {
	site, other, dir := newMCPSite(t, "a", "b", "c"), newMCPSite(t, "a"), t.TempDir()
	s := startSharer(t, dir, "")
	state := s.share("x", config.Tool{MCPURL: site.url, Only: []string{"A", "x.b", "d"}})
	if s.has("x.a x.b"); !slices.Equal(state.Skipped, []string{`the server has no "d"; it has a, b, c`}) {
		t.Errorf("skipped: %q", state.Skipped)
	}
	s.answers("x.b", "{}", "b")
	if _, err := s.call("x.c", "{}"); !errors.Is(err, protocol.NotFound) {
		t.Errorf("a tool that --only leaves out gave %v", err)
	}
	site.add("d", `{"type":"object"}`)
	site.RemoveTools("a")
	s.comesToHave("x.b x.d")

	s.close()
	site.down.Store(true)
	s = startSharer(t, dir, "")
	if s.has(""); s.SetState("x").Down == nil {
		t.Error("a server that is down has no trouble")
	}
	site.down.Store(false)
	s.comesToHave("x.b x.d")

	s.share("X", config.Tool{MCPURL: other.url})
	s.has("X.a")
	s.share("x", config.Tool{URL: site.url})
	s.has("x")
	s.share("x", config.Tool{MCPURL: site.url})
	s.has("x.b x.c x.d")
	if err := s.Unshare("x"); err != nil {
		t.Fatal(err)
	}
	s.has("")
	s.close()
	if c, _ := startSharer(t, dir, "").Config(); len(c.Tools) > 0 {
		t.Errorf("the settings still have %v", c.Tools)
	}
}

func TestNamesThatClash(t *testing.T) {
	site, e, f := newMCPSite(t, "a", "b-c", "b_c", "d", "y.e", "what?"), newMCPSite(t, "e"), newMCPSite(t, "f")
	s := startSharer(t, t.TempDir(), "")
	s.share("x.a", config.Tool{URL: site.url})
	s.share("x.y", config.Tool{MCPURL: e.url})
	if state := s.share("x", config.Tool{MCPURL: site.url}); len(state.Skipped) != 4 || !slices.Equal(state.Tools, []string{"x.b-c", "x.d"}) {
		t.Errorf("the share has %+v", state)
	}
	s.answers("x.y.e", "{}", "e")
	s.share("x.d", config.Tool{MCPURL: f.url})
	for _, err := range []error{s.Share(t.Context(), "x.d", config.Tool{URL: site.url}), s.Share(t.Context(), "X.B_C", config.Tool{URL: site.url}), s.Unshare("x.b-c")} {
		if !errors.Is(err, protocol.Conflict) {
			t.Errorf("a change to another share's tool gave %v", err)
		}
	}
	s.has("x.a x.b-c x.d x.d.f x.y.e")
	if err := s.Unshare("x"); err != nil {
		t.Fatal(err)
	}
	s.has("x.a x.d.f x.y.e")
}

func TestSetsInAMove(t *testing.T) {
	site, late := newMCPSite(t, "a"), newMCPSite(t, "a")
	late.down.Store(true)
	s, market := startSharer(t, t.TempDir(), ""), startSharer(t, t.TempDir(), "bazaar")
	invitation, err := control.Do(t.Context(), market.dir, api.Invite, api.InviteRequest{Uses: 1, Expires: "1h"})
	if err != nil {
		t.Fatal(err)
	}
	join := func(consent bool) error {
		_, err := control.Do(t.Context(), s.dir, api.Join, api.JoinRequest{Token: invitation.Token, ShareTools: consent, Wait: "10s"})
		return err
	}
	s.share("late", config.Tool{MCPURL: late.url, Public: true})
	if err := join(false); !errors.Is(err, protocol.Conflict) {
		t.Fatalf("joining with a server that is down needed no consent: %v", err)
	}
	s.share("members", config.Tool{MCPURL: site.url})
	s.share("public", config.Tool{MCPURL: site.url, Public: true})
	if err := join(true); err != nil {
		t.Fatal(err)
	}
	s.has("public.a")
	s.answers("public.a", "{}", "a")
	site.add("b", `{"type":"object"}`)
	late.down.Store(false)
	s.comesToHave("late.a public.a public.b")

	if err := errors.Join(s.node.Leave(t.Context()), s.Moved()); err != nil {
		t.Fatal(err)
	}
	s.comesToHave("late.a members.a members.b public.a public.b")
	s.answers("members.b", "{}", "b")
}

func TestASchemaNeverCostsTheTool(t *testing.T) {
	site := newMCPSite(t)
	schemas := map[string]string{
		"draft7":    `"$schema":"http://json-schema.org/draft-07/schema#","definitions":{"s":{"type":"string"}},"properties":{"s":{"$ref":"#/definitions/s"},"t":{"items":[{"type":"string"}]}}`,
		"draft4":    `"$schema":"http://json-schema.org/draft-04/schema#","properties":{"s":{"type":"string"},"n":{"minimum":0,"exclusiveMinimum":true}}`,
		"lookahead": `"properties":{"s":{"type":"string","pattern":"^(?!x)","maxLength":9}}`,
		"remote":    `"properties":{"s":{"type":"string"},"r":{"$ref":"other.json"}}`,
		"loop":      `"properties":{"s":{"type":"string"}},"allOf":[{"$ref":"#"}]`,
		"type":      `"properties":{"s":{"type":"str"}}`,
		"huge":      fmt.Sprintf(`"properties":{"s":{"type":"string","description":%q}}`, strings.Repeat("x", 70_000)),
	}
	for name, schema := range schemas {
		site.add(name, `{"type":"object","required":["s"],`+schema+`}`)
	}
	s := startSharer(t, t.TempDir(), "")
	s.share("x", config.Tool{MCPURL: site.url})
	for name := range schemas {
		s.answers("x."+name, `{"s":"a"}`, name)
		if _, err := s.call("x."+name, `{}`); !errors.Is(err, protocol.InvalidParams) {
			t.Errorf("%s without its argument gave %v", name, err)
		}
	}
	for name, params := range map[string]string{"x.draft7": `{"s":1}`, "x.lookahead": `{"s":"far too long"}`} {
		if _, err := s.call(name, params); !errors.Is(err, protocol.InvalidParams) {
			t.Errorf("%s with %s gave %v", name, params, err)
		}
	}
}

func TestARealServersSchemasAreKept(t *testing.T) {
	s := startSharer(t, t.TempDir(), "")
	state := s.share("all", config.Tool{MCP: true, Command: interop.Node(t, "everything_loopback.mjs", "stdio")})
	if len(state.Tools) < 10 || len(state.Skipped) > 0 {
		t.Fatalf("the share has %+v", state)
	}
	for _, shared := range s.node.Shelf().Tools() {
		if !strings.Contains(shared.Params, "draft-07") {
			t.Errorf("%s has the schema %s", shared.Name, shared.Params)
		}
	}
	s.answers("all.get-sum", `{"a":2,"b":3}`, "The sum of 2 and 3 is 5.")
}

func TestAToolThatWasLeftOutIsSharedOnceItsNameIsFree(t *testing.T) {
	site, s := newMCPSite(t, "a", "b"), startSharer(t, t.TempDir(), "")
	s.share("x.a", config.Tool{URL: site.url})
	if state := s.share("x", config.Tool{MCPURL: site.url}); len(state.Skipped) != 1 {
		t.Fatalf("skipped: %q", state.Skipped)
	}
	if err := s.Unshare("x.a"); err != nil {
		t.Fatal(err)
	}
	s.has("x.a x.b")
	s.answers("x.a", "{}", "a")
}
