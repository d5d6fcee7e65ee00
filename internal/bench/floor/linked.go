package main

import (
	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/autopaho"
	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/pelletier/go-toml/v2"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
)

// linked keeps the libraries of the fronts and backends in the program. They are never run, as in
// a node that is idle, and Linux makes much of them resident all the same.
var linked = []any{
	(*cobra.Command).Execute, toml.Unmarshal, json.Marshal, json.Unmarshal, promhttp.Handler,
	mcp.NewServer, mcp.NewStreamableHTTPHandler, mcp.AddTool[struct{}, any],
	mcp.NewClient, (*mcp.Client).Connect, new(mcp.StreamableClientTransport),
	websocket.Accept, websocket.Dial, autopaho.NewConnection,
}
