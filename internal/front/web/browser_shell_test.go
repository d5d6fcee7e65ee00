package web_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func TestPageOfANewNode(t *testing.T) {
	t.Parallel()
	r := newResident(t, "new")
	b := openTab(t, r.link())
	if hash := eval[string](b, `location.search + location.hash + document.cookie`); hash != "#/network" {
		t.Errorf("the address and the cookies that a script can read are %q", hash)
	}

	t.Run("empty states say what to do", func(t *testing.T) {
		b := b.in(t)
		for route, next := range map[string]string{"network": "souk invite", "tools": "souk share", "approvals": "souk agent add"} {
			b.visit("#/" + route)
			b.see(".empty code", next)
			b.inspect(route + "-empty")
		}
		if n := b.count("#waiting[hidden]"); n != 1 {
			t.Error("approvals are counted when none waits")
		}
	})

	t.Run("bad addresses", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/constructor")
		b.see("main", "There is no such view")
		b.visit("#/network/%zz")
		b.see("main", "There is no such view")
	})

	t.Run("keyboard", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/network")
		b.do(chromedp.Reload())
		b.see("h1", "Network")
		b.press(kb.Tab)
		b.see(":focus-visible", "Skip to the content")
		b.press(kb.Tab + kb.Tab + kb.Tab + kb.Enter)
		b.see("h1", "Tools")
		b.see("[aria-current=page]", "Tools")
		b.press(kb.Tab)
		b.wait(`document.activeElement.type === "search" && document.title === "Tools · Souk"`)
	})

	t.Run("a new tool appears unasked, and the rest stays", func(t *testing.T) {
		b := b.in(t)
		r.offer("first", "Says \u202ehello\x1b[2J", 0, func(context.Context, []byte) ([]byte, error) { return nil, nil })
		b.visit("#/tools")
		b.see(".tool", "Says \ufffdhello\ufffd[2J")
		eval[bool](b, `{
			window.kept = document.querySelector(".tool button");
			kept.focus();
			getSelection().selectAllChildren(document.querySelector(".tool h2"));
			true;
		}`)
		r.offer("another", strings.Repeat("long", 100), 0, func(context.Context, []byte) ([]byte, error) { return nil, nil })
		b.see(".tool h2", "another")
		if !eval[bool](b, `document.activeElement === kept && String(getSelection()).trim() === "first"`) {
			t.Error("the refresh lost the focus or the selection")
		}
		b.inspect("tools-long")
	})

	t.Run("closing the dialog cancels the call", func(t *testing.T) {
		b := b.in(t)
		began, ended := make(chan struct{}), make(chan struct{})
		r.offer("slow", "", 0, func(ctx context.Context, _ []byte) ([]byte, error) {
			close(began)
			<-ctx.Done()
			close(ended)
			return nil, ctx.Err()
		})
		closed := func(c chan struct{}) func() bool {
			return func() bool {
				select {
				case <-c:
					return true
				default:
					return false
				}
			}
		}
		b.visit("#/tools")
		b.click("[data-tool=slow] button")
		b.click("dialog .primary")
		r.await("the call to begin", closed(began))
		b.press(kb.Escape)
		r.await("the call to end", closed(ended))
	})

	t.Run("a link with a false secret changes nothing", func(t *testing.T) {
		b := b.in(t)
		b.do(chromedp.Navigate(eval[string](b, `location.origin`) + "/index.html#secret=false"))
		b.see("main", r.Key().String())
	})

	t.Run("a browser without the secret is told how to get in", func(t *testing.T) {
		b := b.in(t)
		eval[bool](b, `localStorage.clear(), true`)
		b.visit("#/network")
		b.see("#trouble", "not signed in", "souk ui")
		b.inspect("locked-out")
		b.do(chromedp.Navigate(r.link()))
		b.see("main", r.Key().String())
	})

	t.Run("a lost node", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/network")
		r.stop()
		b.refresh()
		b.see("#trouble", "does not answer", "souk up")
		b.see("#live", "Offline")
		b.see("main", r.Key().String())
		b.inspect("lost")
		b.visit("#/approvals") // whose module can no longer be loaded
		b.see("#trouble", "does not answer")
	})
}

func TestPageOfATown(t *testing.T) {
	t.Parallel()
	w := newTown(t)
	b := openTab(t, w.link())

	t.Run("network", func(t *testing.T) {
		b := b.in(t)
		b.see("main", "A private network of 4 members", w.Key().String())
		b.see(".map .direct", "alice", "bob")
		b.see(".map .away", markup)
		if direct, away := b.count(".map .direct"), b.count(".map .away"); direct != 2 || away != 1 {
			t.Errorf("the picture has %d direct and %d away", direct, away)
		}
		b.inspect("network-markup")
		ask(w.resident, api.Trust, api.TrustRequest{KeyRequest: api.KeyRequest{Key: w.carol.String()}, Name: "carol"})
		b.refresh()
		b.see(".map .away", "carol")
		b.inspect("network")
		b.click(".map .direct a circle")
		b.wait(`decodeURIComponent(location.hash) === %q`, "#/standing/"+w.alice.Key().String())
	})

	t.Run("search", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/tools")
		b.see(".search", "7 tools")
		b.see("[data-tool=translate]", "2 sat", "alice", "trusted", "standing +")
		b.see("[data-tool=markup]", markup, "free")
		b.see("[data-tool=weather]", "yours")
		b.inspect("tools")
		b.click("input")
		b.press("capitals")
		b.see(".search", "1 tool")
		b.see(".tool h2", "upper")
		eval[bool](b, `document.activeElement.select(), true`)
		b.press("zebra" + kb.Enter)
		b.see(".empty", "Nothing matches “zebra”")
	})

	t.Run("try a free tool by keyboard", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/tools")
		eval[bool](b, `document.querySelector("[data-tool=upper] button").focus(), true`)
		b.press(kb.Enter)
		b.press("héllo" + kb.Tab + kb.Tab + kb.Enter)
		b.see("dialog .result", "HÉLLO", "It was free")
		b.press(kb.Escape)
		b.wait(`!document.querySelector("dialog") && document.activeElement.ariaLabel === "Try upper"`)
	})

	t.Run("nothing is paid before its price is agreed", func(t *testing.T) {
		b := b.in(t)
		calls := func() (n int) {
			for _, err := range w.Ledger().Rows(store.Filter{}) {
				w.must(err)
				n++
			}
			return n
		}
		reprice := func(sat protocol.Amount) {
			w.alice.offer("translate", "Translates English into French", sat*protocol.Sat, func(context.Context, []byte) ([]byte, error) { return []byte("bonjour"), nil })
			w.await("the new price", func() bool {
				return slices.ContainsFunc(ask(w.resident, api.Find, api.FindRequest{}).Tools, func(l api.Listing) bool {
					return l.Tool == "translate" && l.Price == sat*protocol.Sat
				})
			})
		}
		before := calls()
		b.visit("#/tools")
		b.click("[data-tool=translate] button")
		b.click("dialog .primary")
		b.see("dialog .primary", "Pay up to 2 sat")
		reprice(3)
		b.click("dialog .primary")
		b.see("dialog .primary", "Pay up to 3 sat")
		if n := calls() - before; n != 0 {
			t.Fatalf("%d calls were made", n)
		}
		b.click("dialog .primary")
		b.see("dialog .result", "bonjour", "It cost 3 sat")
		b.inspect("try")
		last, err := w.Ledger().Last()
		if n := calls() - before; err != nil || n != 1 {
			t.Fatalf("%d calls were made: %v", n, err)
		}
		b.click("dialog .result a")
		b.wait(`decodeURIComponent(location.hash) === %q && !document.querySelector("dialog")`, "#/receipt/"+last.ID)
	})

	t.Run("results and failures stay text", func(t *testing.T) {
		b := b.in(t)
		for name, want := range map[string]string{"markup": markup, "broken": "no luck: " + markup} {
			b.visit("#/tools")
			b.click("[data-tool=" + name + "] button")
			b.click("dialog .primary")
			b.see("dialog .result", want, "See the receipt")
			b.inspect("try-" + name)
		}
	})

	t.Run("parameters", func(t *testing.T) {
		b := b.in(t)
		w.must(w.alice.Share(tool.Tool{
			Name: "greet", Params: `{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}`,
			Handler: tool.Func(func(context.Context, []byte) ([]byte, error) { return []byte("welcome"), nil }),
		}))
		b.visit("#/tools")
		b.click("[data-tool=greet] button")
		if start := eval[string](b, `JSON.stringify(JSON.parse(document.activeElement.value))`); start != `{"name":""}` {
			t.Errorf("the parameters start as %s", start)
		}
		b.click("dialog .primary")
		b.see("dialog .result", "welcome")
		eval[string](b, `document.querySelector("[name=params]").value = "{oops"`)
		b.click("dialog .primary")
		b.see("dialog .result .bad", "param")
	})

	t.Run("approve and deny", func(t *testing.T) {
		b := b.in(t)
		waiting := ask(w.resident, api.Approvals, api.None{})
		b.visit("#/approvals")
		b.see("#waiting", "2")
		b.click("summary")
		b.refresh()
		b.see("details[open]", `"unit_price": 0.75`)
		b.inspect("approvals")
		for i, answer := range []struct{ verb, says string }{{"approve", "Approved"}, {"deny", "Denied"}} {
			card := fmt.Sprintf("[data-id=%q]", waiting[i].ID)
			b.click(card + " [value=" + answer.verb + "]")
			b.see(card, answer.says)
			b.refresh()
			if left := ask(w.resident, api.Approvals, api.None{}); len(left) != 1-i || b.count(".question") != 2 {
				t.Errorf("after %s, %d wait, and %d are shown", answer.verb, len(left), b.count(".question"))
			}
		}
		b.wait(`document.getElementById("waiting").hidden`)
		if deals := ask(w.resident, api.Deals, api.None{}); len(deals) != 1 {
			t.Errorf("there are %d deals", len(deals))
		}
	})

	t.Run("a member goes away", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/network")
		eval[bool](b, `[...document.querySelectorAll("td a")].find((a) => a.text === "bob").focus(), true`)
		w.bob.stop()
		w.await("bob to be away", func() bool { return w.Network().Path(w.bob.Key()) == "" })
		b.refresh()
		b.see(".map .away", "bob")
		b.see("tr:focus-within", "bob", "away")
	})

	// No relay forms on loopback, so here the node's answer is added to on its way to the view.
	t.Run("a crowd, some of it relayed", func(t *testing.T) {
		b := b.in(t)
		eval[bool](b, `{
			const real = fetch;
			window.fetch = async (url, request) => {
				const reply = await real(url, request);
				if (url !== "/op/status") return reply;
				const answer = await reply.json();
				for (let i = 0; i < 40; i++) answer.response.peers.push({key: "ed25519:" + btoa(i * 7919 + "somewhere"), path: i < 3 ? "relayed" : "direct"});
				return Response.json(answer);
			};
			true;
		}`)
		b.visit("#/network")
		b.see("figure", "10 of 43 shown")
		if relayed, away, rows := b.count(".map .relayed"), b.count(".map .away"), b.count("tbody tr"); relayed != 3 || away != 2 || rows != 43 {
			t.Errorf("%d relayed and %d away are pictured, and %d listed", relayed, away, rows)
		}
		b.inspect("network-crowd")
	})
}
