package web_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
)

func TestOnlyWhatWasShownIsAgreedTo(t *testing.T) {
	t.Parallel()
	w := newTown(t)
	b := openTab(t, w.link())

	t.Run("a price that rises after the quote", func(t *testing.T) {
		b := b.in(t)
		b.visit("#/tools")
		eval[bool](b, `{
			const real = fetch;
			window.fetch = async (url, request) => {
				if (url === "/op/call") await new Promise((go) => (window.letGo = go));
				return real(url, request);
			};
			true;
		}`)
		b.click("[data-tool=upper] button")
		b.click("dialog .primary")
		b.wait(`window.letGo`)
		w.alice.offer("upper", "", 40*protocol.Sat, func(context.Context, []byte) ([]byte, error) { return []byte("ran"), nil })
		w.await("the new price", func() bool {
			return slices.ContainsFunc(ask(w.resident, api.Find, api.FindRequest{}).Tools, func(l api.Listing) bool { return l.Price == 40*protocol.Sat })
		})
		eval[bool](b, `letGo(), true`)
		b.see("dialog .result", "may now cost 40 sat, and 0 were agreed")
		if eval[bool](b, `document.querySelector("dialog .primary").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", repeat: true, cancelable: true}))`) {
			t.Error("a held key presses the button again")
		}
	})

	t.Run("a question that goes", func(t *testing.T) {
		b := b.in(t)
		waiting := ask(w.resident, api.Approvals, api.None{})
		first, second := fmt.Sprintf("[data-id=%q]", waiting[0].ID), fmt.Sprintf("[data-id=%q]", waiting[1].ID)
		top := func() int { return eval[int](b, `document.querySelector(%q).offsetTop`, second) }
		b.visit("#/approvals")
		was := top()
		ask(w.resident, api.Deny, api.IDRequest{ID: waiting[0].ID})
		if b.refresh(); top() < was-5 || b.count(first+" button") > 0 {
			t.Errorf("the next question moved from %d to %d, or the old one can still be answered", was, top())
		}
		b.see(first, "No longer waits")
	})
}
