package mcp

import (
	"context"
	"io"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func TestPaidTools(t *testing.T) {
	w := newWorld(t)
	paid := fixed("paid", "text/plain", "hello")
	paid.Pricing = tool.Pricing{Price: protocol.Sat, Per: "10_bytes"}
	w.share(paid)
	s := w.connect(way{revision: modernRevision}, nil)
	listed := func() string { return show(must(s.ListTools(t.Context(), nil)).Tools) }
	contains(t, listed(), "Price: 1 sat per 10 bytes.")
	contains(t, textOf(callTool(t, s, "find_tools", `{"query":"paid"}`)), `"price":"1","per":"10_bytes"`)

	const call = `{"tool":"paid","data":"12345","max_bytes":15}`
	contains(t, textOf(callTool(t, s, "quote_call", call)), `"ceiling":"2"`, `"rails":["balance"]`)
	limits := pay.Limits{Total: new(100 * protocol.Sat)}
	must(0, w.provider.Wallet().SetCredit(pay.OneKey(w.consumer.Key()), 100*protocol.Sat))
	must(0, w.consumer.Wallet().SetBudget(pay.Node, limits))
	contains(t, textOf(callTool(t, s, "call_tool", call)), "souk budget --agent helper")
	must(0, w.consumer.Wallet().SetBudget(pay.OfAgent("helper", must(w.consumer.Agents().Named("helper")).ID()), limits))
	contains(t, show(callTool(t, s, "call_tool", call)), `"hello"`, `"Cost: 1 sat"`, `"souk/cost":"1"`)

	paid.Pricing = tool.Pricing{Price: 3 * protocol.Sat}
	w.share(paid)
	networktest.Eventually(t, "the new price is known", func() bool { return w.consumer.Discovery().Known("paid")[0].Pricing == paid.Pricing })
	contains(t, listed(), "Price: 3 sat.")
	contains(t, show(callTool(t, s, "paid", `{}`)), `"souk/cost":"3"`)
}

// A listed tool takes no id, and call_tool takes its name and its body otherwise.
func TestAListedToolsLostAnswerIsFetchedAsTheHintSays(t *testing.T) {
	w := newWorld(t)
	var runs atomic.Int32
	bad, mend := context.WithCancel(t.Context())
	paid := fixed("shop.count", "", "")
	paid.Pricing.Price = protocol.Sat
	paid.Handler = tool.HandlerFunc(func(_ context.Context, out tool.Writer, r *tool.Request) error {
		body, _ := io.ReadAll(r.Body)
		runs.Add(1)
		for ; bad.Err() == nil; time.Sleep(10 * time.Millisecond) { // the node sends the call again by itself
			w.consumer.Network().Host().Network().ClosePeer(w.provider.Network().Host().ID())
		}
		_, err := out.Write(body)
		return err
	})
	w.share(paid)
	must(0, w.provider.Wallet().SetCredit(pay.OneKey(w.consumer.Key()), 10*protocol.Sat))
	for _, scope := range []pay.Scope{pay.Node, pay.OfAgent("helper", must(w.consumer.Agents().Named("helper")).ID())} {
		must(0, w.consumer.Wallet().SetBudget(scope, pay.Limits{Total: new(10 * protocol.Sat)}))
	}
	s := w.connect(way{revision: modernRevision}, nil)

	lost := textOf(callTool(t, s, "shop__count", `{"data":"once","n":1}`))
	mend()
	told := regexp.MustCompile(`call_tool \{(.*)\}.* the same "data".* "arguments"`).FindStringSubmatch(lost)
	if told == nil {
		t.Fatalf("the model is told: %s", lost)
	}
	networktest.Eventually(t, "the result is fetched", func() bool {
		return textOf(callTool(t, s, "call_tool", `{`+told[1]+`,"data":"once","arguments":{"n":1}}`)) == "once"
	})
	if runs.Load() != 1 {
		t.Errorf("the tool ran %d times", runs.Load())
	}
}
