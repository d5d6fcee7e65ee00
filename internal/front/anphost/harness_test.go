package anphost_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/front/ahpserver"
	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/reputation"
)

const (
	mandate = `{"party":"Acme","agent":{"name":"Acme agent","declared_ai":true},"may_discuss":["price"],"may_disclose":[],"will_not_disclose":[],"offer_authority":"bind_with_human_approval"}`
	offer   = `{"currency":"USD","term_months":12,"expires_at":"2999-01-01T00:00:00Z","line_items":[{"description":"Seats","quantity":5,"unit":"seat","unit_price":10.005,"currency":"USD"}]}`
	sandbox = `{"target":{"sandbox":true},"envelope":` + mandate + `}`
	refused = `{"error":{"code":"refused","message":"this host refuses the request"},"protocol":"ANP/0.1"}` + "\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openNode(t *testing.T, dir string) *node.Node {
	n := must(node.Open(t.Context(), node.Config{Dir: dir, InMemory: dir == "", Listen: []string{networktest.Loopback}, Log: networktest.Log(t)}))
	t.Cleanup(func() { n.Close() })
	return n
}

// A site is a node behind its HTTP server.
type site struct {
	*node.Node
	t       *testing.T
	url     string
	honest  http.Handler
	handler atomic.Pointer[http.Handler]
}

func bareSite(t *testing.T, dir string) *site {
	s := &site{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load()).ServeHTTP(w, r) }))
	s.url = server.URL
	s.start(dir)
	t.Cleanup(server.Close)
	return s
}

func startSite(t *testing.T, dir string) *site {
	s := bareSite(t, dir)
	check(t, s.Negotiations().SetMandate(anp.Buyer, []byte(mandate)))
	return s
}

func (s *site) start(dir string) {
	s.Node = openNode(s.t, dir)
	s.honest = ahpserver.New(ahpserver.Config{Node: s.Node, Policy: reputation.DefaultAHP(), Local: true, Owns: func(string) bool { return true }})
	s.serve(s.honest.ServeHTTP)
}

func (s *site) serve(f http.HandlerFunc) { s.handler.Store(new(http.Handler(f))) }

func (s *site) live() string {
	return `{"target":{"org_handle":"` + must(s.Negotiations().OrgHandle()) + `"},"envelope":` + mandate + `}`
}

type answer struct {
	*http.Response
	body string
}

func (s *site) send(method, path, body string, headers ...string) answer {
	r := must(http.NewRequestWithContext(s.t.Context(), method, s.url+anphost.Prefix+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response := must(http.DefaultTransport.RoundTrip(r))
	defer response.Body.Close()
	return answer{response, string(must(io.ReadAll(response.Body)))}
}

func (a answer) want(t *testing.T, status int, words string) answer {
	t.Helper()
	if a.StatusCode != status || !strings.Contains(a.body, words) || status == 401 && a.body != refused {
		t.Fatalf("want %d with %q, got %d %.400s", status, words, a.StatusCode, a.body)
	}
	return a
}

func (a answer) member(name string) jsontext.Value {
	var members map[string]jsontext.Value
	if err := json.Unmarshal([]byte(a.body), &members); err != nil {
		panic(err)
	}
	return members[name]
}

func (a answer) text(name string) string { return strings.Trim(string(a.member(name)), `"`) }

func verified(raw []byte) *anp.Log {
	log := must(anp.ParseLog(raw))
	must(log.Verify())
	return log
}

// A vendor is an outside agent.
type vendor struct {
	*site
	signer *protocol.Signer
	id     string
}

func registration(signer *protocol.Signer, name string) string {
	return `{"agent_name":"` + name + `","vendor_name":"Acme","contact_email":"a@acme.example","public_key":"` +
		anp.KeyText(signer.Key()) + `","proof":"` + anp.RegistrationProof(signer) + `"}`
}

func (s *site) vendor() *vendor {
	signer := protocol.GenerateSigner()
	return &vendor{s, signer, s.send("POST", "register", registration(signer, "Seller")).want(s.t, 200, `"sandbox"`).text("agent_id")}
}

func (v *vendor) headers(method, path, body string, at time.Time) []string {
	r := anp.SignRequest(v.signer, method, anphost.Prefix+path, []byte(body), at)
	return []string{anp.HeaderAgent, v.id, anp.HeaderTimestamp, r.Timestamp, anp.HeaderNonce, r.Nonce, anp.HeaderSignature, r.Signature}
}

func (v *vendor) ask(method, path, body string) answer {
	return v.send(method, path, body, v.headers(method, path, body, time.Now())...)
}

// open returns the path of a new session.
func (v *vendor) open(body string) string {
	return "sessions/" + v.ask("POST", "sessions", body).want(v.t, 200, "buyer_envelope").text("session_id")
}

// event signs any payload, sound or not.
func (v *vendor) event(kind anp.Kind, payload string) string {
	signature := protocol.Base64.EncodeToString(v.signer.SignBytes(anp.Authorship(kind, must(anp.HashPayload([]byte(payload))))))
	return `{"kind":"` + string(kind) + `","payload":` + payload + `,"signature":"` + signature + `"}`
}

func (v *vendor) add(session string, kind anp.Kind, payload string) answer {
	return v.ask("POST", session+"/events", v.event(kind, payload))
}
