package gateway

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

func (p *peer) finds(q link.Control) (providers []protocol.Key) {
	q.Type = link.TypeDirectory
	for _, raw := range must(p.ask(&q)).Registrations {
		providers = append(providers, must(ahp.OpenRegistration(raw)).Principal)
	}
	return providers
}

func TestBadRegistrationsListNothing(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.listed.each = 4 << 10 })
	p := w.provider(fixed)
	for _, step := range []struct {
		change func(*ahp.RegistrationBody)
		kind   protocol.Kind
		words  string
	}{
		{func(b *ahp.RegistrationBody) { b.Challenge = ahp.NewNonce() }, protocol.Mismatch, "another link"},
		{func(b *ahp.RegistrationBody) { b.Gateway = p.key }, protocol.Mismatch, "another link"},
		{func(b *ahp.RegistrationBody) { b.Fee = ahp.Percent }, protocol.Mismatch, "the gateway's is 2%"},
		{func(b *ahp.RegistrationBody) { b.Keys = ahp.Bind(p.signer, b.Keys.Encrypt, time.Unix(1, 0)) }, protocol.Expired, "expired"},
		{func(b *ahp.RegistrationBody) {
			b.Revocations = append(b.Revocations, ahp.Revoke(p.signer, b.Keys.Encrypt, time.Now()))
		}, protocol.Expired, "revoked"},
		{func(b *ahp.RegistrationBody) { b.Tools[0].About = strings.Repeat("a", 5000) }, protocol.Limit, "bytes of registrations"},
	} {
		check(t, p.register(fixed))
		want(t, "listed", len(w.Directory(protocol.Key{})), 1)
		refused(t, p.register(fixed, step.change), step.kind, step.words)
		want(t, "listed after a refusal", len(w.Directory(protocol.Key{})), 0)
	}
	other := w.dial(link.RoleRegister, protocol.GenerateSigner())
	other.signer, other.key = p.signer, p.key
	refused(t, other.register(fixed), protocol.Mismatch, "another link")
	refused(t, w.consumer(0).register(fixed), protocol.WrongType, ahp.RegisterPath)
}

func TestABindingThatRunsOutEndsItsListing(t *testing.T) {
	w := start(t)
	c := w.consumer(10 * sat)
	p := w.provider(fixed)
	w.stalls[p.key][0].registrations[0].Keys.NotAfter = 1 // as if time had passed
	want(t, "listed", len(c.finds(link.Control{})), 0)
	refused(t, c.call(c.terms(p.key)).next().Err(), protocol.Expired, "expired")
	refused(t, c.call(c.terms(protocol.Key{})).next().Err(), protocol.NotFound, "no provider")
}

func TestOnlyItsAudienceLearnsOfATool(t *testing.T) {
	w := start(t)
	friend, outsider := w.consumer(10*sat), w.consumer(10*sat)
	p := w.dial(link.RoleRegister, protocol.GenerateSigner())
	unknown := outsider.call(outsider.terms(p.key)).next().Err()
	check(t, p.register(fixed, func(b *ahp.RegistrationBody) {
		b.Audience = &ahp.Audience{MembersOf: w.config.Network.ID(), Keys: []protocol.Key{friend.key}}
	}))
	for _, q := range []link.Control{{}, {Provider: p.key}, {Tool: ahp.ToolPath("WORK")}} {
		want(t, "shown to the friend", len(friend.finds(q)), 1)
		want(t, "shown to the outsider", len(outsider.finds(q)), 0)
	}
	want(t, "shown for another model", len(friend.finds(link.Control{Model: "other"})), 0)
	want(t, "shown to the public", len(w.Directory(protocol.Key{})), 0)
	refused(t, outsider.call(outsider.terms(p.key)).next().Err(), protocol.NotFound, unknown.Error())
	refused(t, outsider.call(outsider.terms(protocol.Key{})).next().Err(), protocol.NotFound, "no provider")
	trade(friend, p, friend.terms(p.key), "10")
}

func TestAProviderIsListedWhileItsLinkIsUp(t *testing.T) {
	w := start(t)
	old, c := w.provider(fixed), w.consumer(20*sat)
	fresh := w.dial(link.RoleRegister, old.signer)
	check(t, fresh.register(fixed))
	want(t, "listed", len(c.finds(link.Control{})), 1)
	trade(c, fresh, c.terms(old.key), "10")
	old.Close()
	trade(c, fresh, c.terms(old.key), "10")
	fresh.Close()
	networktest.Eventually(t, "it is not listed", func() bool { return len(c.finds(link.Control{})) == 0 })
}

func TestABlockedKeyKeepsOnlyItsMoney(t *testing.T) {
	w := start(t)
	p, c := w.provider(fixed), w.consumer(10*sat)
	check(t, w.config.Reputation.Block(c.key))
	refused(t, c.call(c.terms(p.key)).next().Err(), protocol.Forbidden, "does not serve")
	want(t, "its balance", must(c.ask(&link.Control{Type: link.TypeWallet, Wallet: &pay.Message{Op: "statement"}})).Reply.Free, pay.Balance(10*sat))
	check(t, w.config.Reputation.Block(p.key))
	want(t, "listed", len(w.Directory(protocol.Key{})), 0)
}

func TestSelectionGoesByStandingAndPriceAndCapsNewcomers(t *testing.T) {
	best := protocol.GenerateSigner()
	w := start(t, func(c *Config, _ *limits) {
		c.Standing = func(key protocol.Key) (reputation.Verdict, protocol.Amount) {
			if key == best.Key() {
				return reputation.Verdict{Standing: 0.5}, Established
			}
			return reputation.Verdict{}, 0
		}
	})
	c := w.consumer(10 * sat)
	selected := func() map[protocol.Key]int {
		counts := map[protocol.Key]int{}
		for range reputation.TrialEvery {
			counts[c.finds(link.Control{Tool: ahp.ToolPath("work"), Select: true})[0]]++
		}
		return counts
	}
	cheap, proven := w.provider(tool.Pricing{Price: sat}), w.provider(fixed)
	w.provider(tool.Pricing{Price: 2 * sat})
	want(t, "among newcomers, the cheapest", selected()[cheap.key], reputation.TrialEvery)

	check(t, w.config.Store.Update(func(tx *store.Tx) error { return pay.Share(tx, proven.key, Established) }))
	counts := selected()
	want(t, "the proven one and the newcomer", [2]int{counts[proven.key], counts[cheap.key]}, [2]int{reputation.TrialEvery - 1, 1})

	check(t, w.dial(link.RoleRegister, best).register(tool.Pricing{Price: 11 * sat}))
	want(t, "the one with standing from elsewhere", selected()[best.Key()], reputation.TrialEvery-1)

	in := c.call(c.terms(protocol.Key{}))
	want(t, "the best that the ceiling covers", must(ahp.OpenRegistration(in.next().Registrations[0])).Principal, proven.key)
	proven.take().bill("10")
	want(t, "the settlement's id", in.settled().ID, in.terms.ServedBy(proven.key).CallID())
}

func TestLinksAndSessionsAreLimited(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.links.each, l.links.strangers, l.sessions.each = 1, 2, 2 })
	p, c := w.provider(fixed), w.consumer(100*sat)
	list := &link.Control{Type: link.TypeDirectory}
	for range 2 {
		c.call(c.terms(p.key))
		p.take()
	}
	refused(t, errorOf(c.ask(list)), protocol.Limit, "2 open sessions for one party")
	refused(t, errorOf(w.dial(link.RoleSession, c.signer).ask(list)), protocol.Limit, "1 links for one party")
	friend := protocol.GenerateSigner()
	refused(t, errorOf(w.dial(link.RoleSession, friend).ask(list)), protocol.Limit, "all strangers")
	check(t, w.config.Reputation.Trust(friend.Key(), ""))
	check(t, errorOf(w.dial(link.RoleSession, friend).ask(list)))
}

// far is a pipe that says it comes from an address.
type far struct {
	net.Conn
	from net.Addr
}

func (f far) RemoteAddr() net.Addr { return f.from }

func TestConnectionsThatProveNothingAreLimited(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.greeting.each, l.greeting.strangers = 1, 2 })
	greeted := func(ip string) error {
		ours, theirs := net.Pipe()
		t.Cleanup(func() { ours.Close() })
		go w.Serve(t.Context(), far{theirs, &net.TCPAddr{IP: net.ParseIP(ip)}}, link.RoleSession, nil)
		var first struct {
			Problem *protocol.Problem `json:"problem"`
		}
		if check(t, network.ReadJSON(ours, 1<<16, &first)); first.Problem != nil {
			return first.Problem
		}
		return nil
	}
	check(t, greeted("2001:db8::1"))
	refused(t, greeted("2001:db8::2"), protocol.Limit, "not proved a key for one party")
	check(t, greeted("192.0.2.1"))
	refused(t, greeted("192.0.2.2"), protocol.Limit, "all strangers")
}

func TestAnIdleConsumerIsLetGo(t *testing.T) {
	w := start(t, func(_ *Config, l *limits) { l.idle = 100 * time.Millisecond })
	p := w.provider(fixed)
	<-w.dial(link.RoleSession, protocol.GenerateSigner()).Done()
	check(t, p.register(fixed))
}

func TestBadSettings(t *testing.T) {
	refused(t, (&Settings{Fee: new(ahp.MaxFee + 1)}).Check(), protocol.Malformed, "fee")
	refused(t, (&Settings{URL: protocol.GenerateSigner().Key().String()}).Check(), protocol.Malformed, "URL")
	check(t, (&Settings{Fee: new(ahp.Fee), URL: "wss://gateway.example"}).Check())
}

func TestANewcomerCannotTakeTheSelectionsOfOthers(t *testing.T) {
	w := start(t)
	proven, newcomer := w.provider(fixed), w.provider(fixed)
	check(t, w.config.Store.Update(func(tx *store.Tx) error { return pay.Share(tx, proven.key, Established) }))
	c, friend, q := w.consumer(0), w.consumer(0), link.Control{Tool: ahp.ToolPath("work"), Select: true}
	for friend.finds(q)[0] != newcomer.key {
	}
	got := 0
	for range 3 {
		for range reputation.TrialEvery - 1 {
			friend.finds(q)
		}
		if c.finds(q)[0] == newcomer.key {
			got++
		}
	}
	want(t, "the newcomer had more than its share", got > 1, false)
}

func TestCallersCannotFillAProvidersLink(t *testing.T) {
	w := start(t)
	p := w.provider(tool.Pricing{})
	callers := []*peer{w.consumer(0), w.consumer(0)}
	for i := range usualLimits.relayed.each {
		callers[i%2].call(callers[i%2].terms(p.key))
		p.take()
	}
	refused(t, callers[0].call(callers[0].terms(p.key)).next().Err(), protocol.Limit, "calls under way")
	check(t, p.register(fixed))
}

func TestStrangersShareTheRoomForLargeMessages(t *testing.T) {
	w := start(t)
	large := &link.Control{Type: link.TypeDirectory, Tool: strings.Repeat("x", 100<<10)}
	w.fromStrangers.Add(4 * link.MaxControl) // as if on other links
	refused(t, errorOf(w.dial(link.RoleRegister, protocol.GenerateSigner()).Ask(t.Context(), large)), protocol.Limit, "large messages")
	w.fromStrangers.Add(-4 * link.MaxControl)
	if _, err := w.dial(link.RoleRegister, protocol.GenerateSigner()).Ask(t.Context(), large); errors.Is(err, protocol.Limit) {
		t.Error(err)
	}
	want(t, "still counted", w.fromStrangers.Load(), 0)
}
