package gateway

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
)

// limits bound all that others can cause.
type limits struct {
	greeting, addresses, links, sessions, relayed, listed, answers quota

	free     int64         // settlements of no amount that are kept: of known consumers, and as many of strangers
	voids    int64         // calls that were given up, likewise
	voidFor  time.Duration // that one of those is kept at least: a link that is so far behind has been closed
	delivery time.Duration // that a consumer has to say that it has the whole of a paid answer
	keeps    time.Duration // any settlement
	grace    time.Duration // that a provider has beyond twice its tool's timeout
	late     time.Duration // that a consumer can keep a provider waiting in all, once the tool's time is up
	idle     time.Duration // after which a consumer's link with no session is closed
}

var usualLimits = limits{
	greeting:  quota{"unproved_connections", "connections that have not proved a key", 64, 512, 512},
	addresses: quota{"links_per_address", "links", 128, 4096, 4096},
	links:     quota{"links", "links", 16, 2048, 4096},
	sessions:  quota{"sessions", "open sessions", 256, 1024, 2048},
	// Fewer than a link has sessions, so that its provider can still register and ask.
	relayed: quota{"calls_per_provider", "calls under way", link.MaxSessions - 32, 2048, 2048},
	listed:  quota{"registrations", "bytes of registrations", 4 << 20, 64 << 20, 128 << 20},
	answers: quota{"directory_answers", "bytes of directory on their way", 16 << 20, 64 << 20, 128 << 20},

	free: 100_000, voids: 1_000_000, voidFor: 2 * time.Minute, delivery: 10 * time.Second,
	keeps: Keeps, grace: time.Minute, late: 30 * time.Second, idle: 10 * time.Minute,
}

const (
	// maxRegistrations is how many audiences a provider can have.
	maxRegistrations = 64

	speakWithin  = 10 * time.Second // for a session's first message, and for its last to be taken
	payWithin    = 2 * time.Minute  // for a consumer to meet a demand, and for a rail to move money
	changeWithin = 20 * time.Second // for a mint to give change. The wallet goes on after that
)

// A quota caps something: for each party or address, for all strangers together, and for everyone.
type quota struct {
	name, what           string
	each, strangers, all int64
}

// A claimant is whom a quota counts.
type claimant struct {
	Name  string // a key or an address
	Known bool
}

// A share is one of the totals that a claimant counts against.
type share struct {
	name, whose string
	most        int64
}

func (q quota) sharesOf(c claimant) []share {
	shares := []share{{c.Name, "one party", q.each}, {"all", "everyone together", q.all}, {"strangers", "all strangers together", q.strangers}}
	if c.Known {
		return shares[:2]
	}
	return shares
}

func (q quota) refuse(s share) error {
	return protocol.LimitReached(q.name, time.Second, "the gateway allows at most %d %s for %s", s.most, q.what, s.whose)
}

// A tally counts against a quota in memory.
type tally struct {
	quota
	mu   sync.Mutex
	used map[string]int64
}

// take counts n more for c, to be given back with give.
func (t *tally) take(c claimant, n int64) error {
	shares := t.sharesOf(c)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range shares {
		if t.used[s.name]+n > s.most {
			return t.refuse(s)
		}
	}
	t.add(shares, n)
	return nil
}

func (t *tally) give(c claimant, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(t.sharesOf(c), -n)
}

func (t *tally) add(shares []share, n int64) {
	if t.used == nil {
		t.used = map[string]int64{}
	}
	for _, s := range shares {
		if t.used[s.name] += n; t.used[s.name] == 0 {
			delete(t.used, s.name)
		}
	}
}

// addressOf returns where a connection comes from, and whether that is another machine.
// An IPv6 customer has a whole /56.
func addressOf(conn net.Conn) (_ claimant, remote bool) {
	text := conn.RemoteAddr().String()
	from, err := netip.ParseAddrPort(text)
	if err != nil {
		return claimant{Name: text}, false
	}
	ip := from.Addr().Unmap()
	if ip.Is6() {
		return claimant{Name: netip.PrefixFrom(ip, 56).Masked().String()}, !ip.IsLoopback()
	}
	return claimant{Name: ip.String()}, !ip.IsLoopback()
}
