package paytest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// A robbed rail pays with proofs that someone else has spent by the time they arrive.
type robbed struct {
	hollow
	store *store.Store
}

func (*robbed) Funds(context.Context, ahp.Offer) (protocol.Amount, error) { return 5 * sat, nil }
func (*robbed) Reclaim(context.Context, string) (bool, error)             { return true, nil }

func (r *robbed) Pay(_ context.Context, p pay.Payment) (pay.Paid, error) {
	return pay.Paid{Proof: "spent", Amount: p.Amount}, r.store.Update(func(tx *store.Tx) error {
		paid, _ := pay.Total(tx, p.To)
		return pay.Move(tx, pay.Entry{From: "purse", To: p.To, Amount: p.Amount - paid, Why: p.Why})
	})
}

func TestTopUpsThatAProviderDeniesCountAgainstItsLimit(t *testing.T) {
	rail := new(robbed)
	p := openPurse(t, nil, rail)
	rail.store = p.store
	p.SetBudget(pay.Node, pay.Limits{Total: new(100 * sat), PerProvider: new(12 * sat)})
	p.Attach(func(_ context.Context, _ protocol.Key, m *pay.Message) (*pay.Reply, error) {
		if m.Op == "deposit" {
			return nil, protocol.Conflict.Errorf("it is spent")
		}
		return &pay.Reply{Offers: []ahp.Offer{{Rail: "hollow"}}}, nil
	})
	var err error
	for range 5 {
		err = p.TopUp(t.Context(), peer, pay.Claim{Amount: 5 * sat, Scopes: []pay.Scope{pay.Node}})
	}
	if totals, _ := p.Totals(); totals[pay.Lost] != 10*sat || protocol.ProblemOf(err).Limit != "per-provider" ||
		!strings.Contains(protocol.ProblemOf(err).Hint, "denied getting 10 sat") {
		t.Errorf("%v sat are lost, and the last try gave %v", totals[pay.Lost], err)
	}
}

func TestATopUpThatNobodyHasIsWrittenOff(t *testing.T) {
	for _, first := range []protocol.Kind{protocol.Conflict, protocol.OutcomeUnknown, protocol.Unreachable} {
		rail := new(robbed)
		p := openPurse(t, nil, rail)
		rail.store = p.store
		p.SetBudget(pay.Node, pay.Limits{Total: new(100 * sat)})
		var asked atomic.Bool
		p.Attach(func(_ context.Context, _ protocol.Key, m *pay.Message) (*pay.Reply, error) {
			if m.Op != "deposit" {
				return &pay.Reply{Offers: []ahp.Offer{{Rail: "hollow"}}}, nil
			} else if !asked.Swap(true) {
				return nil, first.Errorf("the first answer")
			}
			return nil, protocol.Conflict.Errorf("it is spent")
		})
		err := p.TopUp(t.Context(), peer, pay.Claim{Amount: 5 * sat, Scopes: []pay.Scope{pay.Node}})
		// After a failure that may pass, tasks and OpenAI's clients would try again, and lose another.
		if !pay.IsFinal(err) || !strings.Contains(err.Error(), "5 sat are lost") {
			t.Errorf("after %s the call fails with %s: %v", first, protocol.ProblemOf(err).Kind(), err)
		}
		totals, _ := p.Totals()
		budget, _ := p.Budget(pay.Node)
		if p.Recover(t.Context()) != nil || totals[pay.Lost] != 5*sat || budget.PaidOut != (pay.Use{Hour: 5 * sat, Day: 5 * sat, Total: 5 * sat}) {
			t.Fatalf("after %v the accounts are %v, and the budget %+v", err, totals, budget.PaidOut)
		}
	}
}
