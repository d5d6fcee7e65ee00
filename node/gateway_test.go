package node_test

import (
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
)

func TestEarningsAtAGatewayAreWithdrawnAndItsRatingsGuideSelection(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{})
	gate := start(t, node.Config{Gateway: &gateway.Settings{}})
	via := gate.Key().String()
	seller := node.Config{RegisterWith: []string{via}, WithdrawAt: protocol.MaxAmount}
	rated, cheap, consumer := start(t, seller, gate), start(t, seller, gate), start(t, node.Config{}, gate)
	if consumer.Gateway() != nil {
		t.Fatal("a node is a gateway unasked")
	}
	for _, n := range []*node.Node{gate, rated, consumer} {
		check(t, n.Ecash().AddMint(t.Context(), mint.URL))
	}
	_, err := consumer.Ecash().Receive(t.Context(), mint.Token(1000))
	check(t, err)
	for _, scope := range []pay.Scope{pay.Node, pay.Strangers} {
		check(t, consumer.Wallet().SetBudget(scope, pay.Limits{Total: new(1000 * sat)}))
	}
	share(t, rated, costs(100*sat), echo)
	share(t, cheap, costs(50*sat), echo)
	awaitThat(t, "both are listed", func() bool {
		listed := gate.Gateway().Directory(protocol.Key{})
		return len(listed) == 2 && len(listed[0].Tools)+len(listed[1].Tools) == 2
	})

	open := node.Request{Tool: "paid", Via: via, Anyone: true}
	if call(t, consumer, open).Settlement.Provider != cheap.Key() {
		t.Fatal("with no ratings, the cheaper was not selected")
	}
	result := call(t, consumer, node.Request{Tool: "paid", Provider: rated.Key(), Via: via})
	_, err = consumer.Rate(t.Context(), result.Receipt.ID, 5)
	check(t, err)

	awaitThat(t, "the provider's books agree with the gateway's", func() bool {
		s, err := rated.Wallet().Statement(t.Context(), gate.Key())
		return err == nil && s.Agree && s.Ours.AsConsumer == pay.Book{Balance: pay.Balance(98 * sat), Earned: pay.Balance(98 * sat)}
	})
	got, err := rated.Wallet().Withdraw(t.Context(), gate.Key())
	check(t, err)
	if s, err := rated.Wallet().Statement(t.Context(), gate.Key()); err != nil || got.Amount != 98*sat || !s.Agree || s.Ours.AsConsumer.Balance != 0 {
		t.Fatalf("withdrew %v, and then %+v, %v", got.Amount, s, err)
	}

	awaitThat(t, "the rated one is selected", func() bool {
		newcomer := start(t, node.Config{}, gate)
		defer newcomer.Close()
		quote, err := newcomer.Quote(t.Context(), open)
		return err == nil && quote.Provider == rated.Key()
	})
}
