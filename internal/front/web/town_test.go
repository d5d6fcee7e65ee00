package web_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
)

// markup is in a town's names, descriptions, results and messages. If the page ever takes it
// for HTML, there is an element #pwned.
const markup = `<img id=pwned src=x onerror=alert(1)>`

// A resident is a real daemon on loopback, which stops with the test.
type resident struct {
	*node.Node
	t    testing.TB
	dir  string
	stop func()
}

// newResident starts a node that is alone, and has done nothing.
func newResident(t testing.TB, name string) *resident {
	t.Helper()
	dir := t.TempDir()
	d, err := daemon.Start(t.Context(), daemon.Options{Dir: dir, Adjust: func(s *config.Settings) error {
		s.Name, s.Listen, s.AgentAddr = name, []string{"/ip4/127.0.0.1/tcp/0"}, "127.0.0.1:0"
		return nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	stopped := false
	r := &resident{d.Session().Node, t, dir, func() {
		if !stopped {
			stopped = true
			d.Close()
		}
	}}
	t.Cleanup(r.stop)
	return r
}

// ask runs an operation as the command line does, and fails the test if it fails.
func ask[Request, Response any](r *resident, op api.Op[Request, Response], request Request) Response {
	r.t.Helper()
	response, err := control.Do(context.Background(), r.dir, op, request)
	if err != nil {
		r.t.Fatalf("%s: %v", op.Name(), err)
	}
	return response
}

// link returns a new one-time link to the node's page.
func (r *resident) link() string { return ask(r, api.PageLink, api.None{}).URL }

func (r *resident) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// await returns when news from another node has arrived.
func (r *resident) await(what string, arrived func() bool) {
	r.t.Helper()
	for began := time.Now(); !arrived(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *resident) offer(name, about string, price protocol.Amount, run func(context.Context, []byte) ([]byte, error)) {
	r.t.Helper()
	r.must(r.Share(tool.Tool{Name: name, About: about, Pricing: tool.Pricing{Price: price}, Handler: tool.Func(run)}))
}

// buy makes a call as an agent, or with "" as the operator. The tool may fail.
func (r *resident) buy(agent, name string) ahp.ReceiptID {
	r.t.Helper()
	call := r.Call
	if agent != "" {
		a, err := r.Agent(agent)
		r.must(err)
		call = a.Call
	}
	result, err := call(context.Background(), node.Request{Tool: name, Data: []byte("hello")})
	if result == nil {
		r.t.Fatalf("call %s: %v", name, err)
	}
	return result.Receipt.ID
}

// A town is a little private network that has been in use, as its founder sees it.
//
//	founder  weather (1 sat); 500 sat a day; agents researcher (spent 19 of 50 a day),
//	         scribe (5 of 6) and idle (no budget)
//	alice    upper (free), translate (2 sat), report (5 sat; calls translate and summarise)
//	bob      summarise (1 sat; calls upper), broken (fails), markup (free; answers with markup)
//	carol    away; the founder's name for her is markup
type town struct {
	*resident
	alice, bob *resident
	carol      protocol.Key

	chain        ahp.ReceiptID // of a call of report, which rests on three more
	negotiations []string      // with alice and with bob; each waits for the founder's approval
}

func newTown(t testing.TB) *town {
	t.Helper()
	w := &town{resident: newResident(t, "home"), alice: newResident(t, "alice"), bob: newResident(t, "bob "+markup)}
	carol := newResident(t, "carol")
	w.carol = carol.Key()
	token := ask(w.resident, api.Invite, api.InviteRequest{Uses: 3, Expires: "1h"}).Token
	for name, r := range map[string]*resident{"alice": w.alice, "bob": w.bob, markup: carol} {
		w.must(r.Join(t.Context(), token, node.JoinOptions{}))
		ask(w.resident, api.Trust, api.TrustRequest{KeyRequest: api.KeyRequest{Key: r.Key().String()}, Name: name})
	}
	w.stock()
	w.trade()
	w.negotiations = []string{w.haggle(w.alice, "Would you do better for a regular?"), w.haggle(w.bob, markup)}
	carol.stop()
	w.await("carol to be away", func() bool { return w.Network().Path(w.carol) == "" })
	return w
}

func (w *town) stock() {
	says := func(text string) func(context.Context, []byte) ([]byte, error) {
		return func(context.Context, []byte) ([]byte, error) { return []byte(text), nil }
	}
	uses := func(r *resident, names ...string) func(context.Context, []byte) ([]byte, error) {
		return func(ctx context.Context, body []byte) ([]byte, error) {
			for _, name := range names {
				result, err := r.Call(ctx, node.Request{Tool: name, Data: body})
				if err != nil {
					return nil, err
				}
				body = result.Data
			}
			return body, nil
		}
	}
	w.offer("weather", "Tomorrow's weather for a place", protocol.Sat, says("sunny"))
	w.alice.offer("upper", "Turns text into capitals", 0, func(_ context.Context, body []byte) ([]byte, error) { return bytes.ToUpper(body), nil })
	w.alice.offer("translate", "Translates English into French", 2*protocol.Sat, says("bonjour"))
	w.alice.offer("report", "Writes a short report in French", 5*protocol.Sat, uses(w.alice, "translate", "summarise"))
	w.bob.offer("summarise", "Shortens a text to its main points", protocol.Sat, uses(w.bob, "upper"))
	w.bob.offer("markup", "Says "+markup+" <script>alert(1)</script>", 0, says(markup))
	w.bob.offer("broken", "Always fails", 0, func(context.Context, []byte) ([]byte, error) { return nil, tool.Errorf("no luck: %s", markup) })
	for _, r := range []*resident{w.resident, w.alice, w.bob} {
		ask(r, api.SetCredit, api.MoneyRequest{With: api.AllMembers, Amount: 1000 * protocol.Sat})
		ask(r, api.Budget, api.BudgetRequest{Set: perDay(500)})
		r.await("every tool and member", func() bool {
			found, _ := r.Find(context.Background(), "")
			return len(found) == 7 && len(r.Network().Members()) == 4
		})
	}
}

func perDay(sat protocol.Amount) map[string]*protocol.Amount {
	return map[string]*protocol.Amount{"per-day": new(sat * protocol.Sat)}
}

func (w *town) trade() {
	for name, budget := range map[string]protocol.Amount{"researcher": 50, "scribe": 6, "idle": 0} {
		if ask(w.resident, api.AddAgent, api.AgentRequest{Name: name}); budget > 0 {
			ask(w.resident, api.Budget, api.BudgetRequest{Agent: name, Set: perDay(budget)})
		}
	}
	rate := func(r *resident, id ahp.ReceiptID, score int, tags ...string) {
		ask(r, api.Rate, api.RateRequest{Receipt: string(id), Score: score, Tags: tags})
	}
	for range 7 {
		w.buy("researcher", "translate")
	}
	for range 5 {
		w.buy("scribe", "summarise")
	}
	w.alice.buy("", "weather")
	w.buy("", "markup")
	rate(w.bob, w.bob.buy("", "translate"), 4, "accurate")
	rate(w.resident, w.buy("", "translate"), 5, "fast")
	rate(w.resident, w.buy("", "broken"), 1)
	w.chain = w.buy("researcher", "report")
	w.await("the chain's receipts", func() bool {
		chain, _ := w.Chain(context.Background(), w.chain)
		return len(chain) == 4
	})
	w.await("bob's rating of alice", func() bool {
		var request api.StandingRequest
		request.Key = "alice"
		return ask(w.resident, api.Standing, request).Ratings == 2
	})
}

// haggle has a buyer agree a price for weather, which then waits for the founder's approval.
func (w *town) haggle(buyer *resident, words string) (session string) {
	mandate := func(r *resident, side anp.Actor, limit string) {
		ask(r, api.Mandates, api.MandateRequest{As: side, File: fmt.Appendf(nil, `{
			"party": "A %s", "agent": {"name": "Its agent", "declared_ai": true},
			"may_discuss": ["price", "quantity", "term"], "may_disclose": ["list prices"], "will_not_disclose": ["private limits"],
			"offer_authority": "bind_with_human_approval", "private": {%s}}`, side.Word(), limit)})
	}
	mandate(w.resident, anp.Vendor, `"price_floor": 0.6`)
	mandate(buyer, anp.Buyer, `"price_ceiling": 0.9`)
	session = ask(buyer, api.OpenNegotiation, api.OpenRequest{Counterpart: api.Counterpart{With: w.Key().String(), As: "buyer"}}).ID
	ask(buyer, api.Say, api.ActRequest{Session: session, Subject: "Forecasts", Text: words})
	ask(buyer, api.Offer, api.ActRequest{Session: session, Terms: api.Terms{Tool: "weather", Quantity: new(int64(100)), Price: "0.5"}})
	ask(w.resident, api.Counter, api.ActRequest{Session: session, Terms: api.Terms{Price: "0.75", Note: "That is the best that I can do."}})
	ask(buyer, api.NegotiationLog, api.IDRequest{ID: session})
	ask(buyer, api.Accept, api.ActRequest{Session: session})
	w.await("an approval", func() bool {
		return slices.ContainsFunc(ask(w.resident, api.Approvals, api.None{}), func(a access.Approval) bool { return a.Subject == session })
	})
	return session
}
