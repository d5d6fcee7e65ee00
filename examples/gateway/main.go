// Gateway has a buyer pay a provider through a third node, which holds the money and
// signs the settlement, but can read neither the request nor the result.
package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	open := func(config node.Config) *node.Node {
		config.InMemory, config.Network, config.Listen = true, "gateway", []string{"/ip4/127.0.0.1/tcp/0"}
		return must(node.Open(ctx, config))
	}
	relay := open(node.Config{Gateway: &gateway.Settings{}})
	defer relay.Close()
	via := relay.Key().String()

	provider := open(node.Config{Peers: relay.Addrs(), RegisterWith: []string{via}})
	defer provider.Close()
	upper := tool.Func(func(_ context.Context, text []byte) ([]byte, error) { return bytes.ToUpper(text), nil })
	check(provider.Share(tool.Tool{Name: "upper", Public: true, Pricing: tool.Pricing{Price: 100 * protocol.Sat}, Handler: upper}))
	for len(provider.Stalls()[0].Tools) == 0 { // it registers by itself
		check(ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}

	// The buyer pays the gateway, here on credit. The provider need not know the buyer.
	buyer := open(node.Config{Peers: relay.Addrs()})
	defer buyer.Close()
	check(relay.Wallet().SetCredit(pay.OneKey(buyer.Key()), 500*protocol.Sat))
	budget := pay.Limits{Total: new(500 * protocol.Sat)}
	check(buyer.Wallet().SetBudget(pay.Node, budget))
	check(buyer.Wallet().SetBudget(pay.Strangers, budget))

	result := must(buyer.Call(ctx, node.Request{Tool: "upper", Provider: provider.Key(), Via: via, Data: []byte("hello")}))
	settlement := result.Settlement
	fmt.Printf("%s cost %s sat, of which the gateway kept %s\n", result.Data, settlement.Amount, settlement.Fee)
	fmt.Println("the provider signed the receipt:", result.Receipt.Provider == provider.Key())
	fmt.Println("the gateway signed the settlement:", settlement.Gateway == relay.Key())
	fmt.Println("it knows which tool was called:", must(relay.Gateway().Settlement(settlement.ID)).Tool)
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
