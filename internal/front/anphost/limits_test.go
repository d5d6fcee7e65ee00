package anphost_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/souk/souk/internal/front/anphost"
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
