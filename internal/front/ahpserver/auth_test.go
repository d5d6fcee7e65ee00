package ahpserver

import (
	"errors"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

func TestAProofIsGoodOnceAndOnlyHere(t *testing.T) {
	s, other, signer := startSite(t, "open"), startSite(t, "open"), protocol.GenerateSigner()
	prove := func(challenger *site, verifier protocol.Key, origin string) string {
		challenge := decode[ahp.Challenge](challenger.send("GET /auth", "")).Challenge
		return string(must(ahp.SignProof(signer, ahp.ProofBody{Principal: signer.Key(), Verifier: verifier, Origin: origin, Challenge: challenge})).Bytes())
	}
	s.want(401, "the server of", "POST /auth", prove(s, other.Key(), s.url))
	s.want(401, "own address", "POST /auth", prove(s, s.Key(), other.url))
	s.want(401, "challenge", "POST /auth", prove(other, s.Key(), s.url))
	s.want(400, "altered", "POST /auth", strings.Replace(prove(s, s.Key(), s.url), signer.Key().String(), s.Key().String(), 1))
	s.want(413, "limit", "POST /auth", strings.Repeat(" ", ahp.MaxProof+1))
	proof := prove(s, s.Key(), s.url)
	token := decode[ahp.Token](s.want(200, "", "POST /auth", proof)).Bearer
	s.want(401, "has been used", "POST /auth", proof)

	s.want(200, "", "GET /tools", "", "Authorization: Bearer "+token)
	if other.want(401, "not one of", "GET /tools", "", "Authorization: Bearer "+token).Header.Get("WWW-Authenticate") != "Bearer" {
		t.Error("the refusal names no scheme")
	}
	for _, query := range []string{"bearer_token=x", "a=1&access%5Ftoken=x", "t=" + token} {
		if a := s.want(400, "in the query", "GET /tool/x?"+query, ""); strings.Contains(a.body, token) {
			t.Error("the refusal repeats the token")
		}
	}
}

func TestATokenEndsWithItsKey(t *testing.T) {
	s := startSite(t, "")
	kicked, blocked, revoked := s.admit(), s.admit(), s.admit()
	headers := []string{s.bearer(kicked), s.bearer(blocked), s.bearer(revoked)}
	for _, header := range headers {
		s.want(200, "", "GET /tools", "", header)
	}
	check(t, s.Network().Kick(t.Context(), kicked.Key()))
	check(t, s.Reputation().Block(blocked.Key()))
	must(revoked.Network().RevokeKey(t.Context()))
	networktest.Eventually(t, "the revocation arrives", func() bool { return s.Network().IsBarred(revoked.Key()) })
	for _, header := range headers {
		s.want(401, "no longer", "GET /tools", "", header)
	}
	if _, err := kicked.Token(t.Context(), s.url); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("a kicked key gets %v", err)
	}
}

// neverUp is the uptime of a node that is off, so that only the clock ends a token.
func neverUp() time.Duration { return 0 }

func TestChallengesAndTokensExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, key := newIssuer([32]byte{1}, neverUp), protocol.GenerateSigner().Key()
		time.Sleep(challengeLife - time.Second)
		used, unused, token := i.challenge(), i.challenge(), i.token(key).Bearer
		check(t, i.spend(used))
		time.Sleep(challengeLife)
		check(t, i.spend(i.challenge()))
		restarted := newIssuer([32]byte{1}, neverUp)
		if i.spend(used) == nil || restarted.spend(used) == nil || must(restarted.holder(token)) != key {
			t.Error("a challenge was good twice, or a token was lost in a restart")
		}
		time.Sleep(tokenLife)
		if _, err := i.holder(token); err == nil || i.spend(unused) == nil {
			t.Error("something outlived its time")
		}
		if check(t, i.spend(i.challenge())); len(i.spent) != 1 {
			t.Error("old challenges are kept")
		}
	})
}

func TestAClockSetBackRevivesNoToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock stays where it is
		uptime := 3 * time.Hour
		i, key := newIssuer([32]byte{1}, func() time.Duration { return uptime }), protocol.GenerateSigner().Key()
		token := i.token(key).Bearer
		if uptime += tokenLife - time.Second; must(i.holder(token)) != key {
			t.Error("it is another's")
		}
		uptime += time.Second
		if _, err := i.holder(token); !errors.Is(err, protocol.Unauthorized) {
			t.Errorf("after its hour it gets %v", err)
		}
		uptime = time.Hour
		if _, err := i.holder(token); !errors.Is(err, protocol.Unauthorized) {
			t.Errorf("after a restore from long before, it gets %v", err)
		}
	})
}

func FuzzToken(f *testing.F) {
	i := newIssuer([32]byte{1}, neverUp)
	f.Add(newIssuer([32]byte{2}, neverUp).token(protocol.Key{1}).Bearer)
	f.Add(tokenPrefix + i.challenge())
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := i.holder(text); err == nil {
			t.Error("it was taken")
		}
		hasToken(text)
	})
}

func TestWebPagesCannotReachALocalServer(t *testing.T) {
	s := startSite(t, "open")
	s.want(403, "loopback", "GET /tools", "", "Host: example.org")
	s.want(403, "pages", "POST /tool/x", "", "Origin: https://example.org")
}

func TestGate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve.NewGate(serve.Limits{
			Name: "jobs", Whose: "strangers",
			Each: serve.Bound{PerSecond: 1, Burst: 2, AtOnce: 1}, All: serve.Bound{PerSecond: 1, Burst: 3, AtOnce: 2},
		})
		enter := func(last byte, limit, whose string) func() {
			t.Helper()
			leave, err := g.Enter(netip.AddrFrom4([4]byte{192, 0, 2, last}))
			if p := protocol.ProblemOf(err); (p == nil) != (limit == "") || p != nil && (p.Limit != limit || p.RetryAfter != 1 || !strings.Contains(p.Detail, whose)) {
				t.Fatalf("want %q, got %+v", limit, p)
			}
			return leave
		}
		one, two := enter(1, "", ""), enter(2, "", "")
		enter(1, "jobs_at_once", "one address")
		enter(3, "jobs_at_once", "together")
		one()
		two()
		enter(1, "", "")()
		enter(1, "jobs_per_second", "one address")
		enter(3, "jobs_per_second", "together")
		time.Sleep(time.Second)
		enter(1, "", "")
	})
}

func TestOnlyStrangersAreHeldToTheLimits(t *testing.T) {
	n := startNode(t, "open")
	s := New(Config{Node: n}).(*server) // as behind a proxy
	s.lookups = serve.NewGate(serve.Limits{
		Name: "lookups", Whose: "strangers",
		Each: serve.Bound{PerSecond: 0, Burst: 1, AtOnce: 1}, All: serve.Bound{PerSecond: 0, Burst: 10, AtOnce: 10},
	})
	for i, test := range []struct {
		from   string
		key    protocol.Key
		status int
	}{
		{"2001:db8::1", protocol.Key{}, 200},
		{"192.0.2.9, 2001:db8::2", protocol.Key{}, 429},
		{"2001:db8::1", protocol.GenerateSigner().Key(), 429},
		{"2001:db8::1", n.Key(), 200},
		{"192.0.2.9", protocol.Key{}, 200},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/tools", nil)
		if r.Header.Set("X-Forwarded-For", test.from); !test.key.IsZero() {
			r.Header.Set("Authorization", "Bearer "+s.issuer.token(test.key).Bearer)
		}
		if s.ServeHTTP(w, r); w.Code != test.status || (w.Code == 429) != (w.Header().Get("Retry-After") == "1") {
			t.Errorf("request %d gets %d %s", i, w.Code, w.Body)
		}
	}
}
