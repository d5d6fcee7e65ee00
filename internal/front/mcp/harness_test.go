package mcp

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

const olderRevision = "2025-11-25"

// A world is a provider, a consumer that trusts it, and the consumer's front.
type world struct {
	t                  testing.TB
	provider, consumer *node.Node
	token              string // of the agent "helper"

	mu   sync.Mutex
	addr string
	stop func()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func startNode(t testing.TB, peers ...string) *node.Node {
	return openNode(t, node.Config{Peers: peers})
}

func openNode(t testing.TB, config node.Config) *node.Node {
	config.InMemory, config.Network, config.Listen, config.Log = true, "test", []string{networktest.Loopback}, networktest.Log(t)
	n := must(node.Open(t.Context(), config))
	t.Cleanup(func() { n.Close() })
	return n
}

func newWorld(t testing.TB) *world { return worldOf(t, startNode(t), node.Config{}) }

func worldOf(t testing.TB, provider *node.Node, consumer node.Config) *world {
	consumer.Peers = provider.Addrs()
	w := &world{t: t, provider: provider, consumer: openNode(t, consumer), stop: func() {}}
	if err := w.consumer.Reputation().Trust(w.provider.Key(), ""); err != nil {
		t.Fatal(err)
	}
	w.token = w.addAgent("helper", nil)
	w.restart()
	t.Cleanup(func() { w.stop() })
	return w
}

func (w *world) addAgent(name string, grants *access.Grants) (token string) {
	return must(w.consumer.Agents().Add(name, grants)).Token
}

// restart starts a new front, on a new port. A request with no token is the helper's, since
// the conformance suite cannot send one.
func (w *world) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop()
	front, listener := New(networktest.Log(w.t)), must(net.Listen("tcp", "127.0.0.1:0"))
	server := serve.Start(listener, nil, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		token := serve.Bearer(r)
		if token == "" {
			token = w.token
		}
		if err := serve.CheckLocal(r); err != nil {
			serve.Problem(out, err)
		} else if agent, err := w.consumer.AgentHolding(token); err != nil {
			serve.Problem(out, err)
		} else {
			front.Serve(out, r, agent)
		}
	}), networktest.Log(w.t))
	w.addr, w.stop = listener.Addr().String(), func() { server.Close(context.Background()); front.Close() }
}

func (w *world) address(context.Context) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.addr, nil
}

func (w *world) url() string { return "http://" + must(w.address(w.t.Context())) + "/mcp" }

// share has the provider share tools, and waits until the consumer knows the last.
func (w *world) share(tools ...tool.Tool) {
	for _, t := range tools {
		t.Public = true
		if err := w.provider.Share(t); err != nil {
			w.t.Fatal(err)
		}
	}
	name := tools[len(tools)-1].Name
	networktest.Eventually(w.t, name+" is listed", func() bool {
		w.consumer.Find(w.t.Context(), "")
		return len(w.consumer.Discovery().Known(name)) > 0
	})
}

func fixed(name, contentType, result string) tool.Tool {
	return tool.Tool{Name: name, About: "Gives a fixed answer", Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		w.SetContentType(contentType)
		_, err := io.WriteString(w, result)
		return err
	})}
}

// mirror answers with its parameters, a bar and its body.
func mirror(name, schema string) tool.Tool {
	return tool.Tool{Name: name, About: "Shows what it was sent", Params: schema, Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, r *tool.Request) error {
		body, err := r.ReadBody()
		io.WriteString(w, string(r.Params)+"|"+string(body))
		return err
	})}
}

// stalling tells of its start, reports progress, and tells of its cancellation.
func stalling(events chan<- string) tool.Tool {
	return tool.Tool{Name: "stall", Handler: tool.HandlerFunc(func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
		w.Progress(tool.Progress{Done: 1, Total: 2, Message: "half"})
		events <- "started"
		<-ctx.Done()
		events <- "cancelled"
		return ctx.Err()
	})}
}

// A way is how a client reaches the front.
type way struct {
	revision string
	bridged  bool
}

func everyWay(t *testing.T, test func(t *testing.T, w *world, by way)) {
	for name, by := range map[string]way{
		"http": {modernRevision, false}, "older http": {olderRevision, false},
		"stdio": {modernRevision, true}, "older stdio": {olderRevision, true},
	} {
		t.Run(name, func(t *testing.T) { test(t, newWorld(t), by) })
	}
}

func (w *world) connect(by way, options *sdk.ClientOptions) *sdk.ClientSession {
	var transport sdk.Transport = &sdk.StreamableClientTransport{Endpoint: w.url()}
	if by.bridged {
		bridgeIn, clientOut := io.Pipe()
		clientIn, bridgeOut := io.Pipe()
		ended := make(chan error)
		go func() { ended <- Bridge(w.t.Context(), bridgeIn, bridgeOut, w.address, w.token) }()
		w.t.Cleanup(func() { <-ended })
		transport = &sdk.IOTransport{Reader: clientIn, Writer: clientOut}
	}
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, options)
	session := must(client.Connect(w.t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: by.revision}))
	w.t.Cleanup(func() { session.Close() })
	if got := session.InitializeResult().ProtocolVersion; got != by.revision {
		w.t.Fatalf("the revision is %s", got)
	}
	return session
}

func callTool(t testing.TB, s *sdk.ClientSession, name, arguments string) *sdk.CallToolResult {
	t.Helper()
	result, err := s.CallTool(t.Context(), &sdk.CallToolParams{Name: name, Arguments: rawJSON(arguments)})
	if err != nil {
		t.Fatalf("call %s: %v", name, err)
	}
	return result
}

type rawJSON string

func (r rawJSON) MarshalJSON() ([]byte, error) { return []byte(r), nil }

func show(v any) string { return string(must(json.Marshal(v, json.Deterministic(true)))) }

func textOf(r *sdk.CallToolResult) string { return r.Content[0].(*sdk.TextContent).Text }

func contains(t testing.TB, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("want %s in %s", want, protocol.Printable(got, 2000))
		}
	}
}

// post sends a body with these headers, as names and values in turn.
func (w *world) post(body string, headers ...string) (*http.Response, string) {
	r := must(http.NewRequest(http.MethodPost, w.url(), strings.NewReader(body)))
	r.Header = http.Header{"Content-Type": {typeJSON}, "Accept": {typeJSON + ", " + typeEvents}}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response := must(http.DefaultClient.Do(r))
	defer response.Body.Close()
	return response, string(must(io.ReadAll(response.Body)))
}

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`

func (w *world) newSession() string {
	response, _ := w.post(initialize)
	return response.Header.Get(headerSession)
}

func modernCall(name, arguments string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"` + name + `","arguments":` + arguments +
		`,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
}

func modernHeaders(name string, more ...string) []string {
	return append([]string{headerRevision, modernRevision, headerMethod, methodCall, headerName, name}, more...)
}
