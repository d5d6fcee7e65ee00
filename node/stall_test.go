package node_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
)

// A street is a gateway, and a provider and a consumer that reach only it, by WebSocket.
type street struct {
	url                string
	gateway            atomic.Pointer[node.Node]
	provider, consumer *node.Node

	// While steps is above zero, it counts down the gateway's reads and writes. The last of
	// them closes reached, and waits, as do all that follow, until resume is closed. Then it
	// is lost, with its link.
	mu              sync.Mutex
	steps           int
	reached, resume chan struct{}
}

type steppedConn struct {
	net.Conn
	street *street
	closed chan struct{}
	once   sync.Once
}

func (c *steppedConn) step() (lost bool) {
	b := c.street
	b.mu.Lock()
	b.steps--
	if lost = b.steps == 0; lost {
		close(b.reached)
	}
	held, resume := b.steps <= 0 && b.resume != nil, b.resume
	b.mu.Unlock()
	if held {
		select {
		case <-resume:
		case <-c.closed:
		}
	}
	if lost {
		c.Close()
	}
	return lost
}

func (c *steppedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.step() {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *steppedConn) Write(p []byte) (int, error) {
	if c.step() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c *steppedConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// openStreet starts the gateway, at which a consumer will have credit.
func openStreet(t *testing.T, dir string) *street {
	b := new(street)
	b.gateway.Store(start(t, node.Config{Dir: dir, Gateway: &gateway.Settings{}}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := link.Upgrade(w, r); err == nil {
			stepped := &steppedConn{Conn: conn, street: b, closed: make(chan struct{})}
			defer stepped.Close()
			b.gateway.Load().Gateway().Serve(t.Context(), stepped, link.Role(strings.TrimPrefix(r.URL.Path, "/gateway/")), func(string) bool { return true })
		}
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *street) startProvider(t *testing.T, config node.Config, shared tool.Tool, handler tool.HandlerFunc) {
	config.RegisterWith = []string{b.url}
	config.Prepare = func(n *node.Node) error { share(t, n, shared, handler); return nil }
	b.provider = start(t, config)
	awaitStall(t, b.provider, shared.Name)
}

func (b *street) startConsumer(t *testing.T, dir string) {
	b.consumer = start(t, node.Config{Dir: dir})
	limits := pay.Limits{Total: new(10_000 * sat)}
	check(t, errors.Join(b.consumer.Wallet().SetBudget(pay.Node, limits), b.consumer.Wallet().SetBudget(pay.Strangers, limits),
		b.gateway.Load().Wallet().SetCredit(pay.OneKey(b.consumer.Key()), 10_000*sat)))
}

func (b *street) request(id string) node.Request {
	return node.Request{Tool: "paid", Provider: b.provider.Key(), Via: b.url, ID: id, Data: []byte("hello")}
}

// awaitBooks waits until the three agree on what calls have cost, and returns that.
func (b *street) awaitBooks(t *testing.T) (spent protocol.Amount) {
	t.Helper()
	var state string
	defer func() {
		if t.Failed() {
			t.Log(state)
		}
	}()
	awaitThat(t, "the three agree", func() bool {
		g := b.gateway.Load()
		b.consumer.Reconcile(t.Context())
		buyer, shop, middle := must(b.consumer.Wallet().Totals()), must(b.provider.Wallet().Totals()), must(g.Wallet().Totals())
		budget := must(b.consumer.Wallet().Budget(pay.Node)).Charged
		state = fmt.Sprintf("consumer %v with a budget of %+v, gateway %v holding %v, provider %v", buyer, budget, middle, g.Wallet().Held(), shop)
		spent = buyer[pay.Spent]
		fees := (2 * ahp.Percent).Of(spent)
		return budget.Pending == 0 && budget.Total == spent && g.Wallet().Held() == 0 &&
			buyer[pay.At(g.Key())] == -spent && middle[pay.For(b.consumer.Key())] == spent && middle[pay.Earned] == -fees &&
			shop[pay.Earned] == -spent && shop[pay.At(g.Key())] == spent-fees && middle[pay.For(b.provider.Key())] == fees-spent
	})
	return spent
}

func TestAProviderEarnsThroughAGateway(t *testing.T) {
	b := openStreet(t, "")
	var runs atomic.Int32
	b.startProvider(t, node.Config{}, costs(10*sat), counted(&runs))
	b.startConsumer(t, "")
	first, again := call(t, b.consumer, b.request("once")), call(t, b.consumer, b.request("once"))
	if string(again.Data) != "hello" || first.Receipt.ID != again.Receipt.ID || b.awaitBooks(t) != 10*sat || runs.Load() != 1 {
		t.Fatalf("the same id got %q, after %d runs", again.Data, runs.Load())
	}
	if row := must(b.provider.Ledger().Get(first.Receipt.ID)); string(row.Settlement) != string(first.Settlement.Bytes()) {
		t.Fatalf("the provider's row has the settlement %s", row.Settlement)
	}
	if s, err := b.provider.Wallet().Statement(t.Context(), b.gateway.Load().Key()); err != nil || !s.Agree {
		t.Fatalf("the provider's statement is %+v, %v", s, err)
	}

	share(t, b.provider, tool.Tool{Name: "free"}, echo)
	share(t, b.provider, tool.Tool{Name: "metered", Pricing: tool.Pricing{Price: sat, Per: "bytes", Ceiling: 5000 * sat}}, echo)
	share(t, b.provider, costs(10*sat), func(context.Context, tool.Writer, *tool.Request) error { return tool.Errorf("no") })
	awaitStall(t, b.provider, "free", "metered", "paid")
	request := b.request("")
	failing(t, b.consumer, request, protocol.ToolFailed, "no")
	request.Tool = "metered"
	call(t, b.consumer, request)
	request.Tool, request.Data = "free", make([]byte, 3<<20)
	if got := call(t, b.consumer, request); len(got.Data) != 3<<20 || b.awaitBooks(t) != 20*sat {
		t.Fatalf("got %d bytes, and %v sat are spent", len(got.Data), b.awaitBooks(t))
	}
	awaitThat(t, "each call has its row", func() bool { return len(rows(t, b.provider)) == 4 })
}

func TestAMeteredCallerThatHangsUpAtAGatewayPaysForWhatItWasSent(t *testing.T) {
	b := openStreet(t, "")
	wrote := make(chan struct{})
	b.startProvider(t, node.Config{}, tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: sat, Per: "bytes", Ceiling: 5000 * sat}},
		func(ctx context.Context, w tool.Writer, r *tool.Request) error {
			echo(ctx, w, r)
			close(wrote)
			<-ctx.Done()
			return ctx.Err()
		})
	b.startConsumer(t, "")
	ctx, hangUp := context.WithCancel(t.Context())
	done := inBackground(ctx, b.consumer, b.request(""))
	<-wrote
	hangUp()
	if <-done; b.awaitBooks(t) != 10*sat {
		t.Fatalf("it paid %v sat for 5 bytes each way", b.awaitBooks(t))
	}
}

func TestMembersToolsGoOnlyToMembersThroughAGateway(t *testing.T) {
	middle := startPrivate(t, node.Config{Gateway: &gateway.Settings{}})
	via := middle.Key().String()
	provider, other := admit(t, middle, member.Member, node.Config{RegisterWith: []string{via}}), admit(t, middle, member.Member, node.Config{})
	shareWithMembers(t, provider, "ours")
	share(t, provider, tool.Tool{Name: "direct", To: []protocol.Key{other.Key()}}, echo)
	awaitStall(t, provider, "ours")
	awaitThat(t, "the provider knows the member", func() bool { return provider.Network().IsMember(other.Key()) })
	if got := call(t, other, node.Request{Tool: "ours", Provider: provider.Key(), Via: via}); got.Settlement.Gateway != middle.Key() {
		t.Fatalf("it was settled by %s", got.Settlement.Gateway)
	}
	if _, err := other.Call(t.Context(), node.Request{Tool: "direct", Provider: provider.Key(), Via: via}); !errors.Is(err, protocol.NotFound) {
		t.Fatalf("a tool that is not for the gateway gave %v", err)
	}
}

func TestAProviderWithdrawsItsEarningsByItself(t *testing.T) {
	mint, b := interop.StartMint(t, interop.MintOptions{}), openStreet(t, "")
	g := b.gateway.Load()
	b.startProvider(t, node.Config{WithdrawAt: 150 * sat}, costs(100*sat), echo)
	b.startConsumer(t, "")
	check(t, errors.Join(g.Ecash().AddMint(t.Context(), mint.URL), b.provider.Ecash().AddMint(t.Context(), mint.URL)))
	must(g.Ecash().Receive(t.Context(), mint.Token(256)))
	call(t, b.consumer, b.request(""))
	b.awaitBooks(t) // and nothing is withdrawn yet
	call(t, b.consumer, b.request(""))
	awaitThat(t, "it has withdrawn", func() bool {
		return must(b.provider.Wallet().Books(g.Key())).AsConsumer.Withdrawn >= pay.Balance(190*sat)
	})
}

func TestAProviderKeepsItsStandingAtAnotherGateway(t *testing.T) {
	old, next, dir := openStreet(t, ""), openStreet(t, ""), t.TempDir()
	old.startProvider(t, node.Config{Dir: dir}, costs(10*sat), echo)
	old.startConsumer(t, "")
	must(old.consumer.Rate(t.Context(), call(t, old.consumer, old.request("")).Receipt.ID, 5))
	key := old.provider.Key()
	old.provider.Close()
	old.gateway.Load().Close()

	// A rival has the same tool at the same price. The viewer believes the old gateway's settlements.
	next.startProvider(t, node.Config{}, costs(10*sat), echo)
	next.startProvider(t, node.Config{Dir: dir}, costs(10*sat), echo)
	viewer := start(t, node.Config{Gateways: []protocol.Key{old.gateway.Load().Key()}}, old.consumer)
	trust(t, viewer, old.consumer)
	awaitStanding(t, viewer, key, 1./4/3)
	listed := must(viewer.FindVia(t.Context(), next.url, "paid"))
	if len(listed) != 2 || listed[0].Provider != key || listed[0].Standing <= 0 || listed[1].Standing != 0 {
		t.Fatalf("the new gateway's providers are %+v", listed)
	}
}

func TestClosingAnyOfTheThreeAtAnyStepConservesTheMoney(t *testing.T) {
	for _, victim := range []string{"consumer", "gateway", "provider"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			gatewayDir, providerDir, consumerDir := t.TempDir(), t.TempDir(), t.TempDir()
			b := openStreet(t, gatewayDir)
			var runs sync.Map
			once := func(ctx context.Context, w tool.Writer, r *tool.Request) error {
				if _, twice := runs.LoadOrStore(r.ID, true); twice {
					t.Errorf("%s ran twice", r.ID)
				}
				return echo(ctx, w, r)
			}
			b.startProvider(t, node.Config{Dir: providerDir}, costs(10*sat), once)
			b.startConsumer(t, consumerDir)
			delivered, cut := 0, 0
			for step, whole := 1, 0; whole < 2; step++ { // how many steps a call has varies a little
				awaitThat(t, "a call gets through", func() bool {
					_, err := b.consumer.Call(t.Context(), b.request(""))
					return err == nil
				})
				delivered++
				reached, resume := make(chan struct{}), make(chan struct{})
				b.mu.Lock()
				b.steps, b.reached, b.resume = step, reached, resume
				b.mu.Unlock()
				request := b.request(fmt.Sprint("step ", step))
				done := inBackground(t.Context(), b.consumer, request)
				var err error
				select {
				case err = <-done:
					whole, done = whole+1, nil
					b.mu.Lock()
					b.steps, b.resume = 0, nil
					b.mu.Unlock()
				case <-reached:
				}
				switch victim {
				case "consumer":
					b.consumer.Close()
					close(resume)
					b.startConsumer(t, consumerDir)
				case "gateway":
					b.gateway.Load().Close()
					close(resume)
					b.gateway.Store(start(t, node.Config{Dir: gatewayDir, Gateway: &gateway.Settings{}}))
				case "provider":
					b.provider.Close()
					close(resume)
					b.startProvider(t, node.Config{Dir: providerDir}, costs(10*sat), once)
				}
				if done != nil {
					err = <-done
				}
				if err != nil {
					cut++
					_, err = b.consumer.Call(t.Context(), request) // it may fail, but not run or be charged twice
				}
				if err == nil {
					delivered++
				}
			}
			spent, ran := b.awaitBooks(t), 0
			runs.Range(func(_, _ any) bool { ran++; return true })
			charged := int(spent / (10 * sat))
			t.Logf("%d calls were cut short; %d ran, %d were charged and %d delivered", cut, ran, charged, delivered)
			if cut < 3 || charged < delivered || charged > ran || charged != len(rows(t, b.provider)) {
				t.Errorf("too few were cut short, or the charges are not those of the provider's %d rows", len(rows(t, b.provider)))
			}
		})
	}
}
