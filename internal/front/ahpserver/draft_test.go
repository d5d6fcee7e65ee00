package ahpserver

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func TestTheManifestLeadsToEverythingElse(t *testing.T) {
	s := startSite(t, "open")
	s.share(tool.Tool{Name: "sum", Public: true, Safe: true, Params: `{"type":"object","properties":{"n":{"type":"integer","maximum":4711}}}`}, nil)
	m := decode[object](s.want(200, `"rails":[`, "GET /.well-known/ahp.json", ""))
	if m["ahp"] != "1" || m["principal"] != s.Key().String() || m["keys"].(object)["sign"] != s.Key().String() {
		t.Errorf("the manifest is %v", m)
	}
	s.want(200, `"path":"/tool/sum"`, "GET "+m["tools"].(string), "")
	s.want(200, `"path":"/tool/sum"`, "GET "+m["search"].(string)+"?q=sum", "")
	s.want(200, `"ratings":[]`, "GET "+m["reputation"].(string), "")
	described := s.want(200, `"openapi":"3.1.`, "GET "+m["openapi"].(string), "").body
	if strings.Count(described, "4711") != 1 || strings.Count(described, `"#/components/schemas/sum.params`) != 2 {
		t.Errorf("GET and POST do not share one description of the parameters: %s", described)
	}
}

func TestLargeParametersStayOutOfTheURL(t *testing.T) {
	s := startSite(t, "open")
	s.share(tool.Tool{Name: "echo", Public: true, Safe: true}, nil)
	word := strings.Repeat("x", 8<<10)
	handler := New(Config{Node: s.Node, Owns: func(string) bool { return true }})
	strict := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.RequestURI) > len(word) {
			t.Errorf("the client asked for a URL of %d bytes", len(r.RequestURI))
		}
		handler.ServeHTTP(w, r)
	}))
	defer strict.Close()
	client := startNode(t, "")
	if _, err := client.Call(t.Context(), node.Request{Tool: strict.URL + "/tool/echo?word=" + word}); !errors.Is(err, protocol.TooLarge) {
		t.Errorf("a URL that is too long gives %v", err)
	}
	result := must(client.Call(t.Context(), node.Request{Tool: strict.URL + "/tool/echo", Params: object{"word": word}}))
	if result.Receipt.RequestHash != s.want(200, word, "GET /tool/echo?word="+word, "").receipt().RequestHash {
		t.Error("by GET it is another request")
	}
}

func TestAListingHasTheReliabilityThatTheNodeMeasured(t *testing.T) {
	s := startSite(t, "open")
	s.share(tool.Tool{Name: "moody", Public: true}, func(_ context.Context, _ tool.Writer, r *tool.Request) error {
		if r.HasBody {
			return tool.Errorf("no")
		}
		return nil
	})
	for _, body := range []string{"", "", "", "fail"} {
		s.send("POST /tool/moody", body)
	}
	got := decode[[]struct {
		Reliability ahp.Reliability `json:"reliability"`
	}](s.want(200, `"average_time_ms":`, "GET /tools", ""))[0].Reliability
	if got.Calls != 4 || got.SuccessRate != 0.75 {
		t.Errorf("the listing has %+v", got)
	}
}
