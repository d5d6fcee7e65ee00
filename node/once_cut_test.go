package node_test

import (
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// Even a request of one write is several packets, of which a link may deliver only the first.
func TestOnceOnlyCallThatHalfArrivesHasNotStarted(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "free"}, counted(&runs))
	share(t, provider, tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: protocol.Sat}}, counted(&runs))
	if err := provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), protocol.Sat); err != nil {
		t.Fatal(err)
	}
	for _, e := range []ahp.Envelope{
		{Tool: "/tool/free", Ceiling: "0", Once: true},
		{Tool: "/tool/paid", Ceiling: "1", Unit: "sat", Price: protocol.Sat, Rail: ahp.RailBalance},
	} {
		e.Consumer, e.Provider, e.Nonce = consumer.Key(), provider.Key(), ahp.NewNonce()
		request := [][]byte{
			frame(t, ahp.Frame{Type: ahp.Req, Envelope: e.InFrame(), Body: true, BodySize: 5}, ""),
			frame(t, ahp.Frame{Type: ahp.ReqChunk}, "hello"),
			frame(t, ahp.Frame{Type: ahp.ReqEnd}, ""),
		}
		runs.Store(0)
		for _, arrived := range []int{1, 2} {
			if f := lastFrame(t, consumer, provider, request[:arrived]...); f.Type != ahp.Abort || runs.Load() > 0 {
				t.Errorf("%s: %d frames of 3 got %s, after %d runs", e.Tool, arrived, f.Type, runs.Load())
			}
		}
		if f := lastFrame(t, consumer, provider, request...); f.Type != ahp.ResEnd || f.Problem != nil || runs.Load() != 1 {
			t.Errorf("%s: the whole request got %s and %v, after %d runs", e.Tool, f.Type, f.Problem, runs.Load())
		}
	}
}
