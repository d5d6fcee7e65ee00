package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const (
	toolsInReach = 5000
	listedSchema = `{"type":"object","properties":{"text":{"type":"string","description":"What to work on"}},"required":["text"]}`
)

func listedTool(number int) tool.Tool {
	return tool.Tool{Name: fmt.Sprint("tool", number), About: "Gives back the text that it gets", Params: listedSchema, Public: true, Handler: tool.HandlerFunc(echo)}
}

// listingRows times an MCP client's listing of many tools: those of several trusted
// nodes, and the same on one plain server.
func listingRows(l *lab) []row {
	consumer := l.startDaemon("lister")
	plain := mcp.NewServer(&mcp.Implementation{Name: "plain", Version: "1"}, nil)
	for first := 0; first < toolsInReach; first += ahp.MaxCapabilities {
		n, err := openNode(l.ctx, setup{Dir: fmt.Sprint(l.dir, "/many-", first)})
		l.check(err)
		l.cleanUps = append(l.cleanUps, func() { n.Close() })
		for i := range ahp.MaxCapabilities {
			t := listedTool(first + i)
			l.check(n.Share(t))
			plain.AddTool(&mcp.Tool{Name: t.Name, Description: t.About, InputSchema: jsontext.Value(t.Params)},
				func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return nil, nil })
		}
		consumer.run("trust", consumer.connect(strings.Join(n.Addrs(), " ")))
	}
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return plain }, nil))
	l.cleanUps = append(l.cleanUps, server.Close)
	agent := consumer.addAgent()

	// Each listing is in a new session, so that no client remembers the last.
	list := func(url, token string) (count int, millis float64) {
		session, err := connectMCP(l.ctx, url, token)
		l.check(err)
		defer session.Close()
		began := time.Now()
		for _, err := range session.Tools(l.ctx, nil) {
			l.check(err)
			count++
		}
		return count, time.Since(began).Seconds() * 1000
	}
	whole := func(url, token string) func() float64 {
		return func() float64 {
			for ; ; time.Sleep(100 * time.Millisecond) { // until the manifests are in, or the suite's time is up
				if count, millis := list(url, token); count >= toolsInReach {
					return millis
				}
			}
		}
	}
	got := inTurn(whole(agent.URL+"/mcp", agent.Token), whole(server.URL, ""))
	return []row{report(fmt.Sprintf("listing %d tools", toolsInReach), "ms", got[0], got[1])}
}

// connect dials a node at any of these addresses, and returns its key.
func (d *daemon) connect(addrs string) string {
	var peer api.Peer
	d.lab.check(json.Unmarshal(d.run(append([]string{"connect", "--json"}, strings.Fields(addrs)...)...), &peer))
	return peer.Key.String()
}
