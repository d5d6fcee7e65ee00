package node_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What a call through a gateway costs when it does not end as it should.

func (b *bazaar) giveEcash(options interop.MintOptions) {
	mint := interop.StartMint(b.T, options)
	for _, n := range []*node.Node{b.gateway, b.consumer} {
		check(b.T, n.Ecash().AddMint(b.Context(), mint.URL))
	}
	must(b.consumer.Ecash().Receive(b.Context(), mint.Token(200)))
	b.allow(200*sat, pay.Node, pay.Strangers)
}

// editing has what the gateway writes to consumers go through edit. For nil it hangs up.
func (b *bazaar) editing(edit func([]byte) []byte) {
	b.door.Store(new(func(conn net.Conn) net.Conn { return edited{conn, edit} }))
}

type edited struct {
	net.Conn
	edit func([]byte) []byte
}

func (c edited) Write(p []byte) (int, error) {
	if p = c.edit(p); p == nil {
		c.Close()
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func TestAMintsFeesAreNotTakenForTheCostOfACallThatBrokeOff(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveEcash(interop.MintOptions{FeePPK: 100})
	var cut atomic.Bool
	b.editing(func(p []byte) []byte {
		if cut.Swap(false) {
			return nil
		}
		return p
	})
	r := b.offer(tool.Tool{Name: "pages", Pricing: tool.Pricing{Price: sat, Per: "page", Ceiling: 20 * sat}}, func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		w.SetUsage(0, 3, "page")
		cut.Store(true)
		return nil
	})
	r.Rail = ahp.RailCashu
	for i, id := range []string{"once", ""} {
		r.ID = id
		failing(t, b.consumer, r, protocol.OutcomeUnknown, "may or may not")
		due := 3 * sat * protocol.Amount(i+1)
		awaitThat(t, "the call is booked", func() bool {
			return b.consumer.Reconcile(t.Context()) == nil && must(b.provider.Wallet().Totals())[pay.Earned] == -due &&
				must(b.consumer.Wallet().Budget(pay.Node)).Charged.Pending == 0
		})
		awaitThat(t, "what was spent is what was earned", func() bool {
			return must(b.consumer.Wallet().Totals())[pay.Spent] == due && must(b.consumer.Wallet().Budget(pay.Node)).Charged.Total == due
		})
	}
}

func TestAnIDIsPaidAgainOnlyAfterItsRefundHasCome(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveEcash(interop.MintOptions{})
	var keeps atomic.Bool
	b.editing(func(p []byte) []byte {
		if keeps.Load() {
			return bytes.ReplaceAll(p, []byte(`"change":"cashu`), []byte(`"hidden":"cashu`))
		}
		return p
	})
	r := b.offer(tool.Tool{Name: "picky", Params: `{"type":"object","required":["a"]}`, Pricing: tool.Pricing{Price: 5 * sat}}, echo)
	r.Rail, r.ID = ahp.RailCashu, "once"
	failing(t, b.consumer, r, protocol.InvalidParams, "")
	keeps.Store(true)
	failing(t, b.consumer, r, protocol.Conflict, "has not come back")
	_, err := b.consumer.Call(t.Context(), r)
	if left := must(b.consumer.Ecash().Mints())[0].Amount; left != 195*sat || !errors.Is(err, protocol.Conflict) && !errors.Is(err, protocol.OutcomeUnknown) {
		t.Fatalf("%v sat are left: %v", left, err)
	}
}

func TestAPaidResultOutlivesTheLossOfItsSettlement(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveEcash(interop.MintOptions{})
	b.editing(func(p []byte) []byte {
		if bytes.Contains(p, []byte(`{"type":"settlement"`)) {
			return nil
		}
		return p
	})
	r := b.offer(costs(5*sat), echo)
	r.Rail, r.Data = ahp.RailCashu, []byte("hello")
	if got := call(t, b.consumer, r); string(got.Data) != "hello" || must(b.consumer.Wallet().Totals())[pay.Spent] != 5*sat {
		t.Fatalf("got %q, and the accounts are %v", got.Data, must(b.consumer.Wallet().Totals()))
	}
}

func TestAnOldRegistrationSetsNeitherPriceNorSafety(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	var runs atomic.Int32
	shared := tool.Tool{Name: "work", Safe: true, Pricing: tool.Pricing{Price: 5 * sat}}
	r := b.offer(shared, counted(&runs))
	call(t, b.consumer, r) // from here on the consumer goes by this registration, as if the gateway replayed it

	shared.Pricing.Price = 2 * sat
	b.offer(shared, counted(&runs))
	if got := call(t, b.consumer, r); got.Receipt.Charge() != 2*sat {
		t.Fatalf("it cost %v", got.Receipt.Charge())
	}

	shared.Safe, shared.Pricing.Price = false, sat
	b.offer(shared, counted(&runs))
	r.Check = func(c ahp.Capability) error {
		if !c.Safe {
			return protocol.Forbidden.Errorf("it is not safe")
		}
		return nil
	}
	if _, err := b.consumer.Call(t.Context(), r); err == nil || runs.Load() != 2 {
		t.Fatalf("it ran %d times: %v", runs.Load(), err)
	}
}

// A breaksOff body fails once its tool has acted.
type breaksOff chan struct{}

func (acted breaksOff) Read([]byte) (int, error) {
	<-acted
	return 0, io.ErrUnexpectedEOF
}

func TestAToolThatActsBeforeItReadsIsPaid(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	acted := make(breaksOff)
	r := b.offer(costs(5*sat), func(_ context.Context, _ tool.Writer, r *tool.Request) error {
		close(acted)
		_, err := io.ReadAll(r.Body)
		return err
	})
	r.Body = acted
	if _, err := b.consumer.Call(t.Context(), r); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatal(err)
	}
	awaitCharged(t, b.gateway, b.consumer, 5*sat)
}

func TestAPaidCallWithNoIDCanBeFetchedAfterItsGatewayWasLost(t *testing.T) {
	for _, rail := range []string{ahp.RailBalance, ahp.RailCashu} {
		b := openBazaar(t, true, node.Config{})
		b.giveEcash(interop.MintOptions{})
		var cut atomic.Bool
		b.editing(func(p []byte) []byte {
			if cut.Load() {
				return nil
			}
			return p
		})
		var runs atomic.Int32
		r := b.offer(costs(5*sat), func(_ context.Context, w tool.Writer, _ *tool.Request) error {
			runs.Add(1)
			cut.Store(true)
			_, err := w.Write([]byte("paid for"))
			return err
		})
		r.Rail = rail
		_, err := b.consumer.Call(t.Context(), r)
		if !errors.Is(err, protocol.OutcomeUnknown) || protocol.ProblemOf(err).CallID == "" {
			t.Fatalf("by %s: %v", rail, err)
		}
		r.ID = protocol.ProblemOf(err).CallID
		awaitThat(t, "the provider is paid", func() bool { return must(b.provider.Wallet().Totals())[pay.Earned] == -5*sat })
		cut.Store(false)
		if result, err := b.consumer.Call(t.Context(), r); err != nil || string(result.Data) != "paid for" || runs.Load() != 1 {
			t.Fatalf("by %s, after %d runs: %v", rail, runs.Load(), err)
		}
		awaitThat(t, "it is booked once", func() bool {
			budget := must(b.consumer.Wallet().Budget(pay.Node)).Charged
			return b.consumer.Reconcile(t.Context()) == nil && budget.Pending == 0 && budget.Total == 5*sat &&
				must(b.consumer.Wallet().Totals())[pay.Spent] == 5*sat && must(b.provider.Wallet().Totals())[pay.Earned] == -5*sat
		})
	}
}
