package l402_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/internal/front/ahpserver"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
)

func shareHello(t *testing.T, n *node.Node, price protocol.Amount, during ...func()) {
	check(t, n.Share(tool.Tool{Name: "hello", Public: true, Safe: true, Pricing: tool.Pricing{Price: price}, Handler: tool.HandlerFunc(
		func(_ context.Context, w tool.Writer, _ *tool.Request) error {
			for _, do := range during {
				do()
			}
			_, err := io.WriteString(w, "hello")
			return err
		})}))
}

func allowSpending(t *testing.T, n *node.Node) {
	limits := pay.Limits{Total: new(1000 * sat)}
	check(t, errors.Join(n.Wallet().SetBudget(pay.Node, limits), n.Wallet().SetBudget(pay.Strangers, limits)))
}

func testBetweenNodes(t *testing.T, ln *interop.Lightning) {
	provider := startWith(t, baked(t, ln.B, l402.Permissions))
	shareHello(t, provider, 2*sat)
	consumer := startWith(t, baked(t, ln.A, l402.Permissions), provider.Addrs()...)
	allowSpending(t, consumer)
	agreed := func() (book pay.Book) {
		eventually(t, func() error {
			s, err := consumer.Wallet().Statement(t.Context(), provider.Key())
			if err != nil {
				return err
			} else if book = s.Ours.AsConsumer; !s.Agree {
				return errors.New("the books differ")
			}
			return nil
		})
		return book
	}
	for range 3 {
		_, err := consumer.Call(t.Context(), node.Request{Tool: "hello", Provider: provider.Key()})
		check(t, err)
	}
	if book := agreed(); book.ToppedUp != pay.Balance(64*sat) || book.Charged != pay.Balance(6*sat) {
		t.Fatalf("the book is %+v", book)
	}
	got, err := consumer.Wallet().Withdraw(t.Context(), provider.Key())
	check(t, err)
	left := 58*sat - got.Amount // the room for fees, which a direct channel does not need
	if book := agreed(); got.Amount < 50*sat || got.Fees != 0 || book.Balance != pay.Balance(left) {
		t.Fatalf("withdrew %+v, and the book is %+v", got, book)
	}
	wantTotals(t, consumer, totals{pay.Spent: 6 * sat, pay.At(provider.Key()): left, l402.Account: -6*sat - left})
	wantTotals(t, provider, totals{pay.Earned: -6 * sat, pay.For(consumer.Key()): -left, l402.Account: 6*sat + left})
}

func get(t *testing.T, url string, header http.Header) (*http.Response, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response, string(body)
}

func testAperture(t *testing.T, ln *interop.Lightning) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "behind the proxy") }))
	defer server.Close()
	url, rail := ln.B.Aperture(t, server.Listener.Addr().String(), 9), startWith(t, direct(ln.A)).Lightning()
	response, _ := get(t, url, http.Header{})
	offer, amount, found := rail.OfferIn(response.Header)
	if !found || amount != 9*sat {
		t.Fatalf("%s with %v", response.Status, response.Header)
	}
	p := plain("swapped", ln.B.Invoice(t, 9000))
	p.Offer.Macaroon = offer.Macaroon
	_, err := rail.Pay(t.Context(), p)
	refused(t, err, protocol.Mismatch, "another invoice")

	p.ID, p.Offer = "right", offer
	paid, err := rail.Pay(t.Context(), p)
	check(t, err)
	header := http.Header{}
	rail.Present(header, paid.Proof)
	if response, body := get(t, url, header); body != "behind the proxy" {
		t.Fatalf("%s: %s", response.Status, body)
	}
}

func ahpHandler(n *node.Node) http.Handler {
	return ahpserver.New(ahpserver.Config{Node: n, Policy: reputation.DefaultAHP(), Owns: func(string) bool { return true }})
}

// A node with no lnd calls a free tool behind aperture, through a mint that pays with a real lnd.
func testApertureFromEcash(t *testing.T, ln *interop.Lightning) {
	provider := start(t, node.Config{})
	shareHello(t, provider, 0)
	server := httptest.NewServer(ahpHandler(provider))
	defer server.Close()
	url := ln.B.Aperture(t, server.Listener.Addr().String(), 9)
	var withhold atomic.Bool
	consumer, _ := startWithEcash(t, interop.MintOptions{Network: "sb", Lightning: func(invoice string) interop.Melt {
		preimage, err := ln.A.Pay(invoice)
		return interop.Melt{Fail: err != nil, Preimage: preimage, NoPreimage: withhold.Load()}
	}})
	allowSpending(t, consumer)
	result, err := consumer.Call(t.Context(), node.Request{Tool: url + "/tool/hello"})
	if check(t, err); result.Receipt == nil || result.Receipt.Provider != provider.Key() {
		t.Fatalf("got %+v", result)
	}
	withhold.Store(true)
	_, err = consumer.Call(t.Context(), node.Request{Tool: url + "/tool/hello"})
	refused(t, err, protocol.ResultGone, "no preimage")
	check(t, consumer.Wallet().Recover(t.Context()))
	if budget, err := consumer.Wallet().Budget(pay.Node); err != nil || budget.PaidOut.Total != 18*sat || budget.PaidOut.Pending != 0 {
		t.Fatalf("the budget is %+v, %v", budget, err)
	}
}

func testAlby(t *testing.T, ln *interop.Lightning) {
	provider, _ := startWithEcash(t, interop.MintOptions{}) // so that the 402 has two challenges
	check(t, provider.Lightning().SetLND(t.Context(), direct(ln.B)))
	shareHello(t, provider, 12*sat, func() {
		if got, err := provider.Wallet().Totals(); err != nil || got[l402.Account] != 12*sat {
			t.Errorf("the tool runs before its preimage is spent: %v, %v", got, err)
		}
	})
	var presented atomic.Value
	handler := ahpHandler(provider)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		presented.Store(r.Header.Get("Authorization"))
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	wallet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		invoice, _ := io.ReadAll(r.Body)
		preimage, err := ln.A.Pay(string(invoice))
		if io.WriteString(w, preimage); err != nil {
			t.Error(err)
		}
	}))
	defer wallet.Close()
	url := server.URL + "/tool/hello"
	line := interop.Node(t, "lightning_alby.mjs", url, wallet.URL)
	if out, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput(); err != nil || string(out) != "200 hello\n" {
		t.Fatalf("%v: %s", err, out)
	}
	response, body := get(t, url, http.Header{"Authorization": {presented.Load().(string)}})
	if response.StatusCode != http.StatusPaymentRequired || !strings.HasPrefix(response.Header.Get("WWW-Authenticate"), "L402 ") {
		t.Fatalf("a reused preimage got %s: %s", response.Status, body)
	}
	offer, amount, _ := provider.Lightning().OfferIn(response.Header)
	if amount != 12*sat || !strings.Contains(body, `"amount":"12"`) || !strings.Contains(body, `"invoice":"`+offer.Invoice+`"`) || !strings.Contains(body, `"macaroon":"`+offer.Macaroon+`"`) {
		t.Errorf("the challenge is %+v for %v sat, and the body %s", offer, amount, body)
	}
	if got, err := provider.Wallet().Totals(); err != nil || got[l402.Account] != 12*sat || got[pay.Earned] != -12*sat {
		t.Fatal(got, err)
	}
}
