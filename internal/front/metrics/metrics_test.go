package metrics

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func TestMetricsAndHealth(t *testing.T) {
	m := New()
	n, err := node.Open(t.Context(), node.Config{InMemory: true, Listen: []string{networktest.Loopback}, Watch: m.Count})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	handler := m.Handler(n, true)
	get := func(h http.Handler, url string, status int, lines ...string) string {
		t.Helper()
		w := httptest.NewRecorder()
		if h.ServeHTTP(w, httptest.NewRequest("GET", url, nil)); w.Code != status {
			t.Errorf("%s gives %d: %s", url, w.Code, w.Body)
		}
		for _, line := range lines {
			if !strings.Contains("\n"+w.Body.String(), "\n"+line+"\n") {
				t.Errorf("%s lacks %s", url, line)
			}
		}
		return w.Body.String()
	}
	for name, failure := range map[string]error{"secret-good": nil, "secret-bad": tool.Errorf("secret")} {
		err := n.Share(tool.Tool{Name: name, Handler: tool.HandlerFunc(func(context.Context, tool.Writer, *tool.Request) error {
			get(handler, "http://localhost/metrics", 200, `souk_calls_running{role="provider"} 1`, `souk_calls_running{role="consumer"} 1`)
			return failure
		})})
		if err != nil {
			t.Fatal(err)
		}
		n.Call(t.Context(), node.Request{Tool: name})
	}
	for i := range 100 {
		m.Count(call.Ended{Role: store.Consumer, Failure: protocol.Kind(fmt.Sprint("secret-", i))})
	}
	text := get(handler, "http://localhost/metrics", 200,
		`souk_calls_total{outcome="ok",role="provider"} 1`, `souk_calls_total{outcome="tool-failed",role="provider"} 1`,
		`souk_calls_total{outcome="ok",role="consumer"} 1`, `souk_calls_total{outcome="tool-failed",role="consumer"} 1`,
		`souk_calls_total{outcome="other",role="consumer"} 100`, `souk_call_duration_seconds_count{role="provider"} 2`,
		`souk_calls_running{role="provider"} 0`, `souk_tools{state="up"} 2`, `souk_peers{path="direct"} 0`,
		"souk_approvals_waiting 0", "souk_healthy 1")
	if strings.Contains(text, "secret") || strings.Contains(text, n.Key().String()) {
		t.Errorf("the metrics tell too much:\n%s", text)
	}

	get(handler, "http://localhost/healthz", 200, "ok")
	get(handler, "http://localhost/debug/pprof/", 404)
	get(handler, "http://rebound.example/metrics", 403)
	get(m.Handler(n, false), "http://pi.example/metrics", 200)
	n.Drain(t.Context())
	get(handler, "http://localhost/healthz", 503)
	get(handler, "http://localhost/metrics", 200, "souk_healthy 0")
}
