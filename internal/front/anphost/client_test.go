package anphost_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

func openClient(t *testing.T) *negotiate.Negotiator {
	desk := openNode(t, "").Negotiations()
	check(t, desk.SetMandate(anp.Vendor, []byte(mandate)))
	return desk.As(nil)
}

func TestANodeNegotiatesWithAHost(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	opening := negotiate.Opening{URL: s.url + "/api/agent/v1/", Org: must(s.Negotiations().OrgHandle())}
	if _, err := client.Open(ctx, opening); !errors.Is(err, protocol.Unauthorized) || !strings.Contains(protocol.ProblemOf(err).Hint, "verify") {
		t.Fatalf("before it is verified: %v", err)
	}
	must(s.Approvals().Approve(ctx, must(s.Approvals().List())[0].ID))
	id, host := must(client.Open(ctx, opening)).ID, s.Negotiations().As(nil)
	if outcome := must(client.Offer(ctx, id, []byte(offer))); outcome.Fate != negotiate.Appended || outcome.Seq != 3 {
		t.Fatalf("the offer: %+v", outcome)
	}
	if _, err := host.Accept(ctx, id, 3); err == nil || !strings.Contains(err.Error(), "HTTP") {
		t.Errorf("over HTTP there is no deal, but accepting gives %v", err)
	}
	must(host.Counter(ctx, id, []byte(offer)))
	if ours := must(client.Log(ctx, id)); len(ours.Log.Events) != 4 || ours.Stale != "" || ours.Session.With != s.Key() {
		t.Fatalf("the client has %+v", ours)
	}
	must(client.Close(ctx, id, "done"))
	ours, theirs := must(json.Marshal(must(client.Log(ctx, id)).Log)), must(json.Marshal(must(host.Log(ctx, id)).Log))
	if verified(ours).Session.Status != "closed" || string(ours) != string(theirs) {
		t.Errorf("the logs are\n%s\n%s", ours, theirs)
	}
}

func TestAnEventWhoseAnswerIsLostIsSentOnce(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	id := must(client.Open(ctx, negotiate.Opening{URL: s.url, Sandbox: true})).ID
	s.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			s.honest.ServeHTTP(w, r)
			return
		}
		s.honest.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusBadGateway)
	})
	must(client.Offer(ctx, id, []byte(offer)))
	if ours := must(client.Log(ctx, id)); len(ours.Log.Events) != 4 || len(ours.Drafts) > 0 || ours.Session.Status != negotiate.Ongoing {
		t.Errorf("the client has %+v", ours)
	}
}

func TestAHostsRefusalIsShownAndNotSentAgain(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	id := must(client.Open(ctx, negotiate.Opening{URL: s.url, Sandbox: true})).ID
	s.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			s.honest.ServeHTTP(w, r)
			return
		}
		http.Error(w, `{"error":{"code":"bad_request","message":"not\u001b[2J today"}}`, http.StatusBadRequest)
	})
	if _, err := client.Say(ctx, id, "", "hello"); err == nil || !strings.Contains(err.Error(), "today") || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("got %q", err)
	}
	s.serve(s.honest.ServeHTTP)
	if outcome := must(client.Say(ctx, id, "", "again")); outcome.Seq != 3 {
		t.Errorf("the next message: %+v", outcome)
	}
}

func TestAHostThatRewritesIsCaught(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	id := must(client.Open(ctx, negotiate.Opening{URL: s.url, Sandbox: true})).ID
	must(client.Offer(ctx, id, []byte(offer)))
	log := must(client.Log(ctx, id)).Log
	chain := must(log.Start())
	var forged []anp.Event
	for _, at := range []int{0, 1, 3, 2} {
		e := log.Events[at]
		forged = append(forged, must(chain.Append(e.Actor, anp.Draft{Kind: e.Kind, Payload: e.Payload, Signature: e.Signature}, time.Now())))
	}
	document := must(json.Marshal(chain.Log(true, forged)))
	verified(document) // by itself it passes
	s.serve(func(w http.ResponseWriter, _ *http.Request) { w.Write(document) })
	if ours := must(client.Log(ctx, id)); ours.Session.Status != negotiate.Broken || ours.Log.Session.ChainHead != log.Session.ChainHead {
		t.Errorf("the client has %+v", ours.Session)
	}
}

func TestTheClientGoesOnlyWhereItWasSent(t *testing.T) {
	s, client := startSite(t, ""), openClient(t)
	redirect := httptest.NewServer(http.RedirectHandler(s.url+"/api/agent/v1/register", http.StatusTemporaryRedirect))
	defer redirect.Close()
	if _, err := client.Open(t.Context(), negotiate.Opening{URL: redirect.URL, Sandbox: true}); err == nil || !strings.Contains(err.Error(), "307") {
		t.Errorf("got %v", err)
	}
	if list := must(s.Negotiations().Registrations()); len(list) > 0 {
		t.Errorf("it has followed the redirect: %v", list)
	}
}
