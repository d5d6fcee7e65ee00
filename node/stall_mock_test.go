package node_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A laxGateway passes on what a real one would refuse, and settles as the test says. It plays
// the consumer too.
type laxGateway struct {
	t                *testing.T
	url              string
	signer, consumer *protocol.Signer
	link             atomic.Pointer[link.Link]
	registered       atomic.Pointer[[]*ahp.Registration]
	finding          atomic.Pointer[link.Control] // the answer to every inquiry
	inquiries        atomic.Int32
}

func startLaxGateway(t *testing.T) *laxGateway {
	g := &laxGateway{t: t, signer: protocol.GenerateSigner(), consumer: protocol.GenerateSigner()}
	g.finding.Store(&link.Control{Type: link.TypeInquiry, State: link.StateRunning})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := link.Upgrade(w, r)
		if err != nil {
			return
		}
		l, err := link.Accept(t.Context(), conn, link.RoleRegister, link.Hello{Fee: 2 * ahp.Percent}, g.signer, protocol.Key{}, func(string) bool { return true })
		if err != nil {
			return
		}
		defer l.Close()
		for s, err := l.Accept(); err == nil; s, err = l.Accept() {
			g.answer(s)
		}
	}))
	t.Cleanup(server.Close)
	g.url = server.URL
	return g
}

func (g *laxGateway) answer(s *link.Session) {
	defer s.Close()
	switch q, err := s.ReadControl(); {
	case err != nil:
	case q.Type == link.TypeRegister:
		var all []*ahp.Registration
		for _, raw := range q.Registrations {
			all = append(all, must(ahp.OpenRegistration(raw)))
		}
		g.link.Store(s.Link())
		g.registered.Store(&all)
		s.Send(&link.Control{Type: q.Type})
	case q.Type == link.TypeInquiry:
		s.Send(g.finding.Load())
		g.inquiries.Add(1)
	}
}

// A laxCall is what is sent, before a test bends it.
type laxCall struct {
	signed   ahp.Envelope
	framed   func(*ahp.Envelope)
	params   string
	bodySize int64
	notAfter time.Time
	delay    time.Duration // of the request, after the handshake
}

// call returns the provider's last frame, its message in the clear, and the open session.
func (g *laxGateway) call(bend func(*laxCall)) (last *ahp.Frame, clear *link.Control, s *link.Session) {
	registration := (*g.registered.Load())[0]
	s = must(g.link.Load().Open(g.t.Context()))
	g.t.Cleanup(func() { s.Close() })
	s.SetDeadline(time.Now().Add(30 * time.Second))
	c := laxCall{params: "{}", notAfter: time.Now().Add(time.Hour), framed: func(*ahp.Envelope) {}, signed: ahp.Envelope{
		Consumer: g.consumer.Key(), Provider: registration.Principal, Tool: ahp.ToolPath("paid"), MaxIn: 1024,
		Ceiling: "10", Unit: "sat", Rail: ahp.RailBalance, Nonce: ahp.NewNonce(), Gateway: g.signer.Key(), Session: s.ID(),
	}}
	bend(&c)
	envelope, private := must(ahp.SignEnvelope(g.consumer, c.signed)), [32]byte{1: 1}
	check(g.t, s.WriteControl(&link.Control{Type: link.TypeCall, Envelope: envelope.Bytes()}))
	conn := must(cargo.Initiate(s, envelope, cargo.NewStatic(private, ahp.Bind(g.consumer, cargo.PublicKey(private), c.notAfter)), registration.Keys.Encrypt))
	terms := c.signed.ServedBy(registration.Principal)
	c.framed(terms)
	err := conn.Handshake()
	if err == nil { // a refusal may overtake the request
		<-time.After(c.delay)
		conn.Write(must(ahp.AppendFrame(nil, &ahp.Frame{Type: ahp.Req, Envelope: terms.InFrame(), Body: c.bodySize > 0, BodySize: c.bodySize}, []byte(c.params))))
	}
	for frames := ahp.NewFrameReader(conn); err == nil; {
		var frame *ahp.Frame
		if frame, err = frames.Next(); err == nil {
			last, err = frame, frames.Payload(make([]byte, frame.Size))
		}
	}
	said, ok := errors.AsType[*cargo.ControlError](err)
	if !ok {
		g.t.Fatalf("the provider said nothing in the clear: %v", err)
	}
	return last, said.Control, s
}

// settlement returns the settlement of a trailer, bent as the test says.
func (g *laxGateway) settlement(usage *link.Control, signer *protocol.Signer, amount, fee string) []byte {
	u := must(ahp.OpenTrailer(usage.Usage))
	return must(ahp.SignSettlement(signer, ahp.SettlementBody{
		ID: u.ID, Gateway: signer.Key(), Consumer: u.Consumer, Provider: u.Provider, Tool: u.Tool, Rail: ahp.RailBalance,
		Amount: cmp.Or(amount, u.Amount), Fee: fee, Unit: "sat", Usage: u.Usage,
	})).Bytes()
}

func startAtLaxGateway(t *testing.T, g *laxGateway, dir string, runs *atomic.Int32) *node.Node {
	n := start(t, node.Config{Dir: dir, RegisterWith: []string{g.url}, Prepare: func(n *node.Node) error {
		share(t, n, costs(10*sat), counted(runs))
		share(t, n, tool.Tool{Name: "for-gateway", To: []protocol.Key{g.signer.Key()}}, counted(runs))
		share(t, n, tool.Tool{Name: "for-consumer", To: []protocol.Key{g.consumer.Key()}}, counted(runs))
		return nil
	}})
	awaitStall(t, n, "for-gateway", "paid")
	return n
}

func TestAProviderRefusesBeforeAnyWorkWhatAGatewayLetThrough(t *testing.T) {
	g := startLaxGateway(t)
	var runs atomic.Int32
	provider := startAtLaxGateway(t, g, "", &runs)
	for name, c := range map[string]struct {
		bend func(*laxCall)
		kind protocol.Kind
	}{
		"other terms":      {func(c *laxCall) { c.framed = func(e *ahp.Envelope) { e.MaxIn++ } }, protocol.EnvelopeMismatch},
		"large parameters": {func(c *laxCall) { c.params = `{"a":"` + strings.Repeat("a", 1024) + `"}` }, protocol.EnvelopeMismatch},
		"a large body":     {func(c *laxCall) { c.bodySize = 1025 }, protocol.EnvelopeMismatch},
		"a low ceiling":    {func(c *laxCall) { c.signed.Ceiling = "9.999" }, protocol.EnvelopeMismatch},
		"another model":    {func(c *laxCall) { c.signed.Model = "m" }, protocol.EnvelopeMismatch},
		"a deal":           {func(c *laxCall) { c.signed.Deal = "d" }, protocol.EnvelopeMismatch},
		"another gateway":  {func(c *laxCall) { c.signed.Gateway = g.consumer.Key() }, protocol.EnvelopeMismatch},
		"another provider": {func(c *laxCall) { c.signed.Provider = g.signer.Key() }, protocol.EnvelopeMismatch},
		"an old price":     {func(c *laxCall) { c.signed.Price = 9 * sat }, protocol.PriceChanged},
		"no rail":          {func(c *laxCall) { c.signed.Rail = "" }, protocol.PaymentRequired},
		"the free rail":    {func(c *laxCall) { c.signed.Rail = ahp.RailFree }, protocol.PaymentRequired},
		"an old binding":   {func(c *laxCall) { c.notAfter = time.Now().Add(-time.Hour) }, protocol.Expired},
		"not the audience": {func(c *laxCall) { c.signed.Tool = ahp.ToolPath("for-gateway") }, protocol.NotFound},
		"not registered":   {func(c *laxCall) { c.signed.Tool = ahp.ToolPath("for-consumer") }, protocol.NotFound},
	} {
		last, clear, _ := g.call(c.bend)
		if clear.Type != link.TypeAbort || clear.Problem.Kind() != c.kind {
			t.Errorf("%s: the gateway was told %+v", name, clear)
		} else if last != nil && (last.Problem.Kind() != c.kind || strings.Contains(clear.Problem.Detail, last.Problem.Detail)) {
			t.Errorf("%s: the consumer was told %v, and the gateway %v", name, last.Problem, clear.Problem)
		}
	}
	if runs.Load() != 0 {
		t.Fatalf("a tool ran %d times", runs.Load())
	}
	last, clear, _ := g.call(func(c *laxCall) { c.signed.Provider, c.params = protocol.Key{}, `{"a":1}` })
	if u := must(ahp.OpenTrailer(clear.Usage)); last.Type != ahp.ResEnd || last.Settlement != nil || u.Amount != "10" || u.Usage != (ahp.Usage{}) || u.Provider != provider.Key() {
		t.Fatalf("a call that names no provider ended with %+v and %+v", last, u.TrailerBody)
	}
	check(t, provider.Reputation().Block(g.consumer.Key()))
	if _, clear, _ := g.call(func(*laxCall) {}); clear.Type != link.TypeAbort || runs.Load() != 1 {
		t.Fatalf("a blocked consumer's call ended with %+v", clear)
	}
}

func TestAProviderBooksOnlyAFairSettlementAndOnlyOnce(t *testing.T) {
	g, dir := startLaxGateway(t), t.TempDir()
	var runs atomic.Int32
	provider := startAtLaxGateway(t, g, dir, &runs)
	expect := func(rowCount int, earned protocol.Amount) {
		t.Helper()
		awaitThat(t, "the call has its row", func() bool { return len(rows(t, provider)) == rowCount })
		if got := must(provider.Wallet().Totals())[pay.At(g.signer.Key())]; got != earned {
			t.Fatalf("with %d rows the gateway owes %v sat, want %v", rowCount, got, earned)
		}
	}
	for i, unfair := range []struct {
		signer      *protocol.Signer
		amount, fee string
	}{{g.consumer, "", "0.2"}, {g.signer, "9", "0.1"}, {g.signer, "", "0.201"}} {
		_, usage, s := g.call(func(*laxCall) {})
		check(t, s.Send(&link.Control{Type: link.TypeSettlement, Settlement: g.settlement(usage, unfair.signer, unfair.amount, unfair.fee)}))
		if expect(i+1, 0); rows(t, provider)[i].Settlement != nil {
			t.Fatalf("the ledger has the settlement %+v", unfair)
		}
	}

	// It stops before the settlement comes, and asks for it when it is back.
	same := func(c *laxCall) { c.signed.Nonce = "first" }
	first, usage, _ := g.call(same)
	provider.Close()
	fair := g.settlement(usage, g.signer, "", "0.2")
	g.finding.Store(&link.Control{Type: link.TypeInquiry, State: link.StateSettled, Settlement: fair})
	provider = startAtLaxGateway(t, g, dir, &runs)
	expect(4, 9800)
	again, _, s := g.call(same)
	check(t, s.Send(&link.Control{Type: link.TypeSettlement, Settlement: fair}))
	s.ReadControl() // until the provider has done with it
	if expect(4, 9800); !slices.Equal(first.Receipt, again.Receipt) || runs.Load() != 4 {
		t.Fatalf("the same call again got another receipt, after %d runs", runs.Load())
	}

	// What the gateway will never charge for is not given again.
	same = func(c *laxCall) { c.signed.Nonce = "second" }
	g.finding.Store(&link.Control{Type: link.TypeInquiry, State: link.StateVoid})
	_, _, s = g.call(same)
	s.Reset()
	awaitThat(t, "the call is void", func() bool {
		for entry := range provider.Wallet().Entries() {
			if entry.Why == pay.Void {
				return true
			}
		}
		return false
	})
	if last, _, _ := g.call(same); last.Type != ahp.Abort || runs.Load() != 5 {
		t.Fatalf("a void call got %+v, after %d runs", last, runs.Load())
	}
	expect(4, 9800)
}

func TestADirectCallerCannotPassForAGatewaysConsumer(t *testing.T) {
	g := startLaxGateway(t)
	var runs atomic.Int32
	provider := startAtLaxGateway(t, g, "", &runs)
	direct := start(t, node.Config{}, provider)
	awaitConnected(t, direct, provider)
	envelope := ahp.Envelope{
		Consumer: direct.Key(), Provider: provider.Key(), Tool: ahp.ToolPath("paid"), Nonce: ahp.NewNonce(),
		Ceiling: "10", Price: 10 * sat, Rail: ahp.RailBalance, Gateway: g.signer.Key(),
	}
	s := must(direct.Network().Host().NewStream(t.Context(), provider.Key().PeerID(), callProtocol))
	defer s.Reset()
	must(s.Write(frame(t, ahp.Frame{Type: ahp.Req, Envelope: envelope.InFrame()}, "")))
	if answer := must(ahp.NewFrameReader(s).Next()); answer.Type != ahp.Abort || answer.Problem.Kind() != protocol.EnvelopeMismatch || runs.Load() != 0 {
		t.Fatalf("an envelope that names a gateway got %+v", answer)
	}
}

type switchedBackend struct {
	tool.HandlerFunc
	down atomic.Bool
}

func (b *switchedBackend) Check(context.Context) error {
	if b.down.Load() {
		return tool.ErrDown
	}
	return nil
}

func TestARegistrationFollowsTheShelfTheKeyAndTheLink(t *testing.T) {
	g := startLaxGateway(t)
	provider := startPrivate(t, node.Config{RegisterWith: []string{g.url}})
	awaitStall(t, provider)
	backend := &switchedBackend{HandlerFunc: echo}
	backend.down.Store(true)
	both := []protocol.Key{g.consumer.Key(), g.signer.Key()}
	check(t, provider.Share(tool.Tool{Name: "flaky", Public: true, Handler: backend}))
	check(t, provider.Share(tool.Tool{Name: "members", Handler: tool.HandlerFunc(echo)}))
	share(t, provider, tool.Tool{Name: "secret", To: both[:1]}, echo)
	share(t, provider, tool.Tool{Name: "both", To: both}, echo)
	awaitStall(t, provider, "both")
	if all := *g.registered.Load(); len(all) != 1 || len(all[0].Audience.Keys) != 2 || all[0].Audience.MembersOf != "" {
		t.Fatalf("it registered %s", all[0].Bytes())
	}
	backend.down.Store(false)
	awaitStall(t, provider, "both", "flaky")
	check(t, provider.Unshare("both"))
	awaitStall(t, provider, "flaky")

	binding := must(provider.Network().RotateKey(t.Context()))
	awaitThat(t, "the new key is registered", func() bool {
		r := (*g.registered.Load())[0]
		return r.Keys == binding && len(r.Revocations) == 1
	})
	old := g.link.Load()
	old.Close()
	awaitThat(t, "it is back", func() bool { return g.link.Load() != old })

	thrifty := start(t, node.Config{RegisterWith: []string{g.url}, MaxGatewayFee: new(ahp.Percent)})
	awaitThat(t, "the fee is refused", func() bool {
		return strings.Contains(thrifty.Stalls()[0].Problem, "fee is 2%, and this node accepts at most 1%")
	})
	if (*g.registered.Load())[0].Principal != provider.Key() {
		t.Fatal("it registered all the same")
	}
	if err := (node.Config{InMemory: true, RegisterWith: []string{"nowhere"}}).Check(); !errors.Is(err, protocol.Malformed) {
		t.Fatalf("a gateway that is no key or URL gave %v", err)
	}
}

// awaitStall waits until just these tools are registered with a node's first gateway.
func awaitStall(t *testing.T, n *node.Node, tools ...string) {
	t.Helper()
	awaitThat(t, "it has registered "+strings.Join(tools, ", "), func() bool {
		s := n.Stalls()[0]
		return s.Registered && slices.Equal(s.Tools, tools)
	})
}
