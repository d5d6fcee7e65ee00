package cashu

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func TestFunding(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{})
	p := newPurse(t, mint, 0)
	wantKind(t, failure(p.Fund(t.Context(), "", 1500)), protocol.InvalidParams)
	f := must(p.Fund(t.Context(), "", sat(50)))
	stale := p.backup()
	wantKind(t, p.Recover(t.Context()), protocol.PaymentRequired)
	mint.Pay(f.Invoice)
	mint.Rotate(1, 0)
	wantKind(t, p.Recover(t.Context()), nil)
	wantKind(t, p.AwaitFunding(t.Context(), f), nil)
	wantKind(t, stale.Recover(t.Context()), nil)
	want(t, "the stale wallet's ecash", stale.held(), sat(50))
	want(t, "lost", stale.total(pay.Lost), 0)

	f = must(p.Fund(t.Context(), mint.URL, sat(7)))
	// A clock that jumps years ahead does not make the wallet forget an invoice that can still be paid.
	wantKind(t, p.store.Update(func(tx *store.Tx) error {
		kept, _, err := store.Load[funding](tx, fundingPrefix+f.ID)
		kept.Expires = kept.Expires.AddDate(-5, 0, 0)
		return errors.Join(err, tx.Save(fundingPrefix+f.ID, kept))
	}), nil)
	wantKind(t, p.Recover(t.Context()), protocol.PaymentRequired)
	mint.Pay(f.Invoice)
	mint.LoseReply("/v1/mint/bolt11")
	wantKind(t, p.AwaitFunding(t.Context(), f), nil)
	want(t, "funded", p.held(), sat(57))
	addsUp(t, mint, p)
}

func TestMelting(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{FeePPK: 100, NoDLEQ: true})
	p := newPurse(t, mint, 2000)
	bill := func(id string, sats int) (payment pay.Payment, preimage string) {
		payment = p.payment(id, uint64(sats))
		payment.Offer.Invoice, preimage = mint.Invoice(sats)
		return payment, preimage
	}
	mint.SetMelts(interop.Melt{Fee: 1})
	for i, lose := range []func(string){func(string) {}, mint.LoseReply} {
		payment, preimage := bill(fmt.Sprint(i), 500)
		lose("/v1/melt/bolt11")
		for range 2 {
			want(t, "the preimage", must(p.PayInvoice(t.Context(), payment)), preimage)
		}
		if cost := p.total(payment.To); cost < sat(502) || cost > sat(504) { // of a reserve of 5, 4 came back
			t.Errorf("it cost %v", cost)
		}
		want(t, "taken", must(p.Reclaim(t.Context(), payment.ID)), true)
		addsUp(t, mint, p)
	}

	before := p.held()
	payment, _ := bill("dear", 100)
	payment.Most = sat(101)
	wantKind(t, failure(p.PayInvoice(t.Context(), payment)), protocol.OverBudget)
	payment.Amount = sat(99)
	wantKind(t, failure(p.PayInvoice(t.Context(), payment)), protocol.Mismatch)
	want(t, "after refusals", p.held(), before)

	for i, melt := range []interop.Melt{{NoPreimage: true}, {Preimage: strings.Repeat("ab", 32)}} {
		mint.SetMelts(melt)
		payment, _ = bill(fmt.Sprint("no preimage", i), 10)
		want(t, "the preimage", must(p.PayInvoice(t.Context(), payment)), "")
	}

	mint.SetMelts(interop.Melt{Fail: true})
	payment, _ = bill("fails", 10)
	wantKind(t, failure(p.PayInvoice(t.Context(), payment)), protocol.Unavailable)
	want(t, "taken", must(p.Reclaim(t.Context(), payment.ID)), false)
	addsUp(t, mint, p)

	mint.SetMelts(interop.Melt{Pending: true})
	for _, fails := range []bool{false, true} {
		payment, _ = bill(fmt.Sprint("slow", fails), 10)
		mint.LoseRequest("/v1/melt/quote/bolt11/")
		wantKind(t, failure(p.PayInvoice(t.Context(), payment)), protocol.OutcomeUnknown)
		wantKind(t, failure(p.Reclaim(t.Context(), payment.ID)), protocol.OutcomeUnknown)
		mint.EndMelts(interop.Melt{Fail: fails})
		want(t, "taken", must(p.Reclaim(t.Context(), payment.ID)), !fails)
		addsUp(t, mint, p)
	}
}

func TestAStaleCopy(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{NoDLEQ: true})
	p, payee := newPurse(t, mint, 300), newPurse(t, mint, 0)
	checks, pays, receives := p.backup(), p.backup(), p.backup()
	must(payee.collect(must(p.pay("a", 290)).Proof, 290))
	must(p.Receive(t.Context(), mint.Token(40)))

	c := must(checks.Check(t.Context()))
	want(t, "lost less found", c.Lost-c.Found, sat(250))
	want(t, "lost", checks.total(pay.Lost), sat(250))
	want(t, "a second check", must(checks.Check(t.Context())), Checked{})
	addsUp(t, mint, checks, payee)

	// Without a check, each finds out as it goes.
	must(payee.collect(must(pays.pay("b", 45)).Proof, 45))
	addsUp(t, mint, pays, payee)
	want(t, "received", must(receives.Receive(t.Context(), mint.Token(9))), sat(9))
	must(receives.Check(t.Context()))
	addsUp(t, mint, receives, payee)
}

func TestSendingAndRemovingAMint(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{FeePPK: 100, NoDLEQ: true})
	ctx := t.Context()
	p, friend := newPurse(t, mint, 100), newPurse(t, mint, 0)
	claimed, forgotten := must(p.Send(ctx, "", sat(10))), must(p.Send(ctx, mint.URL, sat(20)))
	want(t, "received", must(friend.Receive(ctx, claimed.Token)), sat(10))
	wantKind(t, failure(friend.Receive(ctx, claimed.Token)), protocol.Conflict)
	wantKind(t, failure(p.TakeBack(ctx, claimed.ID)), protocol.Conflict)
	left := must(p.Unclaimed(ctx))
	want(t, "unclaimed", len(left) == 1 && left[0].Token == forgotten.Token, true)
	wantKind(t, p.RemoveMint(ctx, mint.URL, true), protocol.Conflict)
	want(t, "taken back", must(p.TakeBack(ctx, forgotten.ID)), sat(20))
	want(t, "what the operator brought in", p.total(pay.Outside), -sat(99-10))
	addsUp(t, mint, p, friend)

	wantKind(t, p.RemoveMint(ctx, mint.URL, false), protocol.Conflict)
	wantKind(t, p.RemoveMint(ctx, mint.URL, true), nil)
	wantKind(t, failure(p.Receive(ctx, claimed.Token)), protocol.Mismatch)
	wantKind(t, p.AddMint(ctx, mint.URL+"/"), nil)
	addsUp(t, mint, p, friend)
}

func TestWithCashuTS(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{KeysetVersion: 1, FeePPK: 250})
	theirs := func(ctx context.Context, args ...string) []string {
		line := interop.Node(t, "cashu_wallet.mjs", append([]string{mint.URL}, args...)...)
		out, err := exec.CommandContext(ctx, line[0], line[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("cashu-ts: %v\n%s", err, out)
		}
		return strings.Fields(string(out))
	}
	ctx, p := t.Context(), newPurse(t, mint, 0)
	for version := 1; version <= 2; version++ {
		if version == 2 {
			mint.Rotate(2, 100)
		}
		bill, h := pay.Bill{Amount: sat(44) + 1}, http.Header{}
		p.Challenge(h, must(p.Offer(ctx, bill)), bill)
		reply := theirs(ctx, "pay", h.Get("X-Cashu"), mint.Token(64))
		want(t, "collected", must(p.collect(reply[0], 45)), sat(45))

		h.Set("X-Cashu", reply[1])
		offer, amount, _ := p.OfferIn(h)
		want(t, "the amount of their creqB", amount, sat(45))
		must(p.Receive(ctx, mint.Token(30)))
		paid := must(p.Pay(ctx, pay.Payment{ID: fmt.Sprint(version), Offer: offer, Most: sat(55), To: pay.Spent}))
		want(t, "what they got", theirs(ctx, "receive", paid.Proof)[0], paid.Amount.String())
	}

	words, keysets := must(p.Seed()), must(p.mint(mint.URL)).Keysets
	want(t, "what they restore", theirs(ctx, "restore", words, keysets[0].ID, keysets[1].ID)[0], p.held().String())
	again := newPurse(t, mint, 0)
	want(t, "what we restore", must(again.RestoreSeed(ctx, strings.ToUpper(words))), p.held())
	want(t, "what we restore again", must(again.RestoreSeed(ctx, words)), 0)
	wantKind(t, failure(again.RestoreSeed(ctx, strings.Repeat("abandon ", 11)+"about")), protocol.Conflict)
}
