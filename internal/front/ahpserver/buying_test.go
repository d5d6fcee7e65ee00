package ahpserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/internal/front/agent"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/protocol/tool"
)

func (m *market) refused(name, id string, kind protocol.Kind, words string) {
	m.t.Helper()
	if _, err := m.buy(name, id); !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		m.t.Fatalf("want %s with %q, got %v", kind, words, err)
	}
}

// rewriting edits the server's answers of a status.
func rewriting(status int, edit func(h http.Header, body string) string) meddler {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		got := httptest.NewRecorder()
		server.ServeHTTP(got, r)
		body := got.Body.String()
		if got.Header().Del("Content-Length"); got.Code == status {
			body = edit(got.Header(), body)
		}
		got.Header().Del("Trailer")
		maps.Copy(w.Header(), got.Header())
		w.WriteHeader(got.Code)
		io.WriteString(w, body)
	}
}

// cutting hangs up on a request that brings ecash, before or after the server has had it.
func cutting(after bool) meddler {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("X-Cashu") == "" {
			server.ServeHTTP(w, r)
			return
		} else if after {
			server.ServeHTTP(httptest.NewRecorder(), r)
		}
		panic(http.ErrAbortHandler)
	}
}

func TestBuyingByURL(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	if q := must(m.buyer.Quote(t.Context(), node.Request{Tool: m.url + "/tool/pages"})); q.Ceiling != 100*sat || q.Pricing.Per != "page" || q.Rails[1] != "cashu" {
		t.Fatalf("the quote is %+v", q)
	}
	first := must(m.buy("pages", "a"))
	m.traded(30 * sat)
	if again := must(m.buy("pages", "a")); again.Receipt.ID != first.Receipt.ID || first.Settlement.Rail != "cashu" || m.runs.Load() != 1 {
		t.Fatalf("got %+v and %+v", first.Settlement, again.Settlement)
	}
	m.inTool(func(context.Context, tool.Writer) error { return tool.Errorf("no") })
	m.refused("fixed", "", protocol.ToolFailed, "no")
	m.traded(30 * sat)
	m.inTool(func(_ context.Context, w tool.Writer) error { w.SetContentType("text/event-stream"); return nil })
	must(m.buy("pages", ""))
	m.traded(60 * sat)

	// A server only claims its key, so trust in that key does not lift the budget for strangers.
	check(t, m.buyer.Reputation().Trust(m.Key(), ""))
	m.budget(pay.Strangers, 69*sat)
	m.refused("fixed", "", protocol.OverBudget, "strangers")
	m.budget(pay.Strangers, 70*sat)
	must(m.buy("fixed", ""))
	m.traded(70 * sat)
}

func TestBuyingWithFeesAndByTheByte(t *testing.T) {
	m := startMarket(t, interop.MintOptions{FeePPK: 100})
	m.share(tool.Tool{Name: "echo", Public: true, Pricing: tool.Pricing{Price: sat / 4, Per: "bytes"}}, nil)
	request := node.Request{Tool: m.url + "/tool/echo", Data: []byte("hello"), MaxBytes: 95}
	quote, result := must(m.buyer.Quote(t.Context(), request)), must(m.buyer.Call(t.Context(), request))
	if quote.Ceiling != 25*sat || result.Receipt.Amount != "3" {
		t.Fatalf("got %+v and %+v", quote, result.Receipt)
	}
	ecash, site, buyer, mint := pay.Account("ecash/"+m.mint.URL), m.settled(m.Node), m.settled(m.buyer), m.mint.Totals()
	if site[ecash] != 3*sat || buyer[pay.Spent] != 3*sat || buyer[pay.Lost] != 0 || site[ecash]+buyer[ecash] != protocol.Amount(mint.Unspent)*sat {
		t.Fatalf("the site has %v, the buyer %v, and the mint %+v", site, buyer, mint)
	}
}

func TestBuyingOnCredit(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	check(t, m.Wallet().SetCredit(pay.OneKey(m.buyer.Key()), 15*sat))
	m.budget(pay.Node, 9*sat)
	m.refused("fixed", "", protocol.OverBudget, "the node")
	m.budget(pay.Node, 20*sat)
	for _, rail := range []string{"balance", "cashu"} {
		if result := must(m.buy("fixed", "")); result.Settlement.Rail != rail {
			t.Fatalf("got %+v", result.Settlement)
		}
	}
	if owed, owes := m.settled(m.Node)[pay.For(m.buyer.Key())], m.settled(m.buyer)[pay.At(m.Key())]; owed != 10*sat || owes != -owed {
		t.Fatalf("the books say %v and %v", owed, owes)
	}
}

func TestACutConnectionLosesNothing(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	m.between(cutting(false))
	m.refused("pages", "a", protocol.OutcomeUnknown, "did not answer")
	m.traded(0)
	m.between(cutting(true))
	m.refused("pages", "a", protocol.OutcomeUnknown, "paid for")
	m.traded(30 * sat)
	m.meddle.Store(nil)
	if result := must(m.buy("pages", "a")); string(result.Data) != "done" || m.runs.Load() != 1 {
		t.Fatalf("got %q after %d runs", result.Data, m.runs.Load())
	}
	m.traded(30 * sat)
}

func TestEcashThatGotNoAnswerFetchesItByTheIDThatTheNodeMade(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	m.between(cutting(true))
	_, err := m.buy("pages", "")
	id := protocol.ProblemOf(err).CallID
	if id == "" {
		t.Fatalf("no id with %v", err)
	}
	m.traded(30 * sat)
	m.meddle.Store(nil)
	for range 2 {
		if result := must(m.buy("pages", id)); string(result.Data) != "done" || m.runs.Load() != 1 {
			t.Fatalf("got %q after %d runs", result.Data, m.runs.Load())
		}
		m.traded(30 * sat)
	}
}

func TestABuyerThatRestartsCollectsItsChange(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	m.between(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("X-Cashu") != "" {
			defer m.mint.SetDown(true)
		}
		cutting(true)(w, r, server)
	})
	m.refused("pages", "", protocol.OutcomeUnknown, "")
	if budget := must(m.buyer.Wallet().Budget(pay.Node)); budget.Charged.Pending != 100*sat {
		t.Fatalf("the budget is %+v", budget)
	}
	m.buyer.Close()
	m.mint.SetDown(false)
	m.buyer = m.openNode(m.ownDir)
	m.traded(30 * sat)
}

func TestOtherServersDemands(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	replace := func(old, new string) meddler {
		return rewriting(402, func(_ http.Header, body string) string { return strings.Replace(body, old, new, 1) })
	}
	m.between(replace(`"amount":"10"`, `"amount":"1"`))
	m.refused("fixed", "", protocol.Mismatch, "challenge is for 10 sat")
	m.between(replace(`"mints":["http`, `"mints":["https`))
	m.refused("fixed", "", protocol.Mismatch, "not among the offers")
	m.between(replace(`"amount":"10"`, `"amount":"-10"`))
	m.refused("fixed", "", protocol.Malformed, "not an amount")
	m.between(replace(`"/@change"`, `"`+m.mint.URL+`/@change"`))
	m.refused("fixed", "", protocol.Malformed, "not on that server")

	// The body has all gone by before the server refuses it.
	m.between(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		io.Copy(io.Discard, r.Body)
		server.ServeHTTP(w, r)
	})
	_, err := m.buyer.Call(t.Context(), node.Request{Tool: m.url + "/tool/fixed", Body: bytes.NewReader(make([]byte, 5<<20))})
	if !errors.Is(err, protocol.PaymentRequired) || !strings.Contains(err.Error(), "cannot be read again") || m.withProofs.Load() != 0 {
		t.Fatalf("got %v, after %d payments", err, m.withProofs.Load())
	}

	// NUT-24 alone, and then the draft's example.
	m.between(rewriting(402, func(h http.Header, _ string) string { h.Del("WWW-Authenticate"); return "payment required" }))
	must(m.buy("fixed", ""))
	m.between(rewriting(402, func(h http.Header, _ string) string {
		h.Del("X-Cashu")
		return `{"tool":"/tool/fixed","amount":"10","unit":"sat","offers":[{"rail":"cashu","mints":["` + m.mint.URL + `"]}]}`
	}))
	must(m.buy("fixed", ""))
	m.traded(20 * sat)

	// It names 1 sat a page, and charges 10.
	m.between(replace(`"amount":"10"`, `"amount":"1"`))
	m.refused("pages", "", protocol.Mismatch, "charges more")
	m.traded(50 * sat)

	// It takes the money, and asks again.
	m.between(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(httptest.NewRecorder(), r.Clone(r.Context()))
		r.Header.Del("X-Cashu")
		r.Header.Del("Idempotency-Key")
		r.Body = io.NopCloser(strings.NewReader("{}"))
		server.ServeHTTP(w, r)
	})
	for range 2 {
		m.refused("fixed", "b", protocol.Conflict, "not paid again")
	}
	m.traded(60 * sat)
}

func TestAnAgentBuysWithinItsBudget(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	m.share(tool.Tool{Name: "echo", Public: true, Pricing: tool.Pricing{Price: sat, Per: "bytes"}}, nil)
	added := must(m.buyer.Agents().Add("helper", &access.Grants{URLs: []string{m.url}}))
	front := agent.New(m.buyer.AgentHolding, networktest.Log(t))
	defer front.Close()
	server := httptest.NewServer(front)
	defer server.Close()
	s, token, echo := &site{t: t, url: server.URL}, "Authorization: Bearer "+added.Token, m.url+"/tool/echo"

	s.want(200, `"ceiling":"25"`, "GET /@quote?max_in=5&max_out=20&tool="+echo, "", token)
	s.want(403, "over-budget", "POST /tool/"+echo, "hello", token, "AHP-Max-Bytes: 20")
	for _, scope := range []pay.Scope{pay.Node, pay.Strangers, pay.OfAgent(added.Name, added.ID())} {
		m.budget(scope, 5000*sat)
	}
	s.want(403, "over-budget", "POST /tool/"+m.url+"/tool/fixed?n=1", "", "Authorization: Bearer "+must(m.buyer.Agents().Add("other", &added.Grants)).Token)
	s.want(402, "2005 sat cannot be paid", "POST /tool/"+echo, "hello", token, "AHP-Max-Bytes: 2000")
	s.want(200, "hello", "POST /tool/"+echo, "hello", token, "AHP-Max-Bytes: 20")
	m.traded(12 * sat)
}

func TestAServerThatKeepsPartOfATokenIsNotPaidAgain(t *testing.T) {
	// With fees, the coins that are left of a small token may be worth nothing.
	for name, fees := range map[string]int{"pages": 0, "fixed": 0, "small": 100} {
		t.Run(name, func(t *testing.T) {
			m := startMarket(t, interop.MintOptions{FeePPK: fees})
			m.share(tool.Tool{Name: "small", Public: true, Pricing: tool.Pricing{Price: 4 * sat}}, nil)
			var kept protocol.Amount
			m.between(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if token, err := cashu.ParseToken(r.Header.Get("X-Cashu")); err == nil {
					token.Proofs = []cashu.Proof{slices.MaxFunc(token.Proofs, func(a, b cashu.Proof) int { return cmp.Compare(a.Amount, b.Amount) })}
					must(m.Ecash().Receive(r.Context(), token.String()))
					kept = min(protocol.Amount(token.Proofs[0].Amount)*sat, map[string]protocol.Amount{"pages": 100, "fixed": 10, "small": 4}[name]*sat)
					r.Header.Del("X-Cashu")
				}
				server.ServeHTTP(w, r)
			})
			for range 2 {
				if _, err := m.buy(name, "a"); m.withProofs.Load() != 1 || err == nil {
					t.Fatalf("%s: after %d payments the buyer has %v (%v)", name, m.withProofs.Load(), m.settled(m.buyer), err)
				}
			}
			m.refused(name, "a", protocol.Conflict, "not paid again")
			if books, budget := m.settled(m.buyer), must(m.buyer.Wallet().Budget(pay.Node)); books[pay.Lost] != kept || budget.PaidOut.Total != kept+books[pay.Fees] {
				t.Fatalf("%s: the server kept %v, and the buyer has %v and %+v", name, kept, books, budget)
			}
		})
	}
}

func TestAPaymentThatLostOnlyFeesIsMadeAgain(t *testing.T) {
	m := startMarket(t, interop.MintOptions{FeePPK: 1000})
	m.between(cutting(false))
	m.refused("fixed", "a", protocol.OutcomeUnknown, "did not answer")
	m.meddle.Store(nil)
	must(m.buy("fixed", "a"))
	if books := m.settled(m.buyer); books[pay.Spent] != 10*sat || books[pay.Lost] != 0 {
		t.Fatalf("the buyer has %v", books)
	}
}
