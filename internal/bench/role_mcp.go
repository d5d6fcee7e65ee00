package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// "Plain MCP" is an echo tool on the MCP Go SDK's Streamable HTTP server and
// client, with all their defaults, and no mesh, signature or ledger.

type echoArguments struct {
	Text string `json:"text"`
}

func mcpServer(context.Context, setup) (player, error) {
	server := mcp.NewServer(&mcp.Implementation{Name: "plain", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, func(_ context.Context, _ *mcp.CallToolRequest, in echoArguments) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, nil
	})
	return serveHTTP(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
}

func connectMCP(ctx context.Context, url, token string) (*mcp.ClientSession, error) {
	transport := &mcp.StreamableClientTransport{Endpoint: url}
	if token != "" {
		transport.HTTPClient = &http.Client{Transport: bearer(token)}
	}
	return mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(ctx, transport, nil)
}

func mcpClient(ctx context.Context, s setup) (player, error) {
	name := cmp.Or(os.Getenv(toolVariable), "echo")
	session, err := connectMCP(ctx, s.Peer, os.Getenv(tokenVariable))
	if err != nil {
		return player{}, err
	}
	return player{close: session.Close, echo: func(ctx context.Context, text []byte, _ bool) ([]byte, error) {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: echoArguments{string(text)}})
		if err != nil {
			return nil, err
		}
		if len(result.Content) == 1 && !result.IsError {
			if echoed, ok := result.Content[0].(*mcp.TextContent); ok {
				return []byte(echoed.Text), nil
			}
		}
		return nil, errors.New("the MCP server did not echo")
	}}, nil
}
