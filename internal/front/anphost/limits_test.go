package anphost_test

import (
	"fmt"
	"io"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// Every request is checked so before any limit counts it.
func TestWhetherANodeHostsCostsNoMoreWithALongMandate(t *testing.T) {
	desk := openNode(t, "").Negotiations()
	var secrets []string
	for i := range 256 {
		secrets = append(secrets, fmt.Sprintf(`"Project Heron %d"`, i))
	}
	long := `{"private":{"confidential":[` + strings.Join(secrets, ",") + `]},` + mandate[1:]
	check(t, desk.SetMandate(anp.Buyer, []byte(long)))
	if allocations := testing.AllocsPerRun(100, func() { check(t, desk.CheckHosting()) }); allocations > float64(len(secrets)) {
		t.Errorf("it takes %.0f allocations", allocations)
	}
}

func TestASlowBodyIsTheSendersFault(t *testing.T) {
	s, w := startSite(t, ""), httptest.NewRecorder()
	slow := protocol.Timeout.Errorf("the request's body came too slowly")
	slow.Status = 408 // as the server's pacing gives it
	s.honest.ServeHTTP(w, httptest.NewRequest("POST", anphost.Prefix+"register", iotest.ErrReader(slow)))
	answer{w.Result(), w.Body.String()}.want(t, 408, "bad_request")
}

func TestAnUntidyPathIsNoEndpoint(t *testing.T) {
	s := startSite(t, "")
	for _, path := range []string{"/register", "sessions//log", "sessions/../register", ""} {
		s.send("POST", path, "{}").want(t, 404, `"code":"not_found"`)
	}
}

func TestStrangersCannotStarveAVerifiedAgent(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	opening := negotiate.Opening{URL: s.url, Org: must(s.Negotiations().OrgHandle())}
	client.Open(ctx, opening) // which asks the operator
	must(s.Approvals().Approve(ctx, must(s.Approvals().List())[0].ID))

	// Uploads that stand still take every place that strangers have.
	var uploads sync.WaitGroup
	defer uploads.Wait()
	for i := range 64 {
		body, upload := io.Pipe()
		defer upload.Close()
		r := httptest.NewRequest("POST", anphost.Prefix+[]string{"register", "sessions"}[i%2], body)
		r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", i)
		uploads.Go(func() {
			defer body.Close()
			s.honest.ServeHTTP(httptest.NewRecorder(), r)
		})
		must(upload.Write([]byte("{")))
	}
	s.send("POST", "register", "{}").want(t, 429, "rate_limited")
	s.send("POST", "sessions", "{}", anp.HeaderAgent, "unknown").want(t, 429, "rate_limited")
	if outcome := must(client.Say(ctx, must(client.Open(ctx, opening)).ID, "", "hello")); outcome.Fate != negotiate.Appended {
		t.Errorf("got %+v", outcome)
	}
}

func TestAPollCostsNoMoreWithALongLog(t *testing.T) {
	s, client, ctx := startSite(t, ""), openClient(t), t.Context()
	id := must(client.Open(ctx, negotiate.Opening{URL: s.url, Sandbox: true})).ID
	poll := func() float64 { // with no offer, a decline only asks for news
		count := func() float64 { return testing.AllocsPerRun(1, func() { client.Decline(ctx, id, "") }) }
		return min(count(), count(), count()) // each takes in whatever else the two nodes did meanwhile
	}
	short := poll()
	for range 30 {
		must(client.Say(ctx, id, "", "hello"))
	}
	if long := poll(); long > 1.2*short {
		t.Errorf("it takes %.0f allocations, and took %.0f", long, short)
	}
}
