package ahpserver

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func TestPricesAreStated(t *testing.T) {
	s := startSite(t, "")
	s.want(200, `"rails":["free"]`, "GET "+ahp.ManifestPath, "")
	s.share(tool.Tool{Name: "infer", Public: true, Safe: true, Pricing: tool.Pricing{Price: 250 * sat, Per: "1000_tokens", Free: tool.Quota{Calls: 1, Per: "day"}}}, nil)
	s.share(tool.Tool{Name: "hidden", Pricing: tool.Pricing{Price: sat}}, nil)
	const price = `"cost":"250","unit":"sat","metered":true,"per":"1000_tokens","ceiling":"8192","free_quota":`
	s.want(200, `"rails":["balance"]`, "GET "+ahp.ManifestPath, "")
	s.want(200, price+`"1/day"`, "GET /tools", "")
	s.want(200, `"x-ahp":{`+price+`{"calls":1,"per":"day"}}`, "GET /openapi.json", "")
	s.want(200, `"ceiling":"8192"`, "GET /@quote?tool=/tool/infer&max_out=744", "")
	s.want(200, `"ceiling":"250"`, "GET /@quote?tool=/tool/infer&max_in=0&max_out=744", "")
	s.want(404, "no tool", "GET /@quote?tool=/tool/hidden", "")
	s.want(400, "max_out", "GET /@quote?tool=infer&max_out=-1", "")

	s.want(404, "/tool/infer", "GET /tool/infre", "") // no redirect, though it is safe
	s.want(200, "", "GET /tool/infer", "")
	s.want(402, `"ceiling":"250"`, "GET /tool/infer", "", ahp.HeaderMaxTokens+": 744")
	s.want(400, ahp.HeaderMaxTokens, "GET /tool/infer", "", ahp.HeaderMaxTokens+": many")
	s.want(405, "", "HEAD /tool/infer", "")
}

func TestATokenPaysFromItsBalance(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	token := m.bearer(m.buyer)
	m.want(401, "no token", "GET /balance", "")
	m.want(402, `"available":"0"`, "GET /tool/fixed", "", token)
	m.want(402, `"amount":"25"`, "POST /balance?amount=25", "", token)
	for _, bad := range []string{"", "-1", "0", "0.0001", "99999999999999999999"} {
		m.want(400, "", "POST /balance?amount="+bad, "", token)
	}
	ecash := "X-Cashu: " + m.mint.Token(25)
	for range 2 {
		m.want(200, `"balance":"25"`, "POST /balance", "", token, ecash)
	}
	m.want(402, `"available":"25"`, "GET /tool/fixed", "", token, "AHP-Ceiling: 9.999")
	m.want(400, "AHP-Ceiling", "GET /tool/fixed", "", token, "AHP-Ceiling: -1")
	first := m.want(200, "done", "GET /tool/fixed", "", token, "AHP-Ceiling: 10", "Idempotency-Key: a")
	again := m.want(200, "done", "GET /tool/fixed", "", token, "Idempotency-Key: a", "If-None-Match: *")
	if _, settlement := first.papers(); settlement.Rail != "balance" || again.receipt().ID != first.receipt().ID || again.Header.Get("Cache-Control") != "private, no-store" {
		t.Fatalf("got %+v, and then %v", settlement, again.Header)
	}
	m.want(200, `"balance":"15"`, "GET /balance", "", strings.Replace(token, "Authorization: Bearer", ahp.HeaderToken+":", 1))
}

func TestAPaidResultIsNotHeldBackForAConditionalGET(t *testing.T) {
	s := startSite(t, "")
	buyer := s.admit()
	check(t, s.Wallet().SetCredit(pay.OneKey(buyer.Key()), 100*sat))
	s.share(tool.Tool{Name: "drip", Safe: true, Pricing: tool.Pricing{Price: 1, Per: "bytes", Ceiling: sat}}, func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
		w.Write([]byte("first"))
		<-ctx.Done()
		return ctx.Err()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	r := must(http.NewRequestWithContext(ctx, "GET", s.url+"/tool/drip", nil))
	r.Header.Set("Authorization", strings.TrimPrefix(s.bearer(buyer), "Authorization: "))
	r.Header.Set("If-None-Match", `"old"`)
	response, err := http.DefaultTransport.RoundTrip(r)
	check(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(io.LimitReader(response.Body, 5)); string(got) != "first" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestEcashPaysAndGetsChange(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	refusal := m.want(402, "payment-required", "GET /tool/pages", "")
	d := decode[ahp.Demand](refusal)
	if d.Terms != (ahp.Terms{Tool: "/tool/pages", Amount: "10", Unit: "sat", Metered: true, Per: "page", Ceiling: "100"}) ||
		d.Offers[0].Request != refusal.Header.Get("X-Cashu") || d.Offers[1].TopUp != "/balance" ||
		refusal.Header.Get("WWW-Authenticate") != `Cashu mint="`+m.mint.URL+`", amount="100", unit="sat"` {
		t.Fatalf("the 402 has %v and %s", refusal.Header, refusal.body)
	}

	token := "X-Cashu: " + m.mint.Token(128)
	answers := make([]answer, 4)
	var all sync.WaitGroup
	for i := range answers {
		all.Go(func() { answers[i] = m.send("GET /tool/pages", "", token) })
	}
	all.Wait()
	change := m.want(200, `"amount":"98"`, "GET /@change", "", token).Header.Get("X-Cashu")
	for _, a := range answers {
		if _, settlement := a.papers(); a.body != "done" || a.field("X-Cashu") != change || settlement.Rail != "cashu" || settlement.Amount != "30" {
			t.Fatalf("got %s, %v and %+v", a.body, a.Header, settlement)
		}
	}
	m.want(409, "spent", "GET /tool/fixed", "", token)
	if m.runs.Load() != 1 || m.worth(change) != 98*sat {
		t.Fatalf("it ran %d times", m.runs.Load())
	}

	m.inTool(func(context.Context, tool.Writer) error { return tool.Errorf("no") })
	if refund := m.want(502, "no", "GET /tool/fixed", "", "X-Cashu: "+m.mint.Token(10)).field("X-Cashu"); m.worth(refund) != 10*sat {
		t.Fatal("a failed call was not refunded")
	}
	m.inTool(func(_ context.Context, w tool.Writer) error { w.SetContentType("text/event-stream"); return nil })
	streamed := m.want(200, "done", "GET /tool/fixed", "", "X-Cashu: "+m.mint.Token(16), "TE: trailers")
	if m.worth(streamed.Trailer.Get("X-Cashu")) != 6*sat || streamed.Header.Get("Cache-Control") != "private, no-store" || m.settled(m.Node)[pay.Earned] != -40*sat {
		t.Fatalf("got %v, and the books have %v", streamed.Header, m.settled(m.Node))
	}
}

func TestEcashThatDoesNotPayIsNotTaken(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	foreign := interop.StartMint(t, interop.MintOptions{})
	short, spent, good := m.mint.Token(9), m.mint.Token(10), m.mint.Token(10)
	m.worth(spent)
	m.share(tool.Tool{Name: "strict", Public: true, Params: `{"type":"object","required":["a"]}`, Pricing: tool.Pricing{Price: sat}}, nil)
	m.share(tool.Tool{Name: "gift", Public: true}, nil)

	m.want(400, "at least 10", "GET /tool/fixed", "", "X-Cashu: "+short)
	m.want(400, "mint", "GET /tool/fixed", "", "X-Cashu: "+foreign.Token(10))
	m.want(400, "", "GET /tool/fixed", "", "X-Cashu: cashuBrubbish")
	m.want(402, "spent", "GET /tool/fixed", "", "X-Cashu: "+spent)
	m.want(400, "invalid-params", "POST /tool/strict", "", "X-Cashu: "+good)
	m.want(404, "no tool", "POST /tool/none", "", "X-Cashu: "+good)
	m.want(200, "", "POST /tool/gift", "", "X-Cashu: "+good)
	m.want(404, "not taken", "GET /@change", "", "X-Cashu: "+good)
	if totals := m.settled(m.Node); len(totals) != 0 || m.runs.Load() != 0 || foreign.Totals().Requests != 0 || m.worth(short) != 9*sat {
		t.Fatalf("the books have %v", totals)
	}

	// An id that has been paid for takes no second token.
	const id = "Idempotency-Key: 0123456789012345678901"
	m.want(200, "done", "GET /tool/fixed", "", id, "X-Cashu: "+m.mint.Token(10))
	m.want(200, "done", "GET /tool/fixed", "", id, "X-Cashu: "+good)
	if m.runs.Load() != 1 || m.worth(good) != 10*sat {
		t.Fatalf("it ran %d times", m.runs.Load())
	}
}

func TestChangeOutlastsTheMintAndARestart(t *testing.T) {
	m := startMarket(t, interop.MintOptions{})
	first, second := "X-Cashu: "+m.mint.Token(100), "X-Cashu: "+m.mint.Token(100)
	m.inTool(func(context.Context, tool.Writer) error { m.mint.SetDown(true); return nil })
	if a := m.want(200, "done", "GET /tool/pages", "", first); a.field("X-Cashu") != "" {
		t.Fatal("there is change with no mint")
	}
	m.want(503, "", "GET /@change", "", first)
	m.want(503, "", "GET /tool/pages", "", second)
	m.mint.SetDown(false)

	// The node stops in a call whose token it has taken.
	third, running, answered := "X-Cashu: "+m.mint.Token(100), make(chan struct{}), make(chan answer)
	m.inTool(func(ctx context.Context, _ tool.Writer) error { close(running); <-ctx.Done(); return ctx.Err() })
	go func() { answered <- m.send("GET /tool/pages", "", third) }()
	<-running
	m.mint.SetDown(true)
	m.Close()
	<-answered
	m.mint.SetDown(false)
	m.openSite()

	if totals := m.settled(m.Node); totals[pay.Earned] != -30*sat {
		t.Fatalf("the books have %v", totals)
	}
	for token, want := range map[string]protocol.Amount{first: 70 * sat, third: 100 * sat} {
		if got := m.worth(m.want(200, "", "GET /@change", "", token).Header.Get("X-Cashu")); got != want {
			t.Errorf("the change is %v sat, not %v", got, want)
		}
	}
	// The token that came while the mint was down is its maker's still, or has been paid back.
	if a := m.send("GET /@change", "", second); a.StatusCode == http.StatusOK {
		second = a.Header.Get("X-Cashu")
	}
	if m.worth(strings.TrimPrefix(second, "X-Cashu: ")) != 100*sat {
		t.Error("a token is lost")
	}
}

func TestDemandsAreRateLimited(t *testing.T) {
	defer func(before serve.Limits) { demandLimits = before }(demandLimits)
	demandLimits.Each = serve.Bound{PerSecond: 0, Burst: 2, AtOnce: 2}
	m := startMarket(t, interop.MintOptions{})
	var statuses []int
	for range 3 {
		statuses = append(statuses, m.send("GET /tool/fixed", "").StatusCode)
	}
	if !slices.Equal(statuses, []int{402, 402, 429}) {
		t.Fatalf("got %v", statuses)
	}
	m.want(200, "done", "GET /tool/fixed", "", "X-Cashu: "+m.mint.Token(10))
}

func TestCashuTSPaysAndTakesItsChange(t *testing.T) {
	m := startMarket(t, interop.MintOptions{FeePPK: 100})
	args := interop.Node(t, "pay_402.mjs", m.url+"/tool/pages", m.mint.Token(256))
	// Of the 70 sat that are left, receiving the change takes one, and a swap to make it may take another.
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil || string(out) != "asked 100, got done, change 68\n" && string(out) != "asked 100, got done, change 69\n" {
		t.Fatalf("%v: %s", err, out)
	}
	// Change that its fee would use up is not owed for ever.
	m.want(200, "done", "GET /tool/fixed", "", "X-Cashu: "+m.mint.Token(12))
	if totals := m.settled(m.Node); totals[pay.Earned] != -41*sat {
		t.Fatalf("the books have %v", totals)
	}
}
