package prooftest

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const price = 8 * sat

func staticOf(signer *protocol.Signer, life time.Duration) cargo.Static {
	private := protocol.GenerateSigner().Seed()
	return cargo.NewStatic(private, ahp.Bind(signer, cargo.PublicKey(private), time.Now().Add(life)))
}

// greedy registers a provider that asks twice the ceiling for each call.
func (w *world) greedy(t *testing.T) ahp.Binding {
	signer := protocol.GenerateSigner()
	l, keys := must(link.Dial(t.Context(), nil, link.Place{URL: w.url}, link.RoleRegister, signer)), staticOf(signer, time.Hour).Binding
	t.Cleanup(func() { l.Close() })
	registration := must(ahp.SignRegistration(signer, ahp.RegistrationBody{
		Principal: signer.Key(), Keys: keys, Gateway: l.Peer, Challenge: l.Hello.Challenge, Fee: l.Hello.Fee,
		Tools: []ahp.Listing{{Capability: ahp.Capability{Name: "paid", Pricing: tool.Pricing{Price: price}}}},
	}))
	must(l.Ask(t.Context(), &link.Control{Type: link.TypeRegister, Registrations: []jsontext.Value{registration.Bytes()}}))
	go func() {
		for s, err := l.Accept(); err == nil; s, err = l.Accept() {
			e := must(ahp.OpenEnvelope(must(s.ReadControl()).Envelope))
			s.Send(&link.Control{Type: link.TypeUsage, Usage: must(ahp.SignTrailer(signer, ahp.TrailerBody{
				ID: e.CallID(), Gateway: e.Gateway, Consumer: e.Consumer, Provider: e.Provider, Tool: e.Tool, Amount: (2 * price).String(),
			})).Bytes()})
		}
	}()
	return keys
}

// byHand makes a call that no node would, and returns the gateway's last word and whether it was paid.
func (w *world) byHand(t *testing.T, l *link.Link, rail string, own cargo.Static, provider ahp.Binding, params string) (last *link.Control, paid bool) {
	s := must(l.Open(t.Context()))
	defer s.Close()
	s.SetDeadline(time.Now().Add(time.Minute))
	e := must(ahp.SignEnvelope(w.buyer, ahp.Envelope{
		Consumer: w.buyer.Key(), Provider: provider.Sign, Tool: "/tool/paid", MaxIn: 1024, Ceiling: price.String(), Price: price, Unit: "sat",
		Rail: rail, Once: true, Nonce: ahp.NewNonce(), Gateway: l.Peer, Session: s.ID(),
	}))
	check(t, s.WriteControl(&link.Control{Type: link.TypeCall, Envelope: e.Bytes()}))
	conn := must(cargo.Initiate(s, e, own, provider.Encrypt))
	for asked := false; ; {
		err := conn.Handshake()
		if err == nil && !asked {
			asked = true
			conn.Write(must(ahp.AppendFrame(nil, &ahp.Frame{Type: ahp.Req, Envelope: e.InFrame()}, []byte(params))))
		}
		for err == nil {
			_, err = conn.Read(make([]byte, 4096))
		}
		said, ok := errors.AsType[*cargo.ControlError](err)
		if !ok {
			t.Fatal(err)
		} else if said.Control.Type != link.TypeDemand {
			return said.Control, paid
		}
		by, payment := must(w.consumer.Wallet().Rail(rail)), &link.Control{Type: link.TypePayment, Header: http.Header{}}
		by.Present(payment.Header, must(by.Pay(t.Context(), pay.Payment{
			ID: e.Nonce, Offer: said.Control.Demand.Offers[0], Amount: price, Most: price + pay.FeeAllowance(price), To: pay.For(l.Peer), Why: pay.Call,
		})).Proof)
		paid = true
		check(t, s.Send(payment))
	}
}

func TestBadInputAbortsWithTheReasonAndRefunds(t *testing.T) {
	w := newWorld(t)
	revoked := must(new(cargo.Keyring).Static(w.consumer.Network()))
	must(w.consumer.Network().RotateKey(t.Context()))
	mint, lightning := interop.StartMint(t, interop.MintOptions{}), interop.StartLightning(t)
	for n, lnd := range map[*node.Node]*interop.LND{w.consumer: lightning.A, w.gateway: lightning.B} {
		check(t, n.Ecash().AddMint(t.Context(), mint.URL))
		check(t, n.Lightning().SetLND(t.Context(), l402.LND{URL: lnd.URL, Macaroon: lnd.Macaroon, Cert: lnd.Cert}))
	}
	must(w.consumer.Ecash().Receive(t.Context(), mint.Token(100)))
	w.offer(t, "paid", price, func(context.Context, tool.Writer, *tool.Request) error {
		t.Error("the tool ran")
		return nil
	})
	await(t, "the provider hears of the revocation", func() bool { return w.provider.Network().CheckBinding(revoked.Binding) != nil })

	l := must(link.Dial(t.Context(), nil, link.Place{URL: w.url}, link.RoleSession, w.buyer))
	defer l.Close()
	good, provider := staticOf(w.buyer, time.Hour), must(w.provider.Network().Binding())
	cases := map[string]struct {
		own      cargo.Static
		provider ahp.Binding
		params   string
		reason   protocol.Kind
	}{
		"an expired binding":            {staticOf(w.buyer, -time.Hour), provider, "", protocol.Expired},
		"a revoked binding":             {revoked, provider, "", protocol.Expired},
		"a request beyond its envelope": {good, provider, `{"p":"` + strings.Repeat("x", 2000) + `"}`, protocol.EnvelopeMismatch},
		"usage beyond the ceiling":      {good, w.greedy(t), "", protocol.Mismatch},
		"an unknown provider":           {good, staticOf(protocol.GenerateSigner(), time.Hour).Binding, "", protocol.NotFound},
	}
	var balance protocol.Amount // that the gateway should have for the consumer, with nothing held
	for _, rail := range []string{ahp.RailBalance, ahp.RailCashu, ahp.RailL402} {
		for name, c := range cases {
			last, paid := w.byHand(t, l, rail, c.own, c.provider, c.params)
			if !errors.Is(last.Err(), c.reason) || paid != (rail != ahp.RailBalance && c.reason != protocol.NotFound) {
				t.Errorf("%s, by %s: %v; paid: %v", name, rail, last.Err(), paid)
			}
			if paid && rail == ahp.RailCashu {
				must(w.consumer.Ecash().Receive(t.Context(), last.Change))
			} else if paid {
				balance += price
			}
			free, _, err := w.gateway.Wallet().Spendable(pay.Caller{Key: w.buyer.Key()})
			if ecash := must(w.consumer.Ecash().Mints())[0].Amount; err != nil || free != pay.Balance(balance) || ecash != 100*sat {
				t.Fatalf("%s, by %s: a balance of %v, not %v, and %v in ecash; %v", name, rail, free, balance, ecash, err)
			}
		}
	}
}
