package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/cashu"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// These tests speak to a real gateway message by message, so that they can say what no node would.

const sat = protocol.Sat

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: %v, want %v", what, got, wanted)
	}
}

func refused(t *testing.T, err error, kind protocol.Kind, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("want %s saying %q, got %+v", kind, words, protocol.ProblemOf(err))
	}
}

type world struct {
	*Gateway
	t     *testing.T
	url   string
	ecash *cashu.Wallet
}

func start(t *testing.T, adjust ...func(*Config, *limits)) *world {
	return startOn(t, networktest.Store(t), adjust...)
}

func startOn(t *testing.T, st *store.Store, adjust ...func(*Config, *limits)) *world {
	w := &world{t: t, ecash: must(cashu.Open(st))}
	config := Config{
		Store: st, Network: networktest.Open(t, st), Log: networktest.Log(t), Wallet: pay.Open(st, networktest.Log(t), w.ecash),
		Reputation: must(reputation.Open(reputation.Config{Store: st, Network: "test"})),
		Standing:   func(protocol.Key) (_ reputation.Verdict, _ protocol.Amount) { return },
		Post: func(_ context.Context, _ protocol.Key, raw []byte) (bool, error) {
			return true, errorOf(w.Anchor(raw))
		},
	}
	limits := usualLimits
	limits.delivery = 0 // these consumers do not say that they have an answer
	for _, change := range adjust {
		change(&config, &limits)
	}
	w.Gateway = open(config, limits)
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if conn, err := link.Upgrade(rw, r); err == nil {
			w.Serve(r.Context(), conn, link.Role(strings.TrimPrefix(r.URL.Path, "/gateway/")), func(origin string) bool { return origin == "http://"+r.Host })
		}
	}))
	w.url = server.URL
	t.Cleanup(func() {
		w.Close()
		server.Close()
		want(t, "held at the end", config.Wallet.Held(), 0)
		for _, tally := range []*tally{&w.greeting, &w.links, &w.sessions, &w.relayed, &w.listed, &w.answers} {
			want(t, tally.name+" counted at the end", len(tally.used), 0)
		}
		config.Wallet.Close()
		config.Reputation.Close()
	})
	return w
}

// A peer is a party, on one link.
type peer struct {
	*link.Link
	w      *world
	signer *protocol.Signer
	key    protocol.Key
}

func (w *world) dial(role link.Role, signer *protocol.Signer) *peer {
	l := must(link.Dial(w.t.Context(), nil, link.Place{URL: w.url}, role, signer))
	w.t.Cleanup(func() { l.Close() })
	return &peer{l, w, signer, signer.Key()}
}

func (w *world) consumer(balance protocol.Amount) *peer {
	c := w.dial(link.RoleSession, protocol.GenerateSigner())
	check(w.t, w.config.Store.Update(func(tx *store.Tx) error {
		return pay.Move(tx, pay.Entry{From: pay.For(c.key), To: pay.Outside, Amount: balance, Why: pay.TopUp})
	}))
	return c
}

var (
	fixed   = tool.Pricing{Price: 10 * sat}
	metered = tool.Pricing{Price: sat, Per: "100_tokens", Ceiling: 10 * sat}
)

// provider returns one that has registered the tool "work".
func (w *world) provider(pricing tool.Pricing, adjust ...func(*ahp.RegistrationBody)) *peer {
	p := w.dial(link.RoleRegister, protocol.GenerateSigner())
	check(w.t, p.register(pricing, adjust...))
	return p
}

func (p *peer) register(pricing tool.Pricing, adjust ...func(*ahp.RegistrationBody)) error {
	body := ahp.RegistrationBody{
		Principal: p.key, Keys: ahp.Bind(p.signer, ahp.EncryptKey{1}, time.Now().Add(time.Hour)),
		Tools:   []ahp.Listing{{Capability: ahp.Capability{Name: "work", Pricing: pricing}}},
		Gateway: p.Peer, Challenge: p.Hello.Challenge, Fee: p.Hello.Fee,
	}
	for _, change := range adjust {
		change(&body)
	}
	q := &link.Control{Type: link.TypeRegister}
	q.Registrations = append(q.Registrations, must(ahp.SignRegistration(p.signer, body)).Bytes())
	return errorOf(p.ask(q))
}

func (p *peer) ask(q *link.Control) (*link.Control, error) { return p.Ask(p.w.t.Context(), q) }

func (p *peer) balance() protocol.Amount {
	return -must(pay.Total(p.w.config.Store, pay.For(p.key)))
}

func (p *peer) inquire(e *ahp.Envelope) (*link.Control, error) {
	return p.ask(&link.Control{Type: link.TypeInquiry, Consumer: e.Consumer, Provider: e.Provider, Nonce: e.Nonce})
}

// terms are those of a call of "work" for up to 10 sat from the balance.
func (c *peer) terms(provider protocol.Key) *ahp.Envelope {
	return &ahp.Envelope{
		Consumer: c.key, Provider: provider, Tool: ahp.ToolPath("work"), Ceiling: "10", Rail: ahp.RailBalance, Nonce: ahp.NewNonce(), Gateway: c.Peer,
	}
}

// A leg is one party's session of a call.
type leg struct {
	*link.Session
	*peer
	terms *ahp.Envelope
}

// call sends an envelope and, as a consumer does, some cargo right behind it.
func (c *peer) call(e *ahp.Envelope) *leg {
	s, terms := must(c.Open(c.w.t.Context())), *e
	if s.SetDeadline(time.Now().Add(time.Minute)); terms.Session == "" {
		terms.Session = s.ID()
	}
	s.WriteControl(&link.Control{Type: link.TypeCall, Envelope: must(ahp.SignEnvelope(c.signer, terms)).Bytes()})
	pass(s, []byte("hello"))
	return &leg{s, c, &terms}
}

func (p *peer) take() *leg {
	p.w.t.Helper()
	s := must(p.Accept())
	s.SetDeadline(time.Now().Add(time.Minute))
	e := must(ahp.OpenEnvelope(must(s.ReadControl()).Envelope))
	cargo, _, _ := s.Read()
	want(p.w.t, "the first cargo", string(cargo), "hello")
	return &leg{s, p, e.ServedBy(p.key)}
}

// bill sends the trailer.
func (l *leg) bill(amount string, adjust ...func(*ahp.TrailerBody)) *leg {
	e := l.terms
	body := ahp.TrailerBody{ID: e.CallID(), Gateway: e.Gateway, Consumer: e.Consumer, Provider: e.Provider, Tool: e.Tool, Amount: amount}
	for _, change := range adjust {
		change(&body)
	}
	check(l.w.t, l.Send(&link.Control{Type: link.TypeUsage, Usage: must(ahp.SignTrailer(l.signer, body)).Bytes()}))
	return l
}

func tokens(n int64) func(*ahp.TrailerBody) {
	return func(b *ahp.TrailerBody) { b.Usage = ahp.Usage{Out: n, Unit: tool.Tokens} }
}

// next returns the next control message, past any cargo.
func (l *leg) next() *link.Control {
	l.w.t.Helper()
	for {
		_, c, err := l.Read()
		if check(l.w.t, err); c != nil {
			return c
		}
	}
}

func (l *leg) settled() *ahp.Settlement {
	l.w.t.Helper()
	c := l.next()
	if c.Type != link.TypeSettlement {
		l.w.t.Fatalf("no settlement: %v", c.Err())
	}
	return must(ahp.OpenSettlement(c.Settlement))
}

// trade is a whole call.
func trade(c, p *peer, e *ahp.Envelope, amount string) *ahp.Settlement {
	c.w.t.Helper()
	in := c.call(e)
	p.take().bill(amount)
	return in.settled()
}
