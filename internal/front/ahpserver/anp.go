package ahpserver

import (
	"net/http"

	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/internal/front/serve"
)

var (
	negotiationLimits = serve.Limits{
		Name: "negotiation_requests", Whose: "agents",
		Each: serve.Bound{PerSecond: 100, Burst: 500, AtOnce: 16}, All: serve.Bound{PerSecond: 200, Burst: 1000, AtOnce: 32},
	}
	registrationLimits = serve.Limits{
		Name: "registrations", Whose: "agents",
		Each: serve.Bound{PerSecond: 1, Burst: 60, AtOnce: 16}, All: serve.Bound{PerSecond: 5, Burst: 200, AtOnce: 32},
	}
)

// negotiationHost returns ANP's endpoints, which share the port. They have their own proof of
// who asks, their own form of errors, and limits that hold for everyone.
func (s *server) negotiationHost() http.Handler {
	gates := map[bool]*serve.Gate{false: serve.NewGate(negotiationLimits), true: serve.NewGate(registrationLimits)}
	return anphost.New(anphost.Config{
		Desk: s.Node.Negotiations, Log: s.Log,
		Admit: func(r *http.Request, registering bool) (func(), error) {
			return gates[registering].Enter((&visit{server: s, r: r}).address())
		},
	})
}
