package prooftest

import (
	"context"
	"strconv"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func TestAGatewayThatSettlesNothingGetsNoMorePaidWork(t *testing.T) {
	w, dir := newWorld(t), t.TempDir()
	w.provider.Close()
	w.edit.Store(new(replacing(link.RoleRegister, `"state":"void"`, `"state":"wait"`)))
	st := must(store.Open(dir, store.Options{}))
	check(t, st.Update(func(tx *store.Tx) error { // as 1,024 calls with no settlement leave it
		for i := range 1024 {
			nonce := strconv.Itoa(i)
			tx.Put("/call/sale/"+w.gateway.Key().String()+"/"+nonce, []byte(`{"caller":{"key":"`+w.buyer.Key().String()+`"},"nonce":"`+nonce+`"}`))
		}
		return nil
	}))
	check(t, st.Close())
	w.provider = open(t, node.Config{Dir: dir, RegisterWith: []string{w.url}})

	nothing := func(context.Context, tool.Writer, *tool.Request) error { return nil }
	paid, free := w.offer(t, "paid", sat/1000, nothing), w.offer(t, "free", 0, nothing)
	await(t, "a paid call is refused", func() bool {
		_, err := w.consumer.Call(t.Context(), paid)
		return err != nil && protocol.ProblemOf(err).Limit == "unsettled_calls"
	})
	must(w.consumer.Call(t.Context(), free))
}
