package l402_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What an invoice paid too much goes on the consumer's balance at the gateway, however the call ends.
func testViaAGateway(t *testing.T, ln *interop.Lightning) {
	relay := start(t, node.Config{Gateway: &gateway.Settings{}})
	check(t, relay.Lightning().SetLND(t.Context(), direct(ln.B)))
	via := relay.Key().String()
	provider, consumer := start(t, node.Config{Peers: relay.Addrs(), RegisterWith: []string{via}}), startWith(t, direct(ln.A), relay.Addrs()...)
	allowSpending(t, consumer)
	started := make(chan bool)
	check(t, provider.Share(tool.Tool{Name: "metered", Public: true, Pricing: tool.Pricing{Price: sat, Per: "bytes", Ceiling: 20 * sat}, Handler: tool.HandlerFunc(
		func(ctx context.Context, w tool.Writer, r *tool.Request) error {
			if r.HasBody {
				started <- true
				<-ctx.Done()
				return ctx.Err()
			}
			_, err := io.WriteString(w, "abc")
			return err
		})}))
	wantLeft := func(want protocol.Amount) {
		t.Helper()
		eventually(t, func() error {
			consumer.Reconcile(t.Context())
			s, err := consumer.Wallet().Statement(t.Context(), relay.Key())
			budget, _ := consumer.Wallet().Budget(pay.Node)
			if err == nil && (!s.Agree || s.Ours.AsConsumer.Balance != pay.Balance(want) || budget.Charged.Total != 3*sat || budget.Charged.Pending != 0) {
				return fmt.Errorf("want %v sat left, got %+v and %+v", want, s, budget.Charged)
			}
			return err
		})
	}
	r := node.Request{Tool: "metered", Provider: provider.Key(), Via: via, Rail: ahp.RailL402}
	eventually(t, func() error { _, err := consumer.Quote(t.Context(), r); return err })
	_, err := consumer.Call(t.Context(), r)
	check(t, err)
	wantLeft(17 * sat)

	r.Data = []byte{}
	ctx, hangUp := context.WithCancel(t.Context())
	go func() { <-started; hangUp() }()
	if _, err = consumer.Call(ctx, r); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	wantLeft(37 * sat)

	// The invoice is paid, and the link breaks before its proof has arrived.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := link.Upgrade(w, r); err == nil {
			relay.Gateway().Serve(t.Context(), losesPayments{conn}, link.RoleSession, func(string) bool { return true })
		}
	}))
	t.Cleanup(server.Close)
	lossy := r
	lossy.Via = server.URL
	_, err = consumer.Call(t.Context(), lossy)
	refused(t, err, protocol.OutcomeUnknown, "paid for and not sent")
	wantLeft(57 * sat)

	go func() { <-started; provider.Close() }()
	_, err = consumer.Call(t.Context(), r)
	refused(t, err, protocol.OutcomeUnknown, "ended the call")
	wantLeft(77 * sat)
}

type losesPayments struct{ net.Conn }

func (c losesPayments) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(`"type":"payment"`)) {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}
