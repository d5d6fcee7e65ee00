package ahpserver

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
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

// startNode opens a node on an open network, or with no name on a private one.
func startNode(t *testing.T, name string, peers ...string) *node.Node {
	return openNode(t, node.Config{Network: name, Peers: peers})
}

func openNode(t *testing.T, config node.Config) *node.Node {
	config.InMemory, config.Listen, config.Log = true, []string{networktest.Loopback}, networktest.Log(t)
	n := must(node.Open(t.Context(), config))
	t.Cleanup(func() { n.Close() })
	return n
}

// A site is a node with its server.
type site struct {
	*node.Node
	t   *testing.T
	url string
}

func startSite(t *testing.T, name string) *site { return siteOf(t, startNode(t, name)) }

func siteOf(t *testing.T, n *node.Node) *site {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := &site{n, t, "http://" + listener.Addr().String()}
	handler := New(Config{Node: s.Node, Name: "shop", Policy: reputation.DefaultAHP(), Local: true, Owns: func(origin string) bool { return origin == s.url }})
	server := serve.Start(listener, nil, handler, networktest.Log(t))
	t.Cleanup(func() { server.Close(context.Background()) })
	return s
}

// share gives a tool with no handler one that returns its parameters and then its body.
func (s *site) share(t tool.Tool, handler tool.HandlerFunc) {
	if t.Handler = handler; handler == nil {
		t.Handler = tool.HandlerFunc(func(_ context.Context, w tool.Writer, r *tool.Request) error {
			body, err := r.ReadBody()
			w.Write(append(r.Params[:len(r.Params):len(r.Params)], body...))
			return err
		})
	}
	check(s.t, s.Share(t))
}

func (s *site) admit() *node.Node {
	n := startNode(s.t, "")
	check(s.t, n.Join(s.t.Context(), must(s.Network().Invite(network.Invitation{Role: member.Member})).String(), node.JoinOptions{}))
	return n
}

// bearer returns the header with which a node's requests come as its own.
func (s *site) bearer(n *node.Node) string {
	return "Authorization: Bearer " + must(n.Token(s.t.Context(), s.url)).Bearer
}

type answer struct {
	*http.Response
	body string
}

// open sends a request such as "GET /tools", and follows no redirect.
func (s *site) open(line string, body io.Reader, headers ...string) *http.Response {
	method, path, _ := strings.Cut(line, " ")
	r := must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if r.Header.Set(name, value); name == "Host" {
			r.Host = value
		}
	}
	response := must(http.DefaultTransport.RoundTrip(r))
	s.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (s *site) send(line, body string, headers ...string) answer {
	response := s.open(line, strings.NewReader(body), headers...)
	return answer{response, string(must(io.ReadAll(response.Body)))}
}

// want sends a request whose answer must have this status, and these words in its body.
func (s *site) want(status int, words, line, body string, headers ...string) answer {
	s.t.Helper()
	a := s.send(line, body, headers...)
	if a.StatusCode != status || !strings.Contains(a.body, words) || status >= 400 && a.Header.Get("Content-Type") != "application/problem+json" {
		s.t.Fatalf("%.100s: want %d with %q, got %d %.400s", line, status, words, a.StatusCode, a.body)
	}
	return a
}

// field returns a header or, if a slow machine made the result stream, the trailer.
func (a answer) field(name string) string { return a.Header.Get(name) + a.Trailer.Get(name) }

func (a answer) papers() (*ahp.Receipt, *ahp.Settlement) {
	receipt, settlement, err := ahp.OpenPapers(
		must(protocol.Base64.DecodeString(a.field(ahp.HeaderReceipt))), must(protocol.Base64.DecodeString(a.field(ahp.HeaderSettlement))))
	return must(receipt, err), settlement
}

func (a answer) receipt() *ahp.Receipt {
	receipt, _ := a.papers()
	return receipt
}

func decode[T any](a answer) (value T) {
	err := protocol.Decode([]byte(a.body), &value)
	return must(value, err)
}

const asJSON = "Content-Type: application/json"
