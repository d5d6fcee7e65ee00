package paytest

import (
	"context"
	"strings"
	"testing"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
)

func TestAPaidCallWithNoIDCanBeFetchedAfterItsProviderDied(t *testing.T) {
	for name, inquired := range map[string]bool{"once the receipt has come": true, "at once": false} {
		t.Run(name, func(t *testing.T) {
			w := onCredit(t)
			// The shop's disk keeps the charge, and is dead before the caller hears of it.
			w.inEachTool(func(context.Context) { w.shop.disk.fate.Store(done) })
			r := w.order("fixed", false, false)
			r.Data = []byte("a body")
			failure := w.call(r)
			w.want(failure, protocol.OutcomeUnknown)
			problem := protocol.ProblemOf(failure)
			if r.ID = problem.CallID; r.ID == "" || !strings.Contains(problem.Hint, r.ID) {
				t.Fatalf("no id in %+v", *problem)
			}
			w.inEachTool(nil)
			w.restart(w.buyer, true)
			if w.revive(); inquired {
				w.settle()
				w.equal("spent, before the result is fetched", w.totals(w.buyer)[pay.Spent], 3*sat)
			}
			other := r
			other.Data = []byte("another")
			w.want(w.call(other), protocol.Conflict)
			result, err := w.buyer.Call(w.ctx, r)
			if w.check(err); string(result.Data) != "call-1" || string(result.Settlement.ID) != r.ID {
				t.Fatalf("got %q, settled as %s", result.Data, result.Settlement.ID)
			}
			w.settle() // which counts the runs and the receipts
			w.equal("spent", w.totals(w.buyer)[pay.Spent], 3*sat)
		})
	}
}
