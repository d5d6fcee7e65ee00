package ahpserver

import (
	"net/http"

	"github.com/souk/souk/internal/front/anphost"
)

var (
	negotiationLimits  = limits{"negotiation_requests", "agents", bound{100, 500, 16}, bound{200, 1000, 32}}
	registrationLimits = limits{"registrations", "agents", bound{1, 60, 16}, bound{5, 200, 32}}
)

// negotiationHost returns ANP's endpoints, which share the port. They have their own proof of
// who asks, their own form of errors, and limits that hold for everyone.
func (s *server) negotiationHost() http.Handler {
	gates := map[bool]*gate{false: newGate(negotiationLimits), true: newGate(registrationLimits)}
	return anphost.New(anphost.Config{
		Desk: s.Node.Negotiations, Log: s.Log,
		Admit: func(r *http.Request, registering bool) (func(), error) {
			return gates[registering].enter((&visit{server: s, r: r}).address())
		},
	})
}
