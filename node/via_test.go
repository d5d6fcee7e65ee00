package node_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
)

// A bazaar is a gateway, a provider that is registered there, and a consumer that knows neither.
type bazaar struct {
	*testing.T
	gateway, provider, consumer *node.Node
	via                         string
	understates                 atomic.Bool // the gateway tells consumers of a lower fee than it takes
	// door, if set, gets each new link of a consumer first, and returns what the gateway is to serve, or nil.
	door atomic.Pointer[func(net.Conn) net.Conn]
}

type understating struct{ net.Conn }

func (c understating) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.Replace(p, []byte(`"fee":"2%","keeps"`), []byte(`"fee":"1%","keeps"`), 1))
}

// openBazaar joins the three by WebSocket, so that none is another's peer, or else by libp2p.
func openBazaar(t *testing.T, webSocket bool, consumer node.Config) *bazaar {
	b := &bazaar{T: t, gateway: start(t, node.Config{Gateway: &gateway.Settings{}})}
	b.via = b.gateway.Key().String()
	peers := []*node.Node{b.gateway}
	if webSocket {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if conn, err := link.Upgrade(w, r); err == nil {
				if b.understates.Load() && r.URL.Path == ahp.SessionPath {
					conn = understating{conn}
				}
				if door := b.door.Load(); door != nil && r.URL.Path == ahp.SessionPath {
					if conn = (*door)(conn); conn == nil {
						return
					}
				}
				b.gateway.Gateway().Serve(t.Context(), conn, link.Role(path.Base(r.URL.Path)), func(origin string) bool { return origin == "http://"+r.Host })
			}
		}))
		t.Cleanup(server.Close)
		b.via, peers = server.URL, nil
	}
	b.provider, b.consumer = start(t, node.Config{RegisterWith: []string{b.via}}, peers...), start(t, consumer, peers...)
	return b
}

// offer shares a tool, and returns a request for it once the gateway lists it.
func (b *bazaar) offer(shared tool.Tool, handler tool.HandlerFunc) node.Request {
	b.Helper()
	share(b.T, b.provider, shared, handler)
	awaitThat(b.T, shared.Name+" is listed", func() bool {
		found, err := b.consumer.FindVia(b.Context(), b.via, shared.Name)
		return err == nil && len(found) == 1 && found[0].Price == shared.Pricing.Price
	})
	return node.Request{Tool: shared.Name, Provider: b.provider.Key(), Via: b.via}
}

func (b *bazaar) allow(total protocol.Amount, scopes ...pay.Scope) {
	for _, scope := range scopes {
		check(b.T, b.consumer.Wallet().SetBudget(scope, pay.Limits{Total: &total}))
	}
}

func (b *bazaar) giveCredit() {
	check(b.T, b.gateway.Wallet().SetCredit(pay.OneKey(b.consumer.Key()), 100*sat))
	b.allow(100*sat, pay.Node, pay.Strangers)
}

func TestAFreeCallThroughAGateway(t *testing.T) {
	for name, webSocket := range map[string]bool{"websocket": true, "libp2p": false} {
		t.Run(name, func(t *testing.T) {
			b := openBazaar(t, webSocket, node.Config{})
			r := b.offer(tool.Tool{Name: "Echo"}, echo)
			r.Tool, r.Data = "echo", []byte("hello")
			got := call(t, b.consumer, r)
			if string(got.Data) != "hello" || got.Settlement.Gateway != b.gateway.Key() || got.Receipt.Provider != b.provider.Key() || len(rows(t, b.consumer)) != 1 {
				t.Fatalf("got %q and %+v", got.Data, got.Settlement)
			}

			large, out := bytes.Repeat([]byte("0123456789"), 300_000), new(bytes.Buffer)
			r.Data, r.Body, r.Output = nil, bytes.NewReader(large), out
			if call(t, b.consumer, r); !bytes.Equal(out.Bytes(), large) {
				t.Fatalf("%d bytes came back", out.Len())
			}

			// The tool ends while its body is still on the way.
			r = b.offer(tool.Tool{Name: "fails"}, func(context.Context, tool.Writer, *tool.Request) error { return tool.Errorf("no") })
			r.Body = bytes.NewReader(large)
			if failed := failing(t, b.consumer, r, protocol.ToolFailed, "no"); failed.Settlement.Gateway != b.gateway.Key() {
				t.Fatalf("got %+v", failed.Settlement)
			}

			r.Body, r.Provider = nil, protocol.GenerateSigner().Key()
			failing(t, b.consumer, r, protocol.NotFound, "through the gateway")
		})
	}
}

func TestARequestThatNoGatewayCanTake(t *testing.T) {
	n, other := start(t, node.Config{}), protocol.GenerateSigner().Key().String()
	for words, r := range map[string]node.Request{
		"only a call through a gateway": {Tool: "x", Unlinked: true},
		"is no rail":                    {Tool: "x", Via: other, Rail: "gold"},
		"only by cashu":                 {Tool: "x", Via: other, Rail: "l402", Unlinked: true},
		"needs its gateway's URL":       {Tool: "x", Via: other, Unlinked: true},
		"through itself":                {Tool: "x", Via: n.Key().String()},
		"given by URL":                  {Tool: "http://127.0.0.1:1/tool/x", Via: other},
	} {
		failing(t, n, r, protocol.Malformed, words)
	}
}

func TestWhoGetsABareNameThroughAGateway(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	var runs atomic.Int32
	r := b.offer(tool.Tool{Name: "echo"}, counted(&runs))
	r.Provider = protocol.Key{}
	failing(t, b.consumer, r, protocol.NotFound, "nobody you trust")
	r.Anyone = true
	call(t, b.consumer, r)
	r.Anyone = false
	failing(t, b.consumer, r, protocol.NotFound, "nobody you trust")
	trust(t, b.consumer, b.provider)
	call(t, b.consumer, r)
	check(t, b.consumer.Reputation().Block(b.gateway.Key()))
	if failing(t, b.consumer, r, protocol.Forbidden, "blocked"); runs.Load() != 2 {
		t.Fatalf("it ran %d times", runs.Load())
	}
}

func TestAnAgentUsesOnlyGatewaysThatItIsGiven(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	r := b.offer(tool.Tool{Name: "echo"}, echo)
	for _, urls := range [][]string{nil, {b.via + "/tool/echo"}, {b.via}} {
		_, err := addAgent(t, b.consumer, "bot", access.Grants{Strangers: true, URLs: urls}).Call(t.Context(), r)
		if whole := slices.Contains(urls, b.via); whole && err != nil || !whole && !errors.Is(err, protocol.Forbidden) {
			t.Fatalf("with %v: %v", urls, err)
		}
	}
	named := start(t, node.Config{Gateways: []protocol.Key{b.gateway.Key()}}, b.gateway)
	agent := addAgent(t, named, "bot", access.Grants{Strangers: true})
	// The key that the operator named does not lend its name to a URL.
	r.Via += "#" + b.gateway.Key().String()
	if _, err := agent.Call(t.Context(), r); !errors.Is(err, protocol.Forbidden) {
		t.Fatal(err)
	}
	r.Via = b.gateway.Key().String()
	_, err := agent.Call(t.Context(), r)
	check(t, err)
}

func TestACallFollowsAProvidersNewKeyAndPrice(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	r := b.offer(costs(sat), echo)
	call(t, b.consumer, r)
	binding, err := b.provider.Network().RotateKey(t.Context())
	check(t, err)
	awaitThat(t, "the new key is listed", func() bool {
		found, _ := b.consumer.FindVia(t.Context(), b.via, "")
		return len(found) == 1 && found[0].EncryptKey == binding.Encrypt
	})
	call(t, b.consumer, r)
	b.offer(costs(2*sat), echo)
	call(t, b.consumer, r)
	awaitCharged(t, b.gateway, b.consumer, 4*sat)
}

func TestAGatewayIsPaidFromABalance(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	var runs atomic.Int32
	r := b.offer(costs(10*sat), counted(&runs))
	if q, err := b.consumer.Quote(t.Context(), r); err != nil || q.Gateway != b.gateway.Key() || q.Ceiling != 10*sat || q.Fee != sat/5 {
		t.Fatalf("the quote is %+v, %v", q, err)
	}
	b.allow(100*sat, pay.Node)
	trust(t, b.consumer, b.provider)
	failing(t, b.consumer, r, protocol.OverBudget, "strangers") // which the gateway is
	trust(t, b.consumer, b.gateway)
	failing(t, b.consumer, r, protocol.PaymentRequired, "cannot be paid")

	b.giveCredit()
	r.ID = "once"
	first := call(t, b.consumer, r)
	if s := first.Settlement; s.Amount != "10" || s.Fee != "0.2" || s.Rail != ahp.RailBalance {
		t.Fatalf("got %+v", s.SettlementBody)
	}
	r.Via = "" // it goes by the same gateway all the same
	if again := call(t, b.consumer, r); again.Receipt.ID != first.Receipt.ID || runs.Load() != 1 {
		t.Fatalf("it ran %d times", runs.Load())
	}
	r.Via, r.Unlinked = b.via, true
	failing(t, b.consumer, r, protocol.Conflict, "another way")
	awaitCharged(t, b.gateway, b.consumer, 10*sat)

	rated, err := b.consumer.Rate(t.Context(), first.Receipt.ID, 5)
	check(t, err)
	var held [][]byte
	for raw, err := range b.gateway.ExportRatings(false) {
		check(t, err)
		held = append(held, raw)
	}
	if len(held) != 1 || !bytes.Equal(held[0], rated.Bytes()) {
		t.Fatalf("the gateway holds %q", held)
	}
}

func TestAConsumerThatStopsLearnsWhatItsCallCost(t *testing.T) {
	config := node.Config{Dir: t.TempDir()}
	b := openBazaar(t, true, config)
	b.giveCredit()
	started, finish := make(chan bool, 2), make(chan bool)
	r := b.offer(costs(10*sat), func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		started <- true
		<-finish
		return nil
	})
	r.ID = "once"
	done := inBackground(t.Context(), b.consumer, r)
	<-started
	check(t, b.consumer.Close())
	if err := <-done; !errors.Is(err, protocol.OutcomeUnknown) {
		t.Fatal(err)
	}
	close(finish)

	b.consumer = start(t, config) // which knows the gateway only from its store
	awaitCharged(t, b.gateway, b.consumer, 10*sat)
	if result, err := b.consumer.Call(t.Context(), r); result == nil || len(started) != 0 {
		t.Fatalf("again: %v, with %d more runs", err, len(started))
	}
	awaitCharged(t, b.gateway, b.consumer, 10*sat)
}

func TestAProviderThatIsLostCostsNothing(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	started := make(chan bool)
	r := b.offer(costs(10*sat), func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	done := inBackground(t.Context(), b.consumer, r)
	<-started
	check(t, b.provider.Close())
	// The provider's own last word may get through before its link closes.
	if err := <-done; !errors.Is(err, protocol.OutcomeUnknown) ||
		!strings.Contains(err.Error(), "ended the call") && !strings.Contains(err.Error(), "the provider stopped") {
		t.Fatal(err)
	}
	awaitCharged(t, b.gateway, b.consumer, 0)
}

func TestAGatewayIsPaidInEcash(t *testing.T) {
	b, mint := openBazaar(t, true, node.Config{Receipts: "all"}), interop.StartMint(t, interop.MintOptions{})
	for _, n := range []*node.Node{b.gateway, b.consumer} {
		check(t, n.Ecash().AddMint(t.Context(), mint.URL))
	}
	_, err := b.consumer.Ecash().Receive(t.Context(), mint.Token(200))
	check(t, err)
	b.allow(200*sat, pay.Node, pay.Strangers)
	wantSpent := func(want protocol.Amount) {
		t.Helper()
		check(t, b.consumer.Reconcile(t.Context()))
		mints, err := b.consumer.Ecash().Mints()
		budget, _ := b.consumer.Wallet().Budget(pay.Node)
		if err != nil || mints[0].Amount != 200*sat-want || budget.Charged.Total != want || budget.Charged.Pending != 0 {
			t.Fatalf("want %v spent, got %+v and %+v, %v", want, mints, budget, err)
		}
	}
	var runs atomic.Int32
	r := b.offer(tool.Tool{Name: "metered", Pricing: tool.Pricing{Price: sat, Per: "bytes", Ceiling: 20 * sat}}, func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		runs.Add(1)
		_, err := io.WriteString(w, "abc")
		return err
	})

	call(t, b.consumer, r) // which tops up a balance
	_, err = b.consumer.Wallet().Withdraw(t.Context(), b.gateway.Key())
	check(t, err)
	wantSpent(3 * sat)

	r.Rail = ahp.RailCashu
	if s := call(t, b.consumer, r).Settlement; s.Rail != ahp.RailCashu || s.Consumer != b.consumer.Key() {
		t.Fatalf("got %+v", s.SettlementBody)
	}
	wantSpent(6 * sat)

	queued := b.consumer.Discovery().Status().QueuedReceipts
	r.Rail, r.Unlinked = "", true
	one := call(t, b.consumer, r)
	r.ID = "once"
	other, again := call(t, b.consumer, r), call(t, b.consumer, r)
	if key := one.Receipt.Consumer; key == b.consumer.Key() || key == other.Receipt.Consumer || other.Receipt.Consumer == b.consumer.Key() {
		t.Fatal("an unlinked call has no key of its own")
	} else if again.Receipt.ID != other.Receipt.ID || runs.Load() != 4 {
		t.Fatalf("it ran %d times", runs.Load())
	}
	wantSpent(12 * sat)
	if _, err := b.consumer.Rate(t.Context(), one.Receipt.ID, 5); !errors.Is(err, protocol.Forbidden) {
		t.Fatalf("rating it: %v", err)
	} else if now := b.consumer.Discovery().Status().QueuedReceipts; queued != 2 || now != queued {
		t.Fatalf("%d receipts were to be published, and now %d", queued, now)
	}
}

func TestAFeeThatWasNotDisclosedIsRefused(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.understates.Store(true)
	b.giveCredit()
	if failing(t, b.consumer, b.offer(costs(10*sat), echo), protocol.Mismatch, "disclosed 0.1") != nil || len(rows(t, b.consumer)) != 0 {
		t.Fatal("the call was taken as good")
	}
}

func TestOnlyAGatewayThatTheNodeRegistersWithIsKnown(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	r := b.offer(costs(10*sat), echo)
	rated, err := b.consumer.Rate(t.Context(), call(t, b.consumer, r).Receipt.ID, 5)
	check(t, err)
	for _, registerWith := range [][]string{nil, {b.via}} {
		n := start(t, node.Config{RegisterWith: registerWith, Policy: reputation.AHP{Direct: 0.5}})
		_, err := n.FindVia(t.Context(), b.via, "")
		check(t, err)
		_, err = n.ImportRatings(t.Context(), rated.Bytes())
		check(t, err)
		standing := n.Reputation().Standing(b.provider.Key())
		if counts := slices.ContainsFunc(standing.Because, func(r reputation.Reason) bool { return r.Weight > 0 }); counts != (registerWith != nil) {
			t.Errorf("registered with %v: %+v", registerWith, standing)
		}
	}
}
