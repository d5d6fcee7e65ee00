package anphost_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

func TestNothingIsServedWithoutABuyersMandate(t *testing.T) {
	s := bareSite(t, "")
	check(t, s.Negotiations().SetMandate(anp.Vendor, []byte(mandate)))
	s.send("POST", "register", registration(protocol.GenerateSigner(), "Seller")).want(t, 404, "not_found")
	if s.send("OPTIONS", "sessions", "").Header.Get("Access-Control-Allow-Origin") != "" {
		t.Error("pages may read the answers")
	}
	check(t, s.Negotiations().SetMandate(anp.Buyer, []byte(mandate)))
	h := s.send("OPTIONS", "sessions", "", "Origin", "https://page.example").want(t, 204, "").Header
	if h.Get("Access-Control-Allow-Origin") != "*" || !strings.Contains(h.Get("Access-Control-Allow-Headers"), anp.HeaderNonce) {
		t.Errorf("a page cannot be a client: %v", h)
	}
	s.send("GET", "register", "").want(t, 404, `"protocol":"ANP/0.1"`)
}

func TestRegistration(t *testing.T) {
	s := startSite(t, "")
	v := s.vendor()
	s.send("POST", "register", registration(v.signer, "Other")).want(t, 200, v.id)
	other := protocol.GenerateSigner()
	good := registration(other, "Seller")
	s.send("POST", "register", strings.Replace(good, anp.RegistrationProof(other), anp.RegistrationProof(v.signer), 1)).want(t, 401, "")
	for words, body := range map[string]string{
		"agent_name":    registration(other, strings.Repeat("é", 161)),
		"contact_email": strings.Replace(good, "@", "", 1),
		"extra":         `{"extra":1,` + good[1:],
		"limit":         good + strings.Repeat(" ", 16<<10),
		"bad_request":   "",
	} {
		s.send("POST", "register", body).want(t, 400, words)
	}
	if list := must(s.Negotiations().Registrations()); len(list) != 1 || list[0].AgentName != "Seller" {
		t.Errorf("registered: %+v", list)
	}
	for range 500 {
		if a := s.send("POST", "register", "{}"); a.StatusCode == 429 && a.Header.Get("Retry-After") != "" {
			v.open(sandbox) // has a limit of its own
			return
		}
	}
	t.Error("registrations have no limit")
}

func TestTheSandboxCounters(t *testing.T) {
	s := startSite(t, "")
	v := s.vendor()
	session := v.open(sandbox)
	log := verified(v.add(session, anp.KindOffer, strings.Replace(offer, "2999", "2020", 1)).want(t, 200, "").member("log"))
	counter := must(log.Events[3].Content()).Offer
	if counter.Lines[0].UnitPrice.String() != "9.004" || counter.Expired(time.Now()) || !log.Session.Sandbox {
		t.Errorf("the counter is %+v", counter)
	}
	if !strings.Contains(string(log.Events[0].Payload), `"will_not_disclose":[]`) || strings.Contains(string(log.Events[1].Payload), "Acme") {
		t.Errorf("the mandates are %s and %s", log.Events[0].Payload, log.Events[1].Payload)
	}
	v.ask("GET", session, "").want(t, 200, fmt.Sprintf(`"chain_head":"%s","event_count":4`, log.Session.ChainHead))
	if waiting := must(s.Approvals().List()); len(waiting) > 0 {
		t.Errorf("the sandbox asks the operator: %v", waiting)
	}

	long := `{"body":"` + strings.Repeat("😀", anp.MaxBody) + `"}`
	for range 12 {
		v.add(session, anp.KindMessage, long).want(t, 200, "nine tenths")
	}
	v.add(session, anp.KindMessage, long).want(t, 400, "a sandbox session holds")
	v.add(session, anp.KindClose, "{}").want(t, 200, `"status":"closed"`)
}

func TestEveryRefusalIsTheSame(t *testing.T) {
	s := startSite(t, "")
	v, other := s.vendor(), s.vendor()
	session := v.open(sandbox)
	before := v.ask("GET", session+"/log", "").want(t, 200, "").body
	path, body := session+"/events", v.event(anp.KindOffer, offer)
	with := func(at int, value string) []string {
		headers := v.headers("POST", path, body, time.Now())
		headers[at] = value
		return headers
	}
	unreadable := with(3, "yesterday")
	unreadable[7] = protocol.Base64.EncodeToString(v.signer.SignBytes(
		fmt.Appendf(nil, "ANP/0.1\nPOST\n%s\nyesterday\n%s\n%s", anphost.Prefix+path, unreadable[5], anp.Hash(protocol.HashOf([]byte(body))))))
	for name, headers := range map[string][]string{
		"unsigned":          nil,
		"unknown agent":     with(1, "00000000-0000-4000-8000-000000000000"),
		"another's id":      with(1, other.id),
		"another's session": other.headers("POST", path, body, time.Now()),
		"another body":      v.headers("POST", path, "{}", time.Now()),
		"another path":      v.headers("POST", "sessions", body, time.Now()),
		"stale":             v.headers("POST", path, body, time.Now().Add(-6*time.Minute)),
		"early":             v.headers("POST", path, body, time.Now().Add(10*time.Minute)),
		"unreadable":        unreadable,
	} {
		t.Run(name, func(t *testing.T) { s.send("POST", path, body, headers...).want(t, 401, "") })
	}
	v.ask("GET", "sessions/00000000-0000-4000-8000-000000000000", "").want(t, 401, "")
	other.ask("GET", session, "").want(t, 401, "")
	other.ask("GET", session+"/log", "").want(t, 401, "")
	v.ask("GET", session+"/log", "").want(t, 200, before)
}

func TestANonceIsGoodOnceAcrossARestart(t *testing.T) {
	dir := t.TempDir()
	s := startSite(t, dir)
	v, live := s.vendor(), s.live()
	session := v.open(sandbox)
	path, body := session+"/events", v.event(anp.KindOffer, offer)
	headers := v.headers("POST", path, body, time.Now())
	s.send("POST", path, "{}", headers...).want(t, 401, "") // a bad signature spends nothing
	s.send("POST", path, body, headers...).want(t, 200, "")
	s.send("POST", path, body, headers...).want(t, 401, "")
	check(t, s.Close())
	s.start(dir)
	s.send("POST", path, body, headers...).want(t, 401, "")
	v.ask("GET", session, "").want(t, 200, `"event_count":4`)
	if s.live() != live {
		t.Error("the org handle has changed")
	}
}

func TestBadEventsLeaveTheLogAlone(t *testing.T) {
	s := startSite(t, "")
	v := s.vendor()
	must(s.Negotiations().VerifyRegistration(v.id))
	undeclared := strings.NewReplacer(`"declared_ai":true`, `"declared_ai":false`)
	for _, opening := range []string{sandbox, s.live()} {
		v.ask("POST", "sessions", undeclared.Replace(opening)).want(t, 400, "declared_ai")
		session := v.open(opening)
		before := v.ask("GET", session+"/log", "").want(t, 200, "")
		v.add(session, anp.KindOffer, strings.Replace(offer, `"unit"`, `"gift":1,"unit"`, 1)).want(t, 400, "gift")
		v.add(session, anp.KindMessage, `{"body":"`+strings.Repeat("x", anp.MaxBody+1)+`"}`).want(t, 400, "body")
		v.add(session, anp.KindEnvelope, undeclared.Replace(mandate)).want(t, 400, "declared_ai")
		v.add(session, anp.KindOpen, string(verified([]byte(before.body)).Events[0].Payload)).want(t, 400, "")
		v.add(session, "accept", "{}").want(t, 400, "accept")
		v.ask("POST", session+"/events", s.vendor().event(anp.KindOffer, offer)).want(t, 400, "not signed by")
		v.ask("POST", session+"/events", `{"kind":"decline","payload":{}}`).want(t, 400, "sign")
		v.ask("POST", session+"/events", `{"kind":"decline"}`).want(t, 400, "")
		v.ask("GET", session+"/log", "").want(t, 200, before.body)
		v.add(session, anp.KindClose, "{}").want(t, 200, "")
		v.add(session, anp.KindOffer, offer).want(t, 400, "close")
		v.ask("GET", session, "").want(t, 200, `"event_count":3`)
	}
	v.ask("POST", "sessions", `{"target":{},"envelope":`+mandate+`}`).want(t, 400, "target")
	v.ask("POST", "sessions", `{"target":{"sandbox":true}}`).want(t, 400, "envelope")
}

func TestAPersonVerifiesBeforeALiveSession(t *testing.T) {
	s := startSite(t, "")
	v, desk := s.vendor(), s.Negotiations()
	v.ask("POST", "sessions", `{"target":{"org_handle":"anp_org_"},"envelope":`+mandate+`}`).want(t, 401, "")
	live := s.live()
	v.ask("POST", "sessions", strings.Replace(live, "anp_org_", "anp_org_x", 1)).want(t, 401, "")
	if waiting := must(s.Approvals().List()); len(waiting) > 0 {
		t.Fatalf("with no handle it has asked %v", waiting)
	}
	v.ask("POST", "sessions", live).want(t, 401, "")
	first := must(s.Approvals().List())[0]
	v.ask("POST", "sessions", live).want(t, 401, "")
	if waiting := must(s.Approvals().List()); len(waiting) != 1 || first.Kind != negotiate.ApproveRegistration ||
		!strings.Contains(first.Summary, anp.Fingerprint(v.signer.Key()).String()) {
		t.Fatalf("waiting: %v", waiting)
	}
	must(s.Approvals().Approve(t.Context(), first.ID))
	s.send("POST", "register", registration(v.signer, "Seller")).want(t, 200, `"verified"`)
	session := v.open(live)

	must(desk.ReplaceOrgHandle())
	v.ask("POST", "sessions", live).want(t, 401, "")
	v.add(session, anp.KindOffer, offer).want(t, 200, `"event_count":3`)
	v.open(s.live())

	must(desk.RevokeRegistration(anp.Fingerprint(v.signer.Key()).String()[:12]))
	v.ask("GET", session, "").want(t, 401, "")
	v.ask("POST", "sessions", sandbox).want(t, 401, "")
	s.send("POST", "register", registration(v.signer, "Seller")).want(t, 401, "")

	denied := s.vendor()
	denied.ask("POST", "sessions", s.live()).want(t, 401, "")
	must(s.Approvals().Deny(t.Context(), must(s.Approvals().List())[0].ID))
	denied.ask("POST", "sessions", s.live()).want(t, 401, "")
	if waiting := must(s.Approvals().List()); len(waiting) > 0 {
		t.Errorf("an agent that was denied asks again: %v", waiting)
	}
}

func TestLiveSessionsOutlastTheMandate(t *testing.T) {
	s := startSite(t, "")
	v := s.vendor()
	must(s.Negotiations().VerifyRegistration(v.id))
	session := v.open(s.live())
	check(t, s.Negotiations().RemoveMandate(anp.Buyer))
	v.add(session, anp.KindOffer, offer).want(t, 200, `"event_count":3`)
	v.ask("POST", "sessions", s.live()).want(t, 404, "no mandate")
	v.ask("POST", "sessions", sandbox).want(t, 404, "no mandate")
	s.send("POST", "register", registration(protocol.GenerateSigner(), "Seller")).want(t, 404, "no mandate")
}
