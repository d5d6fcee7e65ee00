// Negotiate has a buyer's agent haggle with a vendor. The operators approve, both nodes
// sign, and the deal then sets the price of a call.
package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	config := node.Config{InMemory: true, Network: "negotiate", Listen: []string{"/ip4/127.0.0.1/tcp/0"}}
	vendor := must(node.Open(ctx, config))
	defer vendor.Close()
	upper := tool.Func(func(_ context.Context, text []byte) ([]byte, error) { return bytes.ToUpper(text), nil })
	check(vendor.Share(tool.Tool{Name: "upper", Public: true, Pricing: tool.Pricing{Price: 10 * protocol.Sat}, Handler: upper}))
	config.Peers = vendor.Addrs()
	buyer := must(node.Open(ctx, config))
	defer buyer.Close()

	// The operators say how far each side may go. The limits never leave their nodes.
	check(vendor.Negotiations().SetMandate(anp.Vendor, mandate("The shop", `{"price_floor": 6}`)))
	check(vendor.Wallet().SetCredit(pay.OneKey(buyer.Key()), 100*protocol.Sat))
	check(buyer.Negotiations().SetMandate(anp.Buyer, mandate("A customer", `{"price_ceiling": 8}`)))
	check(buyer.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(100 * protocol.Sat)}))
	check(buyer.Reputation().Trust(vendor.Key(), "shop"))
	agent := buyer.Negotiations().As(must(buyer.Agents().Add("shopper", nil)))
	shop := vendor.Negotiations().As(nil) // its operator, who needs no approval

	id := must(agent.Open(ctx, negotiate.Opening{With: vendor.Key(), As: anp.Buyer})).ID
	_, err := agent.Offer(ctx, id, offer(9))
	fmt.Println("the agent offers 9:", err)
	asked := must(agent.Offer(ctx, id, offer(4)))
	fmt.Println("the agent offers 4:", asked.Fate)
	must(buyer.Approvals().Approve(ctx, asked.Approval))

	countered := must(shop.Counter(ctx, id, offer(7)))
	fmt.Println("the shop counters 7:", countered.Fate)
	asked = must(agent.Accept(ctx, id, countered.Seq))
	must(buyer.Approvals().Approve(ctx, asked.Approval))
	fmt.Println("both sign:", must(shop.Accept(ctx, id, countered.Seq)).Session.Status)

	result := must(buyer.Call(ctx, node.Request{Tool: "upper", Provider: vendor.Key(), Data: []byte("hello")}))
	left := must(buyer.Deals().List())[0].Lines[0].Left()
	fmt.Printf("%s cost %v sat, and %d calls remain\n", result.Data, result.Receipt.Charge(), left)
}

func mandate(party, private string) []byte {
	return fmt.Appendf(nil, `{
		"party": %q, "agent": {"name": "An example", "declared_ai": true},
		"may_discuss": ["price"], "may_disclose": [], "offer_authority": "bind_with_human_approval",
		"private": %s}`, party, private)
}

// offer is for 100 calls within a month, at so many sat each.
func offer(price int64) []byte {
	return must(json.Marshal(anp.Offer{
		Currency: anp.Sat, TermMonths: 1, ExpiresAt: anp.FormatTime(time.Now().Add(time.Hour)),
		Lines: []anp.Line{{
			SKU: "upper", Description: "Capitals", Quantity: anp.Whole(100), Unit: "call", UnitPrice: anp.Whole(price), Currency: anp.Sat,
		}},
	}))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
