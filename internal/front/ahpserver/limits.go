package ahpserver

import (
	"net/netip"
	"strings"

	"github.com/souk/souk/internal/front/serve"
)

var (
	requestLimits = serve.Limits{
		Name: "requests", Whose: "strangers",
		Each: serve.Bound{PerSecond: 500, Burst: 1000, AtOnce: 64}, All: serve.Bound{PerSecond: 2000, Burst: 4000, AtOnce: 256},
	}
	lookupLimits = serve.Limits{
		Name: "lookups", Whose: "strangers",
		Each: serve.Bound{PerSecond: 20, Burst: 100, AtOnce: 16}, All: serve.Bound{PerSecond: 100, Burst: 400, AtOnce: 64},
	}
	// These two hold for every caller, since each 402 makes an invoice and each proof takes a mint.
	demandLimits = serve.Limits{
		Name: "demands", Whose: "callers",
		Each: serve.Bound{PerSecond: 10, Burst: 100, AtOnce: 16}, All: serve.Bound{PerSecond: 20, Burst: 200, AtOnce: 64},
	}
	proofLimits = serve.Limits{
		Name: "proofs", Whose: "callers",
		Each: serve.Bound{PerSecond: 20, Burst: 200, AtOnce: 64}, All: serve.Bound{PerSecond: 100, Burst: 600, AtOnce: 256},
	}
)

// address returns where a request came from; for IPv6, the /64 that one party holds.
func (v *visit) address() netip.Addr {
	from, _ := netip.ParseAddrPort(v.r.RemoteAddr)
	address := from.Addr()
	if !v.Local && v.r.TLS == nil { // behind a proxy, which puts its client last
		chain := strings.Join(v.r.Header.Values("X-Forwarded-For"), ",")
		if client, err := netip.ParseAddr(strings.TrimSpace(chain[strings.LastIndex(chain, ",")+1:])); err == nil {
			address = client
		}
	}
	return serve.Party(address)
}
