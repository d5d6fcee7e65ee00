package web_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// TestViews follows one town through the views of its past. Each part leaves more in it.
func TestViews(t *testing.T) {
	t.Parallel()
	w := newTown(t)
	b := openTab(t, w.link())
	for _, part := range []struct {
		name string
		test func(*tab, *town)
	}{
		{"spending", checkSpending}, {"provenance", checkProvenance}, {"standing", checkStanding},
		{"conversation", checkConversation}, {"ledger pages", checkLedgerPages}, {"tangled provenance", checkTangle},
		{"conversation with a node that is away", checkDraft},
	} {
		t.Run(part.name, func(sub *testing.T) {
			w.t, w.alice.t, w.bob.t = sub, sub, sub
			defer func() { w.t, w.alice.t, w.bob.t = t, t, t }()
			part.test(b.in(sub), w)
		})
	}
}

func TestViewsWithNothingToShow(t *testing.T) {
	t.Parallel()
	r := newResident(t, "new")
	b := openTab(t, r.link())
	for _, c := range []struct{ route, says, picture string }{
		{"#/ledger", "souk call TOOL", "ledger-empty"},
		{"#/ledger", "souk budget --per-day", ""},
		{"#/negotiations", "souk negotiate starter", "negotiations-empty"},
		{"#/standing/" + protocol.GenerateSigner().Key().String(), "souk rate last", "standing-empty"},
		{"#/standing", "No provider is picked", ""},
		{"#/receipt", "No receipt is picked", ""},
	} {
		b.visit(c.route)
		if b.see("main", c.says); c.picture != "" {
			b.inspect(c.picture)
		}
	}
	for _, view := range []string{"ledger", "receipt", "standing", "negotiations"} {
		b.visit("#/" + view + "/no-such-thing")
		b.expect("main .notice.bad", 1)
	}
}

// expect checks how many elements a selector matches.
func (b *tab) expect(selector string, want int) {
	b.t.Helper()
	if got := b.count(selector); got != want {
		b.t.Errorf("%s matches %d elements, not %d, in:\n%s", selector, got, want, b.text("main"))
	}
}

// choose picks an option of a list.
func (b *tab) choose(selector, value string) {
	b.t.Helper()
	eval[bool](b, `{ const e = document.querySelector(%q); e.value = %q; e.dispatchEvent(new Event("change")) }`, selector, value)
}

func checkSpending(b *tab, w *town) {
	const researcher, scribe = "[data-agent=researcher]", "[data-agent=scribe]"
	b.visit("#/ledger")
	b.see("[data-agent='']", "26 sat of 500 sat")
	b.see(researcher, "19 sat of 50 sat", "Even pace 2.08 sat an hour")
	b.see(researcher+" .spent title", "19 sat, now")
	b.expect(researcher+" rect", 25)
	b.see(scribe+" .limit.warn", "5 sat of 6 sat")
	b.see("[data-agent=idle]", "no budget", "souk budget --agent idle")
	b.see(".calls tbody tr:first-child", "report", "rests on 2", "Made by researcher", "alice", "−5 sat")
	b.see(".calls", "Served", "+1 sat", "failed")
	if share := eval[float64](b, `{ const e = document.querySelector("%s .track"); e.firstChild.offsetWidth / e.offsetWidth }`, researcher); math.Abs(share-0.38) > 0.01 {
		b.t.Errorf("19 sat of 50 fill %.2f of the meter", share)
	}
	b.inspect("ledger")

	// A new call shows, and what it does not change is left alone.
	eval[bool](b, `window.kept = [document.querySelector(%q), document.querySelector(".calls tbody a")], kept[1].focus(), true`, researcher)
	w.buy("scribe", "summarise")
	b.refresh()
	b.see(scribe, "6 sat of 6 sat", "cannot pay")
	b.see(".calls tbody tr:first-child", "Made by scribe")
	if !eval[bool](b, `kept[0].isConnected && document.activeElement === kept[1]`) {
		b.t.Error("a refresh drew again what had not changed, or lost the focus")
	}

	b.choose("#span", "hour")
	b.expect(researcher+" rect", 13)
	for filter, rows := range map[string]int{"agent=scribe": 6, "role=provider": 1, "agent=idle": 0} {
		b.choose("#filter", filter)
		b.wait(`document.querySelectorAll(".calls tbody tr").length === %d`, rows)
	}

	// Of many agents, those that spent most show first.
	for _, name := range []string{"a", "b", "c", "d"} {
		ask(w.resident, api.AddAgent, api.AgentRequest{Name: name})
	}
	b.refresh()
	b.expect(".spender", 1+6)
	b.expect(researcher+", "+scribe, 2)
	b.click(".section button")
	b.expect(".spender", 1+7)
}

func checkLedgerPages(b *tab, w *town) {
	for range 50 {
		w.buy("", "upper")
	}
	var want []string
	for _, l := range ask(w.resident, api.LedgerPage, api.LedgerPageRequest{Limit: 200}).Rows {
		want = append(want, string(l.ID))
	}
	listed := func() []string {
		return eval[[]string](b, `[...document.querySelectorAll(".calls a[href^='#/receipt/']")].map((a) => a.hash.split("/")[2])`)
	}
	b.visit("#/ledger")
	newest := listed()
	eval[bool](b, `document.querySelector("#older").focus(), true`)
	b.press(kb.Enter)
	b.see(".pager", "Page 2")
	if got := append(newest, listed()...); !slices.Equal(got, want) {
		b.t.Errorf("two pages list %d calls, which are not the ledger's %d in order", len(got), len(want))
	}
	b.expect("#older[aria-disabled=true]:focus", 1)
	b.click("#newer")
	b.see(".pager", "Page 1")
	if !slices.Equal(listed(), newest) {
		b.t.Error("the first page is not what it was")
	}
}

// papers returns the tools in a graph, row by row, and checks that no box hides another.
func (b *tab) papers() string {
	b.t.Helper()
	if eval[bool](b, `[...document.querySelectorAll(".paper")].map((e) => e.getBoundingClientRect()).some((p, i, all) =>
		all.slice(i + 1).some((q) => p.left < q.right && q.left < p.right && p.top < q.bottom && q.top < p.bottom))`) {
		b.t.Error("two receipts overlap")
	}
	return eval[string](b, `Object.values(Object.groupBy(document.querySelectorAll(".paper"), (e) => e.offsetTop))
		.map((row) => row.map((e) => e.firstChild.textContent).join(", ")).join(" / ")`)
}

func checkProvenance(b *tab, w *town) {
	b.visit("#/ledger")
	b.click(fmt.Sprintf("a[href='#/receipt/%s']", w.chain))
	b.see(".paper[aria-current]", "report", "by alice", "5 sat · for you")
	if got, want := b.papers(), "report / translate, summarise / upper"; got != want {
		b.t.Errorf("the graph is %q, not %q", got, want)
	}
	b.expect(".cites", 3)
	b.see(".facts", string(w.chain), "completed")
	b.inspect("receipt")

	eval[bool](b, `document.querySelector(".paper").focus(), true`)
	b.press(kb.Tab + kb.Tab + kb.Enter)
	b.see("h1", "summarise")
	b.see(".paper", "upper")
	b.click(".paper:last-child")
	b.see("main", "cites no other")
}

// checkTangle draws what a stranger may sign: an input that is cited twice, one that was never
// published, and more than there is room for.
func checkTangle(b *tab, w *town) {
	like, err := w.Receipt(b.t.Context(), w.chain)
	w.must(err)
	stranger := protocol.GenerateSigner()
	sign := func(name string, inputs ...ahp.ReceiptID) *ahp.Receipt {
		body := like.ReceiptBody
		body.Salt, body.Provider, body.Tool, body.Inputs = "", stranger.Key(), name, inputs
		receipt, err := ahp.SignReceipt(stranger, body)
		w.must(err)
		return receipt
	}
	publish := func(name string, inputs ...ahp.ReceiptID) ahp.ReceiptID {
		receipt := sign(name, inputs...)
		_, err := w.Discovery().PublishReceipt(b.t.Context(), receipt)
		w.must(err)
		return receipt.ID
	}
	source, late := publish("source"), sign("late")
	b.visit("#/receipt/" + string(publish(markup, source, publish("middle", source), late.ID)))
	if got, want := b.papers(), markup+" / middle, Not found / source"; got != want {
		b.t.Errorf("the graph is %q, not %q", got, want)
	}
	b.expect(".cites", 4)
	b.see(".notice.warn", "the chain is incomplete")
	b.inspect("receipt-incomplete")
	_, err = w.Discovery().PublishReceipt(b.t.Context(), late)
	w.must(err)
	b.click(".notice.warn button")
	b.see(".paper", "late")
	b.expect(".notice.warn", 0)

	var many []ahp.ReceiptID
	for _, l := range ask(w.resident, api.LedgerPage, api.LedgerPageRequest{Limit: 200}).Rows {
		many = append(many, l.ID)
	}
	b.visit("#/receipt/" + string(publish("digest", many...)))
	b.see("main", "the nearest 60 of")
	b.expect(".paper", 60)
	b.papers()
	b.inspect("receipt-wide")
}

func checkStanding(b *tab, w *town) {
	addsUp := func(name string) {
		b.t.Helper()
		weights := eval[[]float64](b, `[...document.querySelectorAll(".reasons data")].map((e) => Number(e.innerText.replace("−", "-")))`)
		var sum float64
		for _, weight := range weights[:len(weights)-1] {
			sum += weight
		}
		want := ask(w.resident, api.Standing, api.StandingRequest{KeyRequest: api.KeyRequest{Key: name}}).Standing.Standing
		if math.Abs(sum-want) > 0.002 || math.Abs(weights[len(weights)-1]-want) > 0.001 {
			b.t.Errorf("%s stands at %v, and the page shows %v", name, want, weights)
		}
	}
	b.visit("#/standing/" + w.alice.Key().String())
	b.see("h1", "alice")
	b.see(".reasons .for", "You rated it 5/5", "fast", "You made 9 calls", "bob rated it 4/5", "accurate", "You trust bob")
	addsUp("alice")

	// A rating from another node shows as it arrives.
	ask(w.bob, api.Complain, api.ComplainRequest{KeyRequest: api.KeyRequest{Key: w.alice.Key().String()}, Tags: []string{markup}})
	w.await("bob's complaint", func() bool { return w.Reputation().Standing(w.alice.Key()).Ratings == 3 })
	b.refresh()
	b.see(".reasons li", "bob rated it 2 times")
	b.expect(".reasons .against", 1)
	addsUp("alice")
	b.inspect("standing")

	b.click(".reasons .who")
	b.see("h1", "bob")
	b.see(".reasons", "You rated it 1/5", "of which 1 failed")
	addsUp("bob")
	b.click("main a[href^='#/ledger/']")
	b.see(".calls", "summarise", "broken")
	b.expect(fmt.Sprintf(".calls .who:not([title='%s'])", w.bob.Key()), 0)

	ask(w.resident, api.Block, api.KeyRequest{Key: w.carol.String()})
	b.visit("#/standing/" + w.carol.String())
	b.see("h1", markup)
	b.see(".notice.bad", "You have blocked it")
	b.inspect("standing-blocked")
}

func checkConversation(b *tab, w *town) {
	withAlice, withBob := w.negotiations[0], w.negotiations[1]
	b.visit("#/negotiations")
	b.expect(".sessions tbody tr", 2)
	b.see(".sessions tbody tr", "alice", "bob", "signed by them")
	b.inspect("negotiations")

	b.click(fmt.Sprintf("a[href='#/negotiations/%s']", withAlice))
	b.see(".theirs", "Would you do better for a regular?", "The buyer offered", "100 × call")
	b.see(".mine", "You countered", "That is the best that I can do.")
	if was, is := b.text(".turn del"), b.text(".turn ins"); was != "0.5 sat" || is != "0.75 sat" {
		b.t.Errorf("the counter is marked as changing %q to %q", was, is)
	}
	b.see("[role=status]", "souk negotiate accept "+withAlice[:8])
	b.inspect("conversation")

	// The deal and a new message show, and a mandate that is being read stays open.
	b.click(".theirs summary")
	ask(w.resident, api.Accept, api.ActRequest{Session: withAlice})
	ask(w.alice, api.Say, api.ActRequest{Session: withAlice, Text: "Thank you"})
	b.refresh()
	b.see(".turn:last-child", "Thank you")
	b.see(".notice.good", "Both sides have signed")
	b.see("details[open]", "price; quantity; term")

	// Every kind of change is marked, and the other side's text stays text.
	ask(w.resident, api.Decline, api.ActRequest{Session: withBob, Text: "Not at that price"})
	ask(w.bob, api.NegotiationLog, api.IDRequest{ID: withBob})
	ask(w.bob, api.Offer, api.ActRequest{Session: withBob, File: fmt.Appendf(nil, `{
		"currency": "SAT", "term_months": 3, "expires_at": "2999-01-01T00:00:00Z", "conditions": [%[1]q], "notes": "left\u202eright",
		"line_items": [{"sku": "tides", "description": %[1]q, "quantity": 5000, "unit": "call", "unit_price": 0.0001, "currency": "SAT"}]}`, markup)})
	b.visit("#/negotiations/" + withBob[:8])
	b.see(".words", markup, "Not at that price", "left\ufffdright")
	b.see(".turn:last-child ins", "tides", "5,000 × call", "0.0001 sat", "3 months", markup)
	b.see(".turn:last-child del", "weather", "0.75 sat", "1 month")
	b.see(".turn:last-child", "this offer stands")
	b.inspect("conversation-markup")

	// A long one shows its end first.
	for range 100 {
		ask(w.resident, api.Say, api.ActRequest{Session: withBob, Text: "And another thing"})
	}
	b.refresh()
	b.expect(".turn", 100)
	b.see(".turn:last-child", "event 107")
	b.click(".talk > button")
	b.expect(".turn", 107)
}

func checkDraft(b *tab, w *town) {
	session := w.negotiations[0]
	w.stop()
	ask(w.alice, api.Say, api.ActRequest{Session: session, Text: "Are you there?"})
	b = openTab(b.t, w.alice.link())
	b.visit("#/negotiations/" + session)
	b.see(".mine.draft", "Are you there?", "Not in the log yet")
	b.see(".theirs", "The vendor countered")
	b.see(".notice.warn", "the other side could not be asked")
	b.inspect("conversation-away")
}
