package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/tool"
)

// These stand between MCP's client and its server as two nodes do, and know nothing of MCP.

// serverVariable holds the address of the MCP server.
const serverVariable = "SOUK_BENCH_SERVER"

// blindFront makes a library call of each tools/call, and reads no JSON. All else, such
// as the handshake, goes straight to the server. The session travels as the content type.
func blindFront(ctx context.Context, s setup) (player, error) {
	server, err := url.Parse(os.Getenv(serverVariable))
	if err != nil {
		return player{}, err
	}
	n, err := openNode(ctx, s)
	if err != nil {
		return player{}, err
	}
	proxy := httputil.NewSingleHostReverseProxy(server)
	return serveHTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the client checks the echo
		if !bytes.Contains(body, []byte(`"tools/call"`)) {
			r.Body = io.NopCloser(bytes.NewReader(body))
			proxy.ServeHTTP(w, r)
			return
		}
		result, err := n.Call(r.Context(), node.Request{Tool: "post", Anyone: true, Data: body, ContentType: r.Header.Get("Mcp-Session-Id")})
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Write(result.Data)
	}))
}

// blindBackend posts each call's body to the server, and answers with its event's data.
func blindBackend(ctx context.Context, s setup) (player, error) {
	n, err := openNode(ctx, s)
	if err != nil {
		return player{}, err
	}
	transport, server := &http.Transport{MaxIdleConnsPerHost: 256}, os.Getenv(serverVariable)
	post := func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		body, _ := io.ReadAll(r.Body)
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, server, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Session-Id": {r.ContentType}}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		event, _ := io.ReadAll(response.Body)
		_, data, _ := bytes.Cut(event, []byte("data:"))
		_, err = w.Write(data)
		return err
	}
	return player{address: strings.Join(n.Addrs(), " "), close: n.Close}, n.Share(tool.Tool{Name: "post", Public: true, Handler: tool.HandlerFunc(post)})
}
