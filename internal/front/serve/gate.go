package serve

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/souk/souk/protocol"
)

// Limits bound one kind of work, for each address and for all together.
type Limits struct {
	Name, Whose string
	Each, All   Bound
}

// A Bound is how many may start each second, how many of those can be saved up, and
// how many may be under way.
type Bound struct{ PerSecond, Burst, AtOnce int }

// maxAddresses is how many a gate remembers. It is more than can have work under way.
const maxAddresses = 16384

// A Gate holds callers to some limits.
type Gate struct {
	limits    Limits
	mu        sync.Mutex
	total     *account
	addresses *simplelru.LRU[netip.Addr, *account]
}

type account struct {
	Bound
	whose   string
	rate    *rate.Limiter
	running int
}

func newAccount(b Bound, whose string) *account {
	return &account{Bound: b, whose: whose, rate: rate.NewLimiter(rate.Limit(b.PerSecond), b.Burst)}
}

// NewGate returns a gate that nobody has entered.
func NewGate(l Limits) *Gate {
	addresses, _ := simplelru.NewLRU[netip.Addr, *account](maxAddresses, nil)
	return &Gate{limits: l, total: newAccount(l.All, "all "+l.Whose+" together"), addresses: addresses}
}

// Enter counts some work in until leave is called. What it refuses counts against nobody.
func (g *Gate) Enter(address netip.Addr) (leave func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	own, known := g.addresses.Get(address)
	if !known {
		own = newAccount(g.limits.Each, "one address")
	}
	accounts, now := []*account{own, g.total}, time.Now()
	for _, a := range accounts {
		if a.running >= a.AtOnce {
			return nil, protocol.LimitReached(g.limits.Name+"_at_once", time.Second, "the server takes at most %d %s at once from %s", a.AtOnce, g.limits.Name, a.whose)
		} else if a.rate.TokensAt(now) < 1 {
			return nil, protocol.LimitReached(g.limits.Name+"_per_second", time.Second, "the server takes at most %d %s a second from %s", a.PerSecond, g.limits.Name, a.whose)
		}
	}
	g.addresses.Add(address, own)
	for _, a := range accounts {
		a.rate.AllowN(now, 1)
		a.running++
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		own.running--
		g.total.running--
	}, nil
}

// Party returns an address as a gate should count it: for IPv6, the /64 that one party holds.
func Party(address netip.Addr) netip.Addr {
	if address = address.Unmap(); address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return address
}
