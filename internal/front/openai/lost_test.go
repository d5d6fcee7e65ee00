package openai

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func TestALostAnswerIsFetchedByTheErrorsID(t *testing.T) {
	w := newWorld(t)
	w.pricing = tool.Pricing{Price: protocol.Sat}
	var runs atomic.Int32
	bad, mend := context.WithCancel(t.Context())
	w.shareMock(func(rw http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		for ; bad.Err() == nil; time.Sleep(10 * time.Millisecond) { // the node sends the call again by itself
			w.consumer.Network().Host().Network().ClosePeer(w.provider.Network().Host().ID())
		}
		io.WriteString(rw, `{"choices":["once"]}`)
	})
	w.allow(10)
	w.must(w.provider.Wallet().SetCredit(pay.OneKey(w.consumer.Key()), 10*protocol.Sat))

	_, text := w.do("POST", "/chat/completions", chat("tiny", ""))
	mend()
	var failed struct {
		Error struct {
			CallID string `json:"call_id"`
		} `json:"error"`
	}
	if w.must(protocol.Decode([]byte(text), &failed)); failed.Error.CallID == "" {
		t.Fatalf("the error has no id: %s", text)
	}
	networktest.Eventually(t, "the provider is back", func() bool {
		_, text = w.do("POST", "/chat/completions", chat("tiny", ""), "Idempotency-Key", failed.Error.CallID)
		return !strings.Contains(text, "outcome_unknown")
	})
	budget, err := w.consumer.Wallet().Budget(pay.Node)
	if w.must(err); !strings.Contains(text, "once") || runs.Load() != 1 || budget.Charged.Total != protocol.Sat {
		t.Errorf("after %d runs, for %v sat: %s", runs.Load(), budget.Charged.Total, text)
	}
}
