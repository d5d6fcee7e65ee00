package hypercall

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// The AHP server's tests cover the rest of the translation.

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startAgent returns a provider, a node that trusts it as "shop", and the URL of that node's agent.
func startAgent(t testing.TB, grants access.Grants) (provider, consumer *node.Node, url string) {
	open := func(peers ...string) *node.Node {
		n, err := node.Open(t.Context(), node.Config{Dir: t.TempDir(), Network: "test", Listen: []string{networktest.Loopback}, Peers: peers})
		check(t, err)
		t.Cleanup(func() { n.Close() })
		return n
	}
	provider = open()
	echo := tool.HandlerFunc(func(_ context.Context, w tool.Writer, r *tool.Request) error {
		w.SetFreshness(tool.Freshness{MaxAge: 5})
		_, err := w.Write(r.Params)
		return err
	})
	check(t, provider.Share(tool.Tool{Name: "look", Public: true, Safe: true, Params: `{"properties":{"n":{"type":"integer"}}}`, Handler: echo}))
	check(t, provider.Share(tool.Tool{Name: "lock", Public: true, Handler: echo}))
	check(t, provider.Share(tool.Tool{Name: "wipe", Public: true, Handler: echo}))
	consumer = open(provider.Addrs()...)
	check(t, consumer.Reputation().Trust(provider.Key(), "shop"))
	_, err := consumer.Agents().Add("helper", &grants)
	check(t, err)
	agent, err := consumer.Agent("helper")
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ServeAgent(w, r, agent) })
	server := serve.Start(listener, nil, handler, networktest.Log(t))
	t.Cleanup(func() { server.Close(context.Background()) })
	return provider, consumer, "http://" + listener.Addr().String()
}

func TestAnAgentsHypercall(t *testing.T) {
	provider, consumer, url := startAgent(t, access.Grants{Tools: []string{"lo*"}})
	networktest.Eventually(t, "the tools are listed", func() bool { return len(consumer.Discovery().Known("look")) > 0 })
	for _, test := range []struct {
		method, path string
		status       int
		words        string
	}{
		{"GET", "look?n=3&m=3", 200, `{"m":"3","n":3}`},
		{"GET", "look@shop?n=3", 200, `{"n":3}`},
		{"POST", "look@" + provider.Key().String() + "?n=3", 200, `{"n":3}`},
		{"POST", "lock", 200, `{}`},
		{"GET", "lock", 405, "POST"},
		{"GET", "wipe", 403, "may not call"},
		{"POST", "wipe", 403, "may not call"},
		{"GET", "look@nobody", 404, "not a key"},
		{"GET", "loko", 404, `"look"`},
		{"POST", url + "/tool/look", 403, "--url"},
		{"POST", "", 400, "name"},
	} {
		request, _ := http.NewRequest(test.method, url+Prefix+test.path, nil)
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != test.status || !strings.Contains(string(body), test.words) || strings.Contains(response.Header.Get("Cache-Control"), "public") {
			t.Errorf("%s %s gives %d %s", test.method, test.path, response.StatusCode, body)
		}
	}
	calls := 0
	for _, err := range consumer.Ledger().Rows(store.Filter{Agent: "helper", With: provider.Key()}) {
		check(t, err)
		calls++
	}
	if calls != 4 {
		t.Errorf("the ledger has %d of the agent's calls", calls)
	}
}

func TestHowLongAResultIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for contentType, wait := range map[string]time.Duration{"text/plain": maxHold, "text/event-stream; charset=utf-8": 0} {
			w := httptest.NewRecorder()
			out := &response{w: w, r: httptest.NewRequest("POST", "/tool/x", nil), shared: false}
			out.SetContentType(contentType)
			sent := func() string { out.mu.Lock(); defer out.mu.Unlock(); return w.Body.String() }
			if io.WriteString(out, "a"); (sent() == "") != (wait > 0) {
				t.Errorf("%s: at first %q is sent", contentType, sent())
			}
			time.Sleep(wait)
			synctest.Wait()
			if io.WriteString(out, "b"); sent() != "ab" || !w.Flushed || !strings.Contains(w.Header().Get("Trailer"), ahp.HeaderReceipt) {
				t.Errorf("%s: in the end %q is sent", contentType, sent())
			}
		}
	})
}

func TestATrailersProblemSaysHowToFetchTheResult(t *testing.T) {
	w, r := httptest.NewRecorder(), httptest.NewRequest("POST", Prefix+"paid", nil)
	r.Header.Set("TE", "trailers")
	out := &response{w: w, r: r, contentType: "text/event-stream"}
	out.Write([]byte("begun"))
	lost := protocol.OutcomeUnknown.Errorf("lost").WithHint("send it again")
	lost.CallID = "stl_1"
	out.finish(nil, lost)

	text, err := protocol.Base64.DecodeString(w.Result().Trailer.Get(ahp.HeaderProblem))
	check(t, err)
	var got protocol.Problem
	if check(t, protocol.Decode(text, &got)); got.CallID != lost.CallID || got.Hint != lost.Hint {
		t.Errorf("the trailer has %s", text)
	}
}

func TestAQueryIsTypedByTheSchema(t *testing.T) {
	for schema, want := range map[string]string{
		``: `"3"`, `true`: `"3"`, `{"properties":{"n":{}}}`: `"3"`, `{"$ref":"#"}`: `"3"`,
		`{"properties":{"n":{"type":["string","number"]}}}`:                                    `"3"`,
		`{"properties":{"n":{"enum":["3"]}},"additionalProperties":{"type":"integer"}}`:        `"3"`,
		`{"properties":{"n":{"enum":[1,3]}}}`:                                                  `3`,
		`{"properties":{"n":{"anyOf":[{"type":"integer"},{"type":"null"}]}}}`:                  `3`,
		`{"additionalProperties":{"type":"number"}}`:                                           `3`,
		`{"$ref":"#/$defs/a%20b","$defs":{"a b":{"properties":{"n":{"type":"integer"}}}}}`:     `3`,
		`{"allOf":[{"type":"number"}],"properties":{"n":{"$ref":"#/allOf/0"},"m":{"$ref":4}}}`: `3`,
	} {
		if got, err := ahp.ParseQuery("n=3", ReadSchema([]byte(schema)).value); err != nil || string(got) != `{"n":`+want+`}` {
			t.Errorf("%s gives %s: %v", schema, got, err)
		}
	}
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"properties":{"n":{"anyOf":[{"$ref":"#/properties/n"},{"type":"array"}]}}}`, "[1]")
	f.Fuzz(func(t *testing.T, schema, text string) {
		if value := ReadSchema([]byte(schema)).value("n", text); value != nil && !value.IsValid() {
			t.Errorf("%q is not JSON", value)
		}
	})
}
