package node_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// dealtPair returns a provider and its consumer, on credit, whose books hold a deal with these lines.
func dealtPair(t *testing.T, providers, consumers []deal.Line) (provider, consumer *node.Node) {
	dirs := []string{t.TempDir(), t.TempDir()}
	var stores []*store.Store
	for _, dir := range dirs {
		st, err := store.Open(dir, store.Options{})
		check(t, err)
		stores = append(stores, st)
	}
	for i, lines := range [][]deal.Line{providers, consumers} {
		book, err := deal.Open(stores[i])
		check(t, err)
		d := deal.Deal{ID: "agreed", With: stores[1-i].Signer().Key(), Role: []store.Role{store.Provider, store.Consumer}[i]}
		check(t, stores[i].Update(func(tx *store.Tx) error { return errors.Join(book.Add(tx, d, lines), book.Add(tx, d, lines)) }))
		check(t, stores[i].Close())
	}
	provider = start(t, node.Config{Dir: dirs[0]})
	consumer = start(t, node.Config{Dir: dirs[1]}, provider)
	trust(t, consumer, provider)
	trust(t, provider, consumer)
	check(t, provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), 1000*sat))
	check(t, consumer.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(1000 * sat)}))
	return provider, consumer
}

func lineOf(quantity int64, price protocol.Amount, per string) deal.Line {
	return deal.Line{Tool: "PAID", Pricing: tool.Pricing{Price: price, Per: per}, Quantity: quantity, Ends: time.Now().Add(time.Hour)}
}

func wantLeft(t *testing.T, want int64, nodes ...*node.Node) {
	t.Helper()
	for _, n := range nodes {
		all, err := n.Deals().List()
		check(t, err)
		var left int64
		for _, l := range all[0].Lines {
			left += l.Left()
		}
		if len(all) != 1 || left != want {
			t.Fatalf("%d are left, not %d, of %+v", left, want, all)
		}
	}
}

func TestADealsLinesPriceCallsInTurnAndItsEndIsToldOnce(t *testing.T) {
	lines := []deal.Line{lineOf(1, 0, ""), lineOf(2, 4*sat, "")}
	provider, consumer := dealtPair(t, lines, lines)
	share(t, provider, costs(10*sat), func(_ context.Context, _ tool.Writer, r *tool.Request) error {
		if r.HasBody {
			return tool.Errorf("no")
		}
		return nil
	})
	request := node.Request{Tool: "paid", Provider: provider.Key()}
	failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte{}}, protocol.ToolFailed, "no")
	for _, step := range []struct{ id, amount string }{{"", "0"}, {"once", "4"}, {"once", "4"}, {"last", "4"}, {"last", "4"}} {
		request.ID = step.id
		if r := call(t, consumer, request).Receipt; r.Amount != step.amount || r.Deal != "agreed" {
			t.Fatalf("%+v got %+v", step, r.ReceiptBody)
		}
	}
	wantLeft(t, 0, provider, consumer)
	request.ID = ""
	if quote, err := consumer.Quote(t.Context(), request); err != nil || quote.Ceiling != 10*sat || quote.Deal != "" {
		t.Fatalf("the quote is %+v, %v", quote, err)
	}
	failing(t, consumer, request, protocol.DealEnded, "has run out")
	if r := call(t, consumer, request).Receipt; r.Amount != "10" || r.Deal != "" {
		t.Fatalf("got %+v", r.ReceiptBody)
	}
	awaitCharged(t, provider, consumer, 18*sat)
}

func TestCallsAtOnceNeverPassADealsQuantity(t *testing.T) {
	lines := []deal.Line{lineOf(5, sat, "")}
	provider, consumer := dealtPair(t, lines, lines)
	var runs atomic.Int32
	release := make(chan struct{})
	share(t, provider, tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: 10 * sat}, Concurrency: 32}, func(context.Context, tool.Writer, *tool.Request) error {
		runs.Add(1)
		<-release
		return nil
	})
	var refused atomic.Int32
	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() {
			if _, err := consumer.Call(t.Context(), node.Request{Tool: "paid", Provider: provider.Key()}); errors.Is(err, protocol.Limit) {
				refused.Add(1)
			}
		})
	}
	awaitThat(t, "each call runs or is refused", func() bool { return runs.Load()+refused.Load() == 16 })
	close(release)
	calls.Wait()
	wantLeft(t, 0, provider, consumer)
	awaitCharged(t, provider, consumer, 5*sat)
}

func TestAMeteredDealCountsUnits(t *testing.T) {
	lines := []deal.Line{lineOf(3, sat, "10_bytes")}
	provider, consumer := dealtPair(t, lines, lines)
	share(t, provider, costs(10*sat), echo)
	request := node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte("1234567")}
	if r := call(t, consumer, request).Receipt; r.Amount != "1.4" {
		t.Fatalf("got %+v", r.ReceiptBody)
	}
	wantLeft(t, 16, provider, consumer)
	request.Data = []byte(strings.Repeat("x", 16))
	failing(t, consumer, request, protocol.TooLarge, "16 bytes")
	if _, err := consumer.Call(t.Context(), request); !strings.Contains(protocol.ProblemOf(err).Hint, "souk deals waive agreed") {
		t.Fatalf("the refusal does not point to the deal: %+v", protocol.ProblemOf(err))
	}
	if id, err := consumer.Deals().Waive("Agr"); id != "agreed" || err != nil {
		t.Fatalf("waived %q, %v", id, err)
	}
	if r := call(t, consumer, request).Receipt; r.Amount != "10" {
		t.Fatalf("got %+v", r.ReceiptBody)
	}
}

func TestTheProviderHoldsCallsToItsOwnRecordOfADeal(t *testing.T) {
	over := lineOf(5, sat, "")
	over.Ends = time.Date(2020, 3, 4, 0, 0, 0, 0, time.UTC)
	for words, c := range map[string]struct {
		line deal.Line
		kind protocol.Kind
	}{"ended on 2020-03-04": {over, protocol.DealEnded}, "at that price": {lineOf(5, 2*sat, ""), protocol.Unavailable}} {
		provider, consumer := dealtPair(t, []deal.Line{c.line}, []deal.Line{lineOf(5, sat, "")})
		share(t, provider, costs(10*sat), echo)
		failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key()}, c.kind, words)
		wantLeft(t, 5, provider, consumer)
		awaitCharged(t, provider, consumer, 0)
	}
}

func TestACallThatFitsNoFrameFailsAtOnce(t *testing.T) {
	lines := []deal.Line{lineOf(5, sat, strings.Repeat("x", 65))}
	provider, consumer := dealtPair(t, lines, lines)
	share(t, provider, costs(10*sat), echo)
	failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key()}, protocol.Malformed, "per")
}

func TestADealInAUnitThatTheToolDoesNotCountGivesNoFreeCalls(t *testing.T) {
	lines := []deal.Line{lineOf(2, 100*sat, "requests")}
	provider, consumer := dealtPair(t, lines, lines)
	share(t, provider, costs(10*sat), echo)
	failing(t, consumer, node.Request{Tool: "paid", Provider: provider.Key()}, protocol.PriceChanged, "does not count")

	id := openTalks(t, consumer, provider, anp.Buyer)
	inTokens := offerAt(100, `"call"`, `"1000_tokens"`)
	turnedDown(t, protocol.Mismatch, "does not count tokens")(desk(provider).Offer(t.Context(), id, inTokens))
	fated(t, negotiate.Appended)(desk(consumer).Offer(t.Context(), id, inTokens))
	turnedDown(t, protocol.Mismatch, "does not count tokens")(desk(provider).Accept(t.Context(), id, 0))
	share(t, provider, tool.Tool{Name: "paid", Model: "paid"}, echo)
	fated(t, negotiate.Appended)(desk(provider).Accept(t.Context(), id, 0))
}

func TestABareNameGoesToTheVendorOfADeal(t *testing.T) {
	lines := []deal.Line{lineOf(1, 2*sat, "")}
	vendor, consumer := dealtPair(t, lines, lines)
	usual := start(t, node.Config{}, consumer)
	trust(t, consumer, usual)
	share(t, usual, costs(0), echo)
	for _, want := range []*node.Node{usual, vendor} {
		result, err := consumer.Call(t.Context(), node.Request{Tool: "paid"})
		if check(t, err); result.Receipt.Provider != want.Key() {
			t.Fatalf("the call went to %s", result.Receipt.Provider)
		}
		share(t, vendor, costs(10*sat), echo)
	}
	wantLeft(t, 0, vendor, consumer)
}
