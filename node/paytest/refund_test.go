package paytest

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// A feeless rail takes any proof for 2 sat, and gives change.
type feeless struct {
	hollow
	store *store.Store
}

func (*feeless) ChangeFor(string) (ahp.Offer, error) { return ahp.Offer{Rail: "hollow"}, nil }

func (r *feeless) move(from, to pay.Account, amount protocol.Amount) error {
	return r.store.Update(func(tx *store.Tx) error { return pay.Move(tx, pay.Entry{From: from, To: to, Amount: amount}) })
}

func (r *feeless) Collect(_ context.Context, _ string, _ pay.Bill, from pay.Account) (protocol.Amount, error) {
	return 2 * sat, r.move(from, "purse", 2*sat)
}

func (r *feeless) Pay(_ context.Context, p pay.Payment) (pay.Paid, error) {
	return pay.Paid{Proof: "change", Amount: p.Most}, r.move("purse", p.To, p.Most)
}

func TestOnlySoManyPaymentsComeBackWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rail := new(feeless)
		p := openPurse(t, nil, rail)
		rail.store = p.store
		proofs := 0
		cycle := func() error {
			proofs++
			ticket, _ := p.Ticket(t.Context(), rail, strconv.Itoa(proofs))
			refusal := ticket.Collect(t.Context(), pay.Bill{Amount: sat}, peer)
			if change, err := ticket.End(t.Context()); refusal == nil && change.Amount != 2*sat {
				t.Fatalf("got %v back: %v", change.Amount, err)
			}
			return refusal
		}
		var refusal error
		for refusal == nil && proofs <= 1000 {
			refusal = cycle()
		}
		if totals, _ := p.Totals(); proofs != 1001 || refusal == nil || protocol.ProblemOf(refusal).Limit != "refunds" || len(totals) > 0 {
			t.Fatalf("payment %d: %v, with the accounts %v", proofs, refusal, totals)
		}
		time.Sleep(90 * time.Second)
		if err := cycle(); err != nil {
			t.Fatal(err)
		}
	})
}
