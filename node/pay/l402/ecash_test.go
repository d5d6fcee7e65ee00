package l402_test

import (
	"context"
	"strings"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// startWithEcash returns a node that has 200 sat at a mint.
func startWithEcash(t *testing.T, options interop.MintOptions) (*node.Node, *interop.Mint) {
	mint, n := interop.StartMint(t, options), start(t, node.Config{})
	check(t, n.Ecash().AddMint(t.Context(), mint.URL))
	_, err := n.Ecash().Receive(t.Context(), mint.Token(200))
	check(t, err)
	return n, mint
}

func TestPayingFromEcash(t *testing.T) {
	n, mint := startWithEcash(t, interop.MintOptions{})
	rail, ecash := n.Lightning(), pay.Account("ecash/"+mint.URL)
	want := totals{pay.Outside: -200 * sat, ecash: 200 * sat}
	spent := func(to pay.Account, amount protocol.Amount) {
		want[to] += amount
		want[ecash] -= amount
	}

	invoice, preimage := mint.Invoice(10)
	mint.LoseReply("/v1/melt/bolt11")
	for range 2 {
		if paid, err := rail.Pay(t.Context(), plain("good", invoice)); err != nil || paid.Proof != "opaque:"+preimage {
			t.Fatal(paid, err)
		}
	}
	wantTaken(t, rail, "good", true)
	_, err := rail.Pay(t.Context(), plain("twice", invoice))
	refused(t, err, protocol.Conflict, "paid already")
	spent(pay.Spent, 10*sat)
	wantTotals(t, n, want)

	// With no preimage there is nothing to go on with, and nothing comes back.
	invoice, _ = mint.Invoice(5)
	mint.SetMelts(interop.Melt{NoPreimage: true})
	_, err = rail.Pay(t.Context(), plain("unproven", invoice))
	refused(t, err, protocol.ResultGone, "no preimage")
	wantTaken(t, rail, "unproven", false)
	_, err = rail.Pay(t.Context(), plain("unproven twice", invoice))
	refused(t, err, protocol.Conflict, "paid already")
	spent(pay.Spent, 5*sat)
	wantTotals(t, n, want)

	// The operator's invoice can be tried again after a failure, and needs no preimage.
	invoice, _ = mint.Invoice(20)
	mint.SetMelts(interop.Melt{Fail: true})
	if _, err = rail.PayInvoice(t.Context(), invoice); err == nil || strings.Contains(err.Error(), "not finished") {
		t.Fatal(err)
	}
	wantTotals(t, n, want)
	mint.SetMelts(interop.Melt{NoPreimage: true, Fee: 1})
	for _, already := range []bool{false, true} {
		if got, err := rail.PayInvoice(t.Context(), invoice); err != nil || got.Already != already || got.Amount != 20*sat || got.Fees != sat || got.Preimage != "" {
			t.Fatal(got, err)
		}
	}
	spent(pay.Outside, 20*sat)
	spent(pay.Fees, sat)
	wantTotals(t, n, want)
}

func TestTheFeeOfATopUpIsNotLost(t *testing.T) {
	n, mint := startWithEcash(t, interop.MintOptions{})
	mint.SetMelts(interop.Melt{Fee: 1})
	check(t, n.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(100 * sat), PerProvider: new(10 * sat)}))
	n.Wallet().Attach(func(_ context.Context, _ protocol.Key, m *pay.Message) (*pay.Reply, error) {
		offer := plain("", "").Offer
		if m.Op == "offer" {
			offer.Invoice, _ = mint.Invoice(5)
		}
		offer.Rail = n.Lightning().Name()
		return &pay.Reply{Offers: []ahp.Offer{offer}}, nil
	})
	provider := protocol.GenerateSigner().Key()
	for range 2 { // the second fills the limit
		check(t, n.Wallet().TopUp(t.Context(), provider, pay.Claim{Amount: 5 * sat, Scopes: []pay.Scope{pay.Node}}))
	}
	wantTotals(t, n, totals{pay.Outside: -200 * sat, pay.Account("ecash/" + mint.URL): 188 * sat, pay.At(provider): 10 * sat, pay.Fees: 2 * sat})
}
