package mcp

import (
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
)

func TestAnAgentGoesOnlyThroughANamedGateway(t *testing.T) {
	relay := openNode(t, node.Config{Gateway: &gateway.Settings{}})
	key := relay.Key().String()
	w := worldOf(t,
		openNode(t, node.Config{Peers: relay.Addrs(), RegisterWith: []string{key}}),
		node.Config{Gateways: []protocol.Key{relay.Key()}})
	w.share(fixed("greet", "text/plain", "hello"))
	networktest.Eventually(t, "the tool is registered", func() bool { return len(w.provider.Stalls()[0].Tools) == 1 })

	s, via := w.connect(way{revision: modernRevision}, nil), `"via":"`+key+`"}`
	contains(t, textOf(callTool(t, s, "find_tools", `{`+via)), `"tool":"greet"`)
	contains(t, textOf(callTool(t, s, "quote_call", `{"tool":"greet",`+via)), `"gateway":"`+key, `"fee":"0"`)
	contains(t, textOf(callTool(t, s, "call_tool", `{"tool":"greet",`+via)), "hello")
	contains(t, textOf(callTool(t, s, "get_receipt", `{"receipt":"last"}`)), `"gateway":"`+key)
	contains(t, textOf(callTool(t, s, "task_submit", `{"tool":"greet",`+via)), "via")

	other := `"via":"` + w.provider.Key().String() + `"}`
	contains(t, textOf(callTool(t, s, "find_tools", `{`+other)), "may not call through")
	contains(t, textOf(callTool(t, s, "call_tool", `{"tool":"greet",`+other)), "may not call through")
}
