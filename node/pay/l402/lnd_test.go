package l402_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/bolt11"
)

func TestWithLND(t *testing.T) {
	network := interop.StartLightning(t)
	for name, test := range map[string]func(*testing.T, *interop.Lightning){
		"adding lnd":              testAdding,
		"an id pays once":         testPayingOnce,
		"bad offers":              testBadOffers,
		"a failed payment":        testFailure,
		"a lost answer":           testLostAnswer,
		"a late request":          testLateRequest,
		"a request that is stale": testStaleRequest,
		"the operator's invoice":  testOrder,
		"between nodes":           testBetweenNodes,
		"a call via a gateway":    testViaAGateway,
		"aperture":                testAperture,
		"aperture from ecash":     testApertureFromEcash,
		"Alby's client":           testAlby,
	} {
		t.Run(name, func(t *testing.T) { test(t, network) })
	}
}

// baked returns lnd with a macaroon that has only these permissions, as a file of hex would hold it.
func baked(t *testing.T, lnd *interop.LND, permissions string) l402.LND {
	var list []map[string]string
	for permission := range strings.FieldsSeq(permissions) {
		entity, action, _ := strings.Cut(permission, ":")
		list = append(list, map[string]string{"entity": entity, "action": action})
	}
	var made struct {
		Hex string `json:"macaroon"`
	}
	check(t, lnd.Do("/v1/macaroon", map[string]any{"permissions": list}, &made))
	return l402.LND{URL: lnd.URL + "/", Macaroon: []byte("\uFEFF" + strings.ToUpper(made.Hex) + "\r\n"), Cert: lnd.Cert}
}

func plain(id, invoice string) pay.Payment {
	return pay.Payment{ID: id, Offer: ahp.Offer{Invoice: invoice, Macaroon: "opaque"}, Most: 100 * sat, To: pay.Spent, Why: pay.Call}
}

func wantSettled(t *testing.T, payee *interop.LND, text string, want bool) {
	t.Helper()
	invoice, err := bolt11.Parse(text)
	check(t, err)
	eventually(t, func() error {
		var got struct {
			State string `json:"state"`
		}
		if check(t, payee.Do("/v1/invoice/"+hex.EncodeToString(invoice.PaymentHash[:]), nil, &got)); got.State == "SETTLED" != want {
			return errors.New("the invoice is " + got.State)
		}
		return nil
	})
}

func wantTaken(t *testing.T, rail *l402.Rail, id string, want bool) {
	t.Helper()
	eventually(t, func() error {
		taken, err := rail.Reclaim(t.Context(), id)
		if err == nil && taken != want {
			t.Fatalf("Reclaim says that %s is taken: %v", id, taken)
		}
		return err
	})
}

func testAdding(t *testing.T, ln *interop.Lightning) {
	rail, a := start(t, node.Config{}).Lightning(), ln.A
	for words, lnd := range map[string]l402.LND{
		"https":               {URL: strings.Replace(a.URL, "https", "http", 1), Macaroon: a.Macaroon},
		"not a macaroon":      {URL: a.URL, Macaroon: a.Macaroon[:40], Cert: a.Cert},
		"not a certificate":   {URL: a.URL, Macaroon: a.Macaroon, Cert: a.Macaroon},
		"x509":                {URL: a.URL, Macaroon: a.Macaroon, Cert: ln.B.Cert},
		"verification failed": {URL: a.URL, Macaroon: ln.B.Macaroon, Cert: a.Cert},
		"permission denied":   baked(t, a, "invoices:write"),
	} {
		err := rail.SetLND(t.Context(), lnd)
		if _, accepts := rail.Accepts(); accepts || err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
		shown := fmt.Sprintf("%v %+v", err, lnd)
		for _, secret := range []string{string(lnd.Macaroon), hex.EncodeToString(lnd.Macaroon), base64.StdEncoding.EncodeToString(lnd.Macaroon), fmt.Sprint(lnd.Macaroon)} {
			if strings.Contains(shown, secret) {
				t.Errorf("%s: the macaroon is shown", words)
			}
		}
	}
	check(t, rail.SetLND(t.Context(), baked(t, a, "info:read invoices:write")))
	_, err := rail.Offer(t.Context(), pay.Bill{Amount: sat})
	check(t, err)
	_, err = rail.Offer(t.Context(), pay.Bill{})
	refused(t, err, protocol.Malformed, "0 sat")
	_, err = rail.PayInvoice(t.Context(), ln.B.Invoice(t, 1000))
	refused(t, err, protocol.Unavailable, "permission denied")
	check(t, rail.RemoveLND())
	if _, accepts := rail.Accepts(); accepts {
		t.Fatal("the rail accepts payment with no lnd")
	}
}

func testPayingOnce(t *testing.T, ln *interop.Lightning) {
	payer, payee := startWith(t, direct(ln.A)), startWith(t, direct(ln.B))
	bill := pay.Bill{Amount: 21_500, Purpose: "a test", Why: pay.Call}
	offer, err := payee.Lightning().Offer(t.Context(), bill)
	check(t, err)
	p := pay.Payment{ID: "one", Offer: offer, Amount: bill.Amount, Most: bill.Amount, To: pay.Spent, Why: pay.Call}
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			paid, err := payer.Lightning().Pay(t.Context(), p)
			got, failure := payee.Lightning().Collect(t.Context(), paid.Proof, bill, pay.Earned)
			if err != nil || failure != nil || got != bill.Amount || paid.Amount != got {
				t.Error(paid.Amount, got, err, failure)
			}
		})
	}
	group.Wait()
	wantTaken(t, payer.Lightning(), "one", true)
	p.ID = "two"
	_, err = payer.Lightning().Pay(t.Context(), p)
	refused(t, err, protocol.Conflict, "paid already")
	wantTaken(t, payer.Lightning(), "two", false)
	wantTotals(t, payer, totals{pay.Spent: bill.Amount, l402.Account: -bill.Amount})
	wantTotals(t, payee, totals{pay.Earned: -bill.Amount, l402.Account: bill.Amount})
}

func testBadOffers(t *testing.T, ln *interop.Lightning) {
	n := startWith(t, direct(ln.A))
	rail, good := n.Lightning(), ln.B.Invoice(t, 10_000)
	foreign, err := rail.NewToken([32]byte{1}, pay.Bill{Amount: 10 * sat})
	check(t, err)
	for words, change := range map[string]func(*pay.Payment){
		"9.999 are due":   func(p *pay.Payment) { p.Amount = 9999 },
		"at most 9.999":   func(p *pay.Payment) { p.Most = 9999 },
		"no amount":       func(p *pay.Payment) { p.Offer.Invoice = ln.B.Invoice(t, 0) },
		"another invoice": func(p *pay.Payment) { p.Offer.Macaroon = foreign },
		"header":          func(p *pay.Payment) { p.Offer.Macaroon = "a\r\nb" },
		"not a whole":     func(p *pay.Payment) { p.Offer.Invoice = good[:100] },
		"another network": func(p *pay.Payment) { p.Offer.Invoice = forged("lnbc100n", [32]byte{}, time.Now()) },
		"the clock says":  func(p *pay.Payment) { p.Offer.Invoice = forged("lnsb100n", [32]byte{}, time.Now().Add(-time.Hour)) },
		"called off":      func(p *pay.Payment) { wantTaken(t, rail, p.ID, false) },
	} {
		p := plain(words, good)
		change(&p)
		if _, err := rail.Pay(t.Context(), p); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
		wantTaken(t, rail, p.ID, false)
	}
	wantSettled(t, ln.B, good, false)
	wantTotals(t, n, totals{})
}

// What lnd has answered is final at once, and leaves the invoice free for another try.
func testFailure(t *testing.T, ln *interop.Lightning) {
	n := startWith(t, direct(ln.A))
	tooMuch, own := ln.B.Invoice(t, 900_000_000), ln.A.Invoice(t, 1000)
	for range 2 {
		_, err := n.Lightning().PayInvoice(t.Context(), tooMuch)
		refused(t, err, protocol.PaymentRequired, "at most 9010 in fees: insufficient balance")
		_, err = n.Lightning().PayInvoice(t.Context(), own)
		refused(t, err, protocol.Unavailable, "self-payments")
	}
	wantTotals(t, n, totals{})
}

func deliver(r *http.Request, lnd http.Handler) { lnd.ServeHTTP(httptest.NewRecorder(), r) }

func testLostAnswer(t *testing.T, ln *interop.Lightning) {
	lnd, intercept := proxied(t, ln.A)
	config := node.Config{Dir: t.TempDir()}
	n, p := start(t, config), plain("lost", ln.B.Invoice(t, 7000))
	check(t, n.Lightning().SetLND(t.Context(), lnd))
	intercept(deliver)
	_, err := n.Lightning().Pay(t.Context(), p)
	refused(t, err, protocol.OutcomeUnknown, "not known")

	// Another lnd has never heard of the payment, which proves nothing.
	check(t, errors.Join(n.Lightning().SetLND(t.Context(), direct(ln.B)), n.Close()))
	n = start(t, config)
	_, err = n.Lightning().Reclaim(t.Context(), p.ID)
	refused(t, err, protocol.OutcomeUnknown, "only the lnd")
	check(t, errors.Join(n.Lightning().SetLND(t.Context(), lnd), n.Close()))
	n = start(t, config)
	wantTaken(t, n.Lightning(), p.ID, true)
	_, err = n.Lightning().Pay(t.Context(), p)
	check(t, err)
	wantTotals(t, n, totals{pay.Spent: 7 * sat, l402.Account: -7 * sat})
}

// delayed pays through a proxy that keeps the request, until arrive hands it on and returns lnd's answer.
func delayed(t *testing.T, ln *interop.Lightning, window time.Duration) (_ *node.Node, _ pay.Payment, arrive func() string) {
	lnd, intercept := proxied(t, ln.A)
	n, p, kept := startWith(t, lnd), plain("late", ln.B.Invoice(t, 3000)), make(chan func() string, 1)
	n.Lightning().SetWindow(window)
	intercept(func(r *http.Request, lnd http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r = r.Clone(context.Background())
		r.Body = io.NopCloser(bytes.NewReader(body))
		kept <- func() string {
			answer := httptest.NewRecorder()
			lnd.ServeHTTP(answer, r)
			return answer.Body.String()
		}
	})
	_, err := n.Lightning().Pay(t.Context(), p)
	refused(t, err, protocol.OutcomeUnknown, "not known")
	return n, p, <-kept
}

func testLateRequest(t *testing.T, ln *interop.Lightning) {
	n, p, arrive := delayed(t, ln, time.Hour)
	_, err := n.Lightning().Reclaim(t.Context(), p.ID)
	refused(t, err, protocol.OutcomeUnknown, "may still reach")
	_, err = n.Lightning().Pay(t.Context(), plain("other", p.Offer.Invoice))
	refused(t, err, protocol.Conflict, "being paid")
	arrive()
	wantTaken(t, n.Lightning(), p.ID, true)
	wantTotals(t, n, totals{pay.Spent: 3 * sat, l402.Account: -3 * sat})
}

func testStaleRequest(t *testing.T, ln *interop.Lightning) {
	n, p, arrive := delayed(t, ln, 500*time.Millisecond)
	wantTaken(t, n.Lightning(), p.ID, false)
	if answer := arrive(); !strings.Contains(answer, "expired") {
		t.Fatalf("after the payment was called off, lnd said %s", answer)
	}
	wantSettled(t, ln.B, p.Offer.Invoice, false)
	n.Lightning().SetWindow(time.Hour)
	_, err := n.Lightning().Pay(t.Context(), p)
	refused(t, err, protocol.PaymentRequired, "never started")
	_, err = n.Lightning().Pay(t.Context(), plain("anew", p.Offer.Invoice))
	check(t, err)
	wantTaken(t, n.Lightning(), p.ID, false)
	wantTotals(t, n, totals{pay.Spent: 3 * sat, l402.Account: -3 * sat})
}

func testOrder(t *testing.T, ln *interop.Lightning) {
	lnd, intercept := proxied(t, ln.A)
	n := startWith(t, lnd)
	for _, answerIsLost := range []bool{false, true} {
		invoice := ln.B.Invoice(t, 5000)
		if answerIsLost {
			intercept(deliver)
		}
		first, err := n.Lightning().PayInvoice(t.Context(), invoice)
		again, failure := n.Lightning().PayInvoice(t.Context(), strings.ToUpper(invoice))
		if check(t, errors.Join(err, failure)); first.Already || !again.Already || len(first.Preimage) != 64 || again.Preimage != first.Preimage {
			t.Fatalf("got %+v, and then %+v", first, again)
		}
		wantSettled(t, ln.B, invoice, true)
	}
	wantTotals(t, n, totals{pay.Outside: 10 * sat, l402.Account: -10 * sat})
}
