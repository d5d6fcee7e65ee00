package gateway

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func TestACallIsHeldThenSettledForBoth(t *testing.T) {
	w := start(t)
	p, c := w.provider(metered), w.consumer(15*sat)
	in := c.call(c.terms(p.key))
	out := p.take()
	refused(t, c.call(c.terms(p.key)).next().Err(), protocol.PaymentRequired, "has 5 to spend")
	want(t, "the state", must(c.inquire(in.terms)).State, link.StateRunning)
	check(t, pass(out.Session, []byte("result")))
	cargo, _, _ := in.Read()
	want(t, "the cargo", string(cargo), "result")

	s := out.bill("", tokens(333)).settled()
	want(t, "amount, fee and rail", s.Amount+" "+s.Fee+" "+s.Rail, "3.33 0.066 balance")
	want(t, "the consumer's copy", string(in.settled().Bytes()), string(s.Bytes()))
	want(t, "the copy by id", string(must(c.ask(&link.Control{Type: link.TypeSettlement, ID: s.ID})).Settlement), string(s.Bytes()))
	want(t, "the copy by inquiry", string(must(p.inquire(in.terms)).Settlement), string(s.Bytes()))
	want(t, "the consumer's balance", c.balance(), 11670)
	want(t, "the provider's balance", p.balance(), 3264)
	want(t, "the gateway's earnings", -must(pay.Total(w.config.Store, pay.Earned)), 66)

	own := networktest.Store(t)
	wallet := pay.Open(own, networktest.Log(t))
	defer wallet.Close()
	check(t, own.Update(func(tx *store.Tx) error { return wallet.Earn(tx, w.self, string(s.ID), s.Charge(), s.GatewayFee()) }))
	book := must(p.ask(&link.Control{Type: link.TypeWallet, Wallet: &pay.Message{Op: "statement"}})).Reply.Books.AsProvider
	want(t, "the gateway's book", book, pay.Book{Balance: 3264, Earned: 3264})
	want(t, "the provider's book", must(wallet.Books(w.self)).AsConsumer, book)
}

func TestACallThatEndsBadlyIsRefunded(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.grace = -1800 * time.Millisecond })
	for name, step := range map[string]struct {
		end     func(*leg)
		kind    protocol.Kind
		words   string
		timeout int64
	}{
		"usage beyond the ceiling":  {func(l *leg) { l.bill("", tokens(1001)) }, protocol.Mismatch, "beyond the ceiling", 0},
		"amount beyond the ceiling": {func(l *leg) { l.bill("11", tokens(5000)) }, protocol.Mismatch, "beyond the ceiling", 0},
		"amount beyond the price":   {func(l *leg) { l.bill("2", tokens(100)) }, protocol.Mismatch, "registered price is 1", 0},
		"a price raised meanwhile":  {func(l *leg) { l.register(fixed); l.bill("10") }, protocol.Mismatch, "registered price is 0", 0},
		"another call's trailer":    {func(l *leg) { l.bill("0", func(b *ahp.TrailerBody) { b.ID = "stl_x" }) }, protocol.Mismatch, "did not sign", 0},
		"no trailer":                {func(l *leg) { l.Send(&link.Control{Type: link.TypeUsage}) }, protocol.Mismatch, "did not sign", 0},
		"an abort":                  {func(l *leg) { l.Send(link.Abort(protocol.ToolFailed.Errorf("secret"))) }, protocol.ToolFailed, "tool-failed", 0},
		"a settlement of its own":   {func(l *leg) { l.Send(&link.Control{Type: link.TypeSettlement}) }, protocol.OutcomeUnknown, "neither", 0},
		"a lost provider":           {func(l *leg) { l.peer.Close() }, protocol.Unavailable, "lost the provider", 0},
		"silence":                   {nil, protocol.Timeout, "within 200ms", 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := &world{w.Gateway, t, w.url, nil}
			p, c := w.provider(metered, func(b *ahp.RegistrationBody) { b.Tools[0].Timeout = step.timeout }), w.consumer(10*sat)
			in := c.call(c.terms(p.key))
			if step.end != nil {
				step.end(p.take())
			}
			err := in.next().Err()
			refused(t, err, step.kind, step.words)
			want(t, "the provider's words got through", strings.Contains(err.Error(), "secret"), false)
			want(t, "the balance, less what is held", c.balance()-w.config.Wallet.Held(), 10*sat)
			want(t, "the provider's balance", p.balance(), 0)
			want(t, "the state", must(c.inquire(in.terms)).State, link.StateVoid)
		})
	}
}

func TestBadEnvelopesReachNoProvider(t *testing.T) {
	w := start(t)
	p, c, other := w.provider(fixed), w.consumer(100*sat), protocol.GenerateSigner().Key()
	for _, step := range []struct {
		change func(*ahp.Envelope)
		kind   protocol.Kind
		words  string
	}{
		{func(e *ahp.Envelope) { e.Gateway = other }, protocol.Mismatch, "another session"},
		{func(e *ahp.Envelope) { e.Session = c.Hello.Challenge + ".1" }, protocol.Mismatch, "another session"},
		{func(e *ahp.Envelope) { e.Provider = other }, protocol.NotFound, "no provider"},
		{func(e *ahp.Envelope) { e.Tool = ahp.ToolPath("play") }, protocol.NotFound, "no provider"},
		{func(e *ahp.Envelope) { e.Deal = "deal" }, protocol.Malformed, "deal"},
		{func(e *ahp.Envelope) { e.Ceiling = "9" }, protocol.PriceChanged, "10 sat"},
		{func(e *ahp.Envelope) { e.Rail = ahp.RailFree }, protocol.PaymentRequired, "not paid by"},
		{func(e *ahp.Envelope) { e.Rail = ahp.RailCashu }, protocol.PaymentRequired, "not paid by"},
	} {
		e := c.terms(p.key)
		step.change(e)
		refused(t, c.call(e).next().Err(), step.kind, step.words)
	}
	borrower := w.consumer(0)
	borrower.signer = c.signer
	refused(t, borrower.call(c.terms(p.key)).next().Err(), protocol.Mismatch, "another session")
	refused(t, p.call(p.terms(p.key)).next().Err(), protocol.WrongType, "cannot start")
	refused(t, errorOf(c.ask(&link.Control{Type: link.TypeCall})), protocol.Malformed, "")
	refused(t, errorOf(c.ask(&link.Control{Type: link.TypeWallet})), protocol.Malformed, "missing")

	e := c.terms(p.key)
	want(t, "the first call that the provider got", trade(c, p, e, "10").ID, e.CallID())
	want(t, "the balance", c.balance(), 90*sat)
}

func TestAConsumerThatHangsUpOrStallsStillPays(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed, func(b *ahp.RegistrationBody) { b.Tools[0].Timeout = 1 }), w.consumer(100*sat)
	in, out := c.call(c.terms(p.key)), p.take()
	in.Reset()
	want(t, "what the provider hears", out.next().Type, link.TypeCancel)
	want(t, "the amount", out.bill("10").settled().Amount, "10")
	want(t, "the state", must(c.inquire(in.terms)).State, link.StateSettled)

	c.call(c.terms(p.key)) // and never reads
	out = p.take()
	sent := make(chan error)
	go func() {
		var err error
		for piece, i := make([]byte, link.MaxCargo), 0; i < 100 && err == nil; i++ {
			err = out.WriteCargo(piece)
		}
		sent <- err
	}()
	trade(c, p, c.terms(p.key), "10") // on the same two links
	check(t, <-sent)
	want(t, "what the provider hears", out.next().Type, link.TypeCancel)
	out.bill("10").settled()
	want(t, "the balance", c.balance(), 70*sat)
}

func TestACallIsChargedOnce(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed), w.consumer(10*sat)
	e := c.terms(p.key)
	first, out := c.call(e), p.take()
	second := c.call(e) // waits for the first
	out.bill("10")
	p.take().bill("10")
	want(t, "the second settlement", string(second.settled().Bytes()), string(first.settled().Bytes()))
	want(t, "the balances", [2]protocol.Amount{c.balance(), p.balance()}, [2]protocol.Amount{0, 9800})

	check(t, p.register(fixed, func(b *ahp.RegistrationBody) { b.Tools[0].Name = "play" }))
	e.Tool = ahp.ToolPath("play")
	refused(t, c.call(e).next().Err(), protocol.Conflict, "another request")
}

func TestTheIDOfAFreeCallBuysNoPaidOne(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed), w.consumer(10*sat)
	e, kept := c.terms(p.key), c.terms(p.key)
	kept.Once = true
	trade(c, p, e, "0")
	trade(c, p, kept, "0")
	want(t, "the amount when it runs afresh", trade(c, p, e, "10").Amount, "10")
	want(t, "the amount when it is replayed, with no balance left", trade(c, p, kept, "0").Amount, "0")
	want(t, "the balance", c.balance(), 0)
}

func TestAClockSetBackBuysNoUnpaidRun(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed), w.consumer(10*sat)
	e := c.terms(p.key)
	e.Once = true
	id := trade(c, p, e, "0").ID
	check(t, w.config.Store.Update(func(tx *store.Tx) error { // a day of uptime has passed, and none by the clock
		r := must(w.load(tx, id))
		r.Expires -= (24 * time.Hour).Milliseconds()
		return tx.Save(recordPrefix+string(id), r)
	}))
	want(t, "the amount when it runs afresh", trade(c, p, e, "10").Amount, "10")
	want(t, "the balance", c.balance(), 0)
}

func TestAVoidCallIsNeverCharged(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.voids = 1 })
	p, c := w.provider(fixed), w.consumer(10*sat)
	e := c.terms(p.key)
	refused(t, errorOf(w.consumer(0).inquire(e)), protocol.Forbidden, "only a party")
	for range 2 {
		want(t, "the state", must(c.inquire(e)).State, link.StateVoid)
	}
	refused(t, c.call(e).next().Err(), protocol.OutcomeUnknown, "cost nothing")
	e = c.terms(p.key)
	refused(t, errorOf(c.inquire(e)), protocol.Limit, "gives up")
	trade(c, p, e, "10") // an inquiry that was refused voided nothing
}

func TestStrangersCannotUseUpTheRoomForVoidCalls(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.voids, l.voidFor = 2, 0 })
	p := w.provider(fixed)
	for range 5 {
		c := w.consumer(0)
		e := c.terms(p.key)
		want(t, "the state", must(c.inquire(e)).State, link.StateVoid)
		refused(t, c.call(e).next().Err(), protocol.OutcomeUnknown, "cost nothing")
	}
	kept := 0
	for range w.config.Store.Scan(store.Range{Prefix: recordPrefix}) {
		kept++
	}
	want(t, "records", kept, 2)
}

func TestNothingIsChargedUntilTheConsumerHasItsAnswer(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.delivery = time.Hour })
	p, c := w.provider(fixed), w.consumer(20*sat)
	in := c.call(c.terms(p.key))
	p.take().bill("10")
	check(t, in.CloseWrite())
	in.settled()

	in = c.call(c.terms(p.key))
	p.take().bill("10")
	for range 20 { // on the same link, behind the trailer
		want(t, "the state", must(p.inquire(in.terms)).State, link.StateRunning)
	}
	w.Close()
	want(t, "the balance", c.balance(), 10*sat)
}

func TestClosingTheGatewayRefunds(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed), w.consumer(10*sat)
	c.call(c.terms(p.key))
	p.take()
	want(t, "held", w.config.Wallet.Held(), 10*sat)
	w.Close()
	want(t, "the balance, less what is held", c.balance()-w.config.Wallet.Held(), 10*sat)
}

func TestSettlementsGoWhenTheirTimeIsUp(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.keeps = time.Millisecond })
	p, c := w.provider(fixed), w.consumer(10*sat)
	e := c.terms(p.key)
	trade(c, p, c.terms(p.key), "0")
	id := trade(c, p, e, "10").ID
	for range sweepBatch + 1 {
		must(c.inquire(c.terms(p.key)))
	}
	count := func() (telling, kept int) {
		for item, err := range w.config.Store.Scan(store.Range{Prefix: "/"}) {
			all := append([]byte(item.Name), must(item, err).Value...)
			has := func(text string) bool { return bytes.Contains(all, []byte(text)) }
			if has(e.Tool) || has(p.key.String()) && (has(c.key.String()) || has(string(id))) {
				telling++
			}
			if has("gateway/") && !has("gateway/count/") {
				kept++
			}
		}
		return telling, kept
	}
	telling, _ := count()
	want(t, "records that name the tool or both parties", telling, 2)
	networktest.Eventually(t, "only the mark of the paid call is left", func() bool {
		check(t, w.sweep())
		telling, kept := count()
		return telling == 0 && kept == 1
	})
	refused(t, errorOf(w.Settlement(id)), protocol.NotFound, "no settlement")
	refused(t, c.call(e).next().Err(), protocol.Conflict, "long ago")
	want(t, "the state", must(c.inquire(e)).State, link.StateSettled)
}

func TestOnlySoManyFreeSettlementsAreKept(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.free = 2 })
	p, c := w.provider(fixed), w.consumer(20*sat)
	paid := c.terms(p.key)
	trade(c, p, paid, "0") // its place in the queue must not take the charge with it
	trade(c, p, paid, "10")
	check(t, p.register(tool.Pricing{}))
	var ids []ahp.SettlementID
	for range 3 {
		s := trade(c, p, c.terms(p.key), "")
		want(t, "the rail", s.Rail, ahp.RailFree)
		ids = append(ids, s.ID)
	}
	check(t, w.sweep())
	refused(t, errorOf(w.Settlement(ids[0])), protocol.NotFound, "")
	for _, id := range append(ids[1:], paid.CallID()) {
		check(t, errorOf(w.Settlement(id)))
	}
}

func TestARatingMayComeAlone(t *testing.T) {
	w := start(t)
	c := w.consumer(0)
	rate := func(p *peer, id ahp.SettlementID) error {
		rating := must(ahp.SignRating(c.signer, ahp.RatingBody{Settlement: id, Subject: p.key, Rater: c.key, Score: 5}))
		return errorOf(c.ask(&link.Control{Type: link.TypeRating, Rating: rating.Bytes()}))
	}
	public := w.provider(tool.Pricing{})
	private := w.provider(tool.Pricing{}, func(b *ahp.RegistrationBody) { b.Audience = &ahp.Audience{Keys: []protocol.Key{c.key}} })
	id := trade(c, public, c.terms(public.key), "").ID
	check(t, rate(public, id))
	refused(t, rate(private, id), protocol.Mismatch, "did not serve")
	refused(t, rate(public, c.terms(public.key).CallID()), protocol.NotFound, "no settlement")
	refused(t, rate(private, trade(c, private, c.terms(private.key), "").ID), protocol.Forbidden, "not meant for the whole network")
}

func TestEcashInACallGetsChangeOrARefund(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{})
	w := start(t)
	check(t, w.ecash.AddMint(t.Context(), mint.URL))
	p, c := w.provider(metered), w.consumer(0)
	send := func(token string) *leg {
		e := c.terms(p.key)
		e.Rail = ahp.RailCashu
		in := c.call(e)
		want(t, "the demand", in.next().Demand.Ceiling, "10")
		check(t, in.Send(&link.Control{Type: link.TypePayment, Header: http.Header{"x-cashu": {token}}}))
		return in
	}
	worth := func(token string) uint64 { return cashu.Sum(must(cashu.ParseToken(token)).Proofs) }
	fetch := func(token string) (*link.Control, error) {
		return c.ask(&link.Control{Type: link.TypeChange, Header: http.Header{ahp.HeaderChange: {token}}})
	}

	token := mint.Token(10)
	refused(t, errorOf(fetch(token)), protocol.NotFound, "not taken")
	in := send(token)
	p.take().bill("3", tokens(300))
	change := in.next().Change
	want(t, "the change", worth(change), 7)
	want(t, "the change again", must(fetch(token)).Change, change)
	in.terms.Session = ""
	want(t, "the amount, with no new demand", trade(c, p, in.terms, "3").Amount, "3")

	refused(t, send(token).next().Err(), protocol.Conflict, "spent")
	refused(t, send(mint.Token(9)).next().Err(), protocol.Mismatch, "")
	refused(t, send("").next().Err(), protocol.PaymentRequired, "no payment")

	in = send(mint.Token(10))
	p.take().bill("", tokens(2000))
	abort := in.next()
	refused(t, abort.Err(), protocol.Mismatch, "beyond the ceiling")
	want(t, "the refund", worth(abort.Change), 10)
	totals := must(w.config.Wallet.Totals())
	want(t, "accounts that are not empty", len(totals), 3)
	want(t, "the provider's share and the fee", [2]protocol.Amount{p.balance(), -totals[pay.Earned]}, [2]protocol.Amount{2940, 60})
}

func TestAConsumerCannotHoldTheTrailerBackByReadingSlowly(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.late = 200 * time.Millisecond })
	p, c := w.provider(fixed, func(b *ahp.RegistrationBody) { b.Tools[0].Timeout = 1 }), w.consumer(10*sat)
	in, out := c.call(c.terms(p.key)), p.take()
	go func() { // never so slow that one piece is late
		for tick := time.Tick(100 * time.Millisecond); ; <-tick {
			if _, _, err := in.Read(); err != nil {
				return
			}
		}
	}()
	out.SetDeadline(time.Now().Add(20 * time.Second))
	for piece, i := make([]byte, link.MaxCargo), 0; i < 400; i++ {
		check(t, out.WriteCargo(piece))
	}
	want(t, "what the provider hears", out.next().Type, link.TypeCancel)
	want(t, "the amount", out.bill("10").settled().Amount, "10")
}
