package ahpserver

import (
	"net/http"
	"strings"
	"sync"

	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/protocol/anp"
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
// who asks, their own form of errors, and their own limits. Each verified agent has those to itself.
func (s *server) negotiationHost() http.Handler {
	gates := map[bool]*serve.Gate{false: serve.NewGate(negotiationLimits), true: serve.NewGate(registrationLimits)}
	var verified sync.Map // a gate by id
	return anphost.New(anphost.Config{
		Desk: s.Node.Negotiations, Log: s.Log,
		Admit: func(r *http.Request, registering bool) (func(), error) {
			gate := gates[registering]
			if id := strings.ToLower(r.Header.Get(anp.HeaderAgent)); !registering && s.Node.Negotiations().IsVerified(id) {
				own, found := verified.Load(id)
				if !found {
					own, _ = verified.LoadOrStore(id, serve.NewGate(negotiationLimits))
				}
				gate = own.(*serve.Gate)
			}
			return gate.Enter((&visit{server: s, r: r}).address())
		},
	})
}
