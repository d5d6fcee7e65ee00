package node_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const sat = protocol.Sat

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onCredit returns a provider, and a consumer that has so much credit there and in its budget.
func onCredit(t *testing.T, credit, budget protocol.Amount) (provider, consumer *node.Node) {
	provider, consumer = pair(t)
	check(t, provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), credit))
	check(t, consumer.Wallet().SetBudget(pay.Node, pay.Limits{Total: &budget}))
	return provider, consumer
}

// awaitCharged waits until both sides' books and the budget agree on what calls have cost.
func awaitCharged(t *testing.T, provider, consumer *node.Node, want protocol.Amount) {
	t.Helper()
	awaitThat(t, "the books agree on "+want.String(), func() bool {
		consumer.Reconcile(t.Context())
		s, err := consumer.Wallet().Statement(t.Context(), provider.Key())
		budget, _ := consumer.Wallet().Budget(pay.Node)
		return err == nil && s.Agree && s.Ours.AsConsumer.Charged == pay.Balance(want) &&
			budget.Charged.Total == want && budget.Charged.Pending == 0 && provider.Wallet().Held() == 0
	})
}

func costs(price protocol.Amount) tool.Tool {
	return tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: price}}
}

func TestACallOnCredit(t *testing.T) {
	provider, consumer := onCredit(t, 25*sat, 100*sat)
	var runs atomic.Int32
	share(t, provider, costs(10*sat), func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		if runs.Add(1); r.HasBody {
			w.Write([]byte("half"))
			return tool.Errorf("no")
		}
		return nil
	})
	request := node.Request{Tool: "paid", Provider: provider.Key()}
	if quote, err := consumer.Quote(t.Context(), request); err != nil || quote.Ceiling != 10*sat || quote.Rails[0] != "balance" {
		t.Fatalf("the quote is %+v, %v", quote, err)
	}
	if failed := failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte{}}, protocol.ToolFailed, "no"); failed.Receipt.Amount != "0" {
		t.Fatalf("a failure cost %s", failed.Receipt.Amount)
	}
	if paid := call(t, consumer, request); paid.Receipt.Amount != "10" || paid.Settlement.Rail != "balance" {
		t.Fatalf("got %+v", paid.Settlement.SettlementBody)
	}
	request.ID = "once"
	if first, again := call(t, consumer, request), call(t, consumer, request); first.Receipt.ID != again.Receipt.ID {
		t.Fatal("the same id got another receipt")
	}
	request.ID = "more"
	failing(t, consumer, request, protocol.PaymentRequired, "5 sat cannot be paid")
	awaitCharged(t, provider, consumer, 20*sat)

	_, err := provider.Wallet().Settle(t.Context(), consumer.Key(), 21*sat)
	if told, failure := provider.Wallet().Settle(t.Context(), consumer.Key(), 20*sat); !errors.Is(err, protocol.Conflict) || !told {
		t.Fatal(err, failure)
	}
	call(t, consumer, request)
	call(t, provider, node.Request{Tool: "paid"}) // its own are free
	if awaitCharged(t, provider, consumer, 30*sat); runs.Load() != 5 || len(rows(t, consumer)) != 4 {
		t.Fatalf("it ran %d times, for %d rows", runs.Load(), len(rows(t, consumer)))
	}
}

func TestEachBudgetIsZeroUntilSetAndNamesItself(t *testing.T) {
	provider := start(t, node.Config{})
	consumer := start(t, node.Config{}, provider)
	check(t, provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), 1000*sat))
	share(t, provider, costs(10*sat), echo)
	agent := addAgent(t, consumer, "buyer", access.Grants{Strangers: true})
	stored, _ := consumer.Agents().Named("buyer")
	ofAgent := pay.OfAgent("buyer", stored.ID())
	for _, step := range []struct {
		scope  pay.Scope
		limits pay.Limits
		hint   string // empty if the call goes through
	}{
		{pay.Node, pay.Limits{PerCall: new(50 * sat)}, "souk budget --per-day"},
		{pay.Node, pay.Limits{PerCall: new(9 * sat), PerDay: new(50 * sat)}, "souk budget --per-call"},
		{pay.Node, pay.Limits{PerDay: new(50 * sat)}, "souk budget --agent buyer --per-day"},
		{ofAgent, pay.Limits{PerHour: new(15 * sat)}, "souk budget --strangers"},
		{pay.Strangers, pay.Limits{Total: new(20 * sat)}, ""},
		{pay.Node, pay.Limits{PerDay: new(50 * sat)}, "souk budget --agent buyer --per-hour"},
		{ofAgent, pay.Limits{PerHour: new(99 * sat)}, ""},
		{pay.Node, pay.Limits{PerDay: new(50 * sat)}, "souk budget --strangers --total"},
	} {
		check(t, consumer.Wallet().SetBudget(step.scope, step.limits))
		_, err := agent.Call(t.Context(), node.Request{Tool: "paid", Provider: provider.Key()})
		if (step.hint == "") != (err == nil) || err != nil && (!errors.Is(err, protocol.OverBudget) || !strings.Contains(protocol.ProblemOf(err).Hint, step.hint)) {
			t.Fatalf("want %q, got %+v", step.hint, protocol.ProblemOf(err))
		}
	}
	awaitCharged(t, provider, consumer, 20*sat)
}

func TestAFreeQuotaNeedsNoBudget(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 0)
	limited := costs(sat)
	limited.Pricing.Free = tool.Quota{Calls: 2, Per: "day"}
	share(t, provider, limited, echo)
	request := node.Request{Tool: "paid", Provider: provider.Key()}
	for _, request.ID = range []string{"a", ""} {
		if s := call(t, consumer, request).Settlement; s.Amount != "0" || s.Rail != "free" {
			t.Fatalf("got %+v", s.SettlementBody)
		}
	}
	failing(t, consumer, request, protocol.OverBudget, "total budget")
	check(t, consumer.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(sat)}))
	call(t, consumer, request)
	awaitCharged(t, provider, consumer, sat)
}

func TestAMeteredCallPaysForWhatItUsed(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	share(t, provider, tool.Tool{Name: "bytes", Pricing: tool.Pricing{Price: 3, Per: "2_bytes", Ceiling: 30}}, echo)
	share(t, provider, tool.Tool{Name: "model", Pricing: tool.Pricing{Price: sat, Per: "1000_tokens"}}, func(_ context.Context, w tool.Writer, r *tool.Request) error {
		w.SetUsage(10, r.MaxTokens, tool.Tokens)
		return nil
	})
	if got := call(t, consumer, node.Request{Tool: "bytes", Provider: provider.Key(), Data: []byte("hello")}).Receipt.Charge(); got != 15 {
		t.Fatalf("10 bytes cost %d msat", got)
	}
	failing(t, consumer, node.Request{Tool: "bytes", Provider: provider.Key(), Data: make([]byte, 20)}, protocol.TooLarge, "at most 20 bytes")
	if got := call(t, consumer, node.Request{Tool: "model", Provider: provider.Key(), MaxTokens: 90}).Receipt.Charge(); got != 100 {
		t.Fatalf("100 tokens cost %d msat", got)
	}
	awaitCharged(t, provider, consumer, 115)
}

type hangsUp struct{ hangUp context.CancelFunc }

func (w hangsUp) Write(p []byte) (int, error) {
	w.hangUp()
	return len(p), nil
}

func TestACallerWhoHangsUpPaysForWhatWasSent(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	share(t, provider, tool.Tool{Name: "drip", Pricing: tool.Pricing{Price: 1, Per: "bytes", Ceiling: 50}}, func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
		w.Write([]byte("12345"))
		<-ctx.Done()
		return ctx.Err()
	})
	ctx, hangUp := context.WithCancel(t.Context())
	if _, err := consumer.Call(ctx, node.Request{Tool: "drip", Provider: provider.Key(), Output: hangsUp{hangUp}}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if awaitCharged(t, provider, consumer, 5); len(rows(t, consumer)) != 1 {
		t.Fatal("the receipt did not arrive")
	}
}

// takesOnly hangs up once it has had so many bytes.
type takesOnly struct{ left int }

func (w *takesOnly) Write(p []byte) (int, error) {
	if w.left -= len(p); w.left <= 0 {
		return 0, io.ErrClosedPipe
	}
	return len(p), nil
}

func TestHangingUpInOneLargeWriteIsNoWayToFreeOutput(t *testing.T) {
	const size, taken = 64 << 20, 4 << 20 // the rest is more than a stream takes unread
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	share(t, provider, tool.Tool{Name: "file", Pricing: tool.Pricing{Price: 1, Per: "1024_bytes", Ceiling: 100 * sat}}, func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		_, err := w.Write(make([]byte, size))
		return err
	})
	if _, err := consumer.Call(t.Context(), node.Request{Tool: "file", Provider: provider.Key(), Output: &takesOnly{taken}}); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatal(err)
	}
	var charged pay.Use
	awaitThat(t, "the cost is known", func() bool {
		consumer.Reconcile(t.Context())
		budget, err := consumer.Wallet().Budget(pay.Node)
		charged = budget.Charged
		return err == nil && charged.Pending == 0
	})
	if charged.Total < (taken-ahp.MaxChunk)>>10 || charged.Total >= size>>10 {
		t.Fatalf("%d of %d KiB cost %d msat", taken>>10, size>>10, charged.Total)
	}
	awaitCharged(t, provider, consumer, charged.Total)
}

// waitsFor takes nothing until its channel is closed, and then all.
type waitsFor chan struct{}

func (w waitsFor) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func TestRunningATimeoutOutIsNoWayToFreeOutput(t *testing.T) {
	const size = 4 << 20 // more than a stream takes unread
	metered := tool.Pricing{Price: 1, Per: "1024_bytes", Ceiling: 10 * sat}
	for name, c := range map[string]struct {
		pricing tool.Pricing
		id      string
		writes  int
		want    error
	}{
		"metered":             {metered, "", 64, protocol.Cancelled},
		"metered, with an id": {metered, "once", 64, protocol.Cancelled},
		"at a fixed price":    {tool.Pricing{Price: sat}, "", 64, protocol.Cancelled},
		"written in time":     {metered, "", 1, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			provider, consumer := onCredit(t, 100*sat, 100*sat)
			timeUp := make(waitsFor)
			share(t, provider, tool.Tool{Name: "file", Timeout: 2 * time.Second, Pricing: c.pricing}, func(ctx context.Context, w tool.Writer, _ *tool.Request) (err error) {
				context.AfterFunc(ctx, func() { close(timeUp) })
				for i := 0; i < c.writes && err == nil; i++ {
					_, err = w.Write(make([]byte, size/c.writes))
				}
				return err
			})
			got, err := consumer.Call(t.Context(), node.Request{Tool: "file", ID: c.id, Provider: provider.Key(), Output: timeUp})
			if !errors.Is(err, c.want) || got == nil || got.Receipt.Charge() == 0 {
				t.Fatalf("got %+v, %v", got, err)
			}
			awaitCharged(t, provider, consumer, got.Receipt.Charge())
		})
	}
}

func TestATimeoutIsPaidForOnlyByACallerThatUsedUpTheTime(t *testing.T) {
	for delay, want := range map[time.Duration]struct {
		failure protocol.Kind
		charge  protocol.Amount
	}{0: {protocol.Timeout, 0}, 3 * time.Second: {protocol.Cancelled, 7 * sat}} {
		t.Run("the body ends after "+delay.String(), func(t *testing.T) {
			t.Parallel()
			provider, consumer := onCredit(t, 100*sat, 100*sat)
			slow := costs(7 * sat)
			slow.Timeout = 4 * time.Second
			body, feed := io.Pipe()
			go feed.Write([]byte("hello"))
			share(t, provider, slow, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
				time.AfterFunc(delay, func() { feed.Close() })
				w.Write([]byte("some output"))
				io.Copy(io.Discard, r.Body)
				<-ctx.Done()
				return ctx.Err()
			})
			failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key(), Body: body}, want.failure, "")
			awaitCharged(t, provider, consumer, want.charge)
		})
	}
}

func TestABodyThatNeverEndsIsNoWayToAFreeResult(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	slow := costs(7 * sat)
	slow.Timeout = 200 * time.Millisecond
	share(t, provider, slow, echo)
	body, feed := io.Pipe()
	go feed.Write([]byte("hello"))
	ctx, hangUp := context.WithCancel(t.Context())
	defer feed.Close()
	consumer.Call(ctx, node.Request{Tool: "paid", Provider: provider.Key(), Body: body, Output: hangsUp{hangUp}})
	awaitCharged(t, provider, consumer, 7*sat)
}

func TestABoundOnTheResultIsNoWayToFreeWork(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	share(t, provider, costs(7*sat), echo)
	failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte("hello"), MaxBytes: 1}, protocol.TooLarge, "limit")
	awaitCharged(t, provider, consumer, 7*sat)
}

func TestManyCallersNeverPassABudgetEvenAcrossARestart(t *testing.T) {
	provider, config := start(t, node.Config{}), node.Config{Dir: t.TempDir()}
	var runs atomic.Int32
	share(t, provider, costs(3*sat), counted(&runs))
	for life := range 2 {
		consumer := start(t, config, provider)
		if life == 0 {
			trust(t, consumer, provider)
			check(t, provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), 1000*sat))
			addAgent(t, consumer, "buyer", access.Grants{})
			stored, _ := consumer.Agents().Named("buyer")
			check(t, consumer.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(1000 * sat)}))
			check(t, consumer.Wallet().SetBudget(pay.OfAgent("buyer", stored.ID()), pay.Limits{PerHour: new(100 * sat)}))
		}
		agent, err := consumer.Agent("buyer")
		check(t, err)
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(func() {
				if _, err := agent.Call(t.Context(), node.Request{Tool: "paid", Provider: provider.Key()}); err != nil && !errors.Is(err, protocol.OverBudget) {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if awaitCharged(t, provider, consumer, 99*sat); runs.Load() != 33 {
			t.Fatalf("it ran %d times", runs.Load())
		}
		consumer.Close()
	}
}
