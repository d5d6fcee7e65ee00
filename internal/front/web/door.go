package web

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
)

// Limits on links, and on the visits that they start.
const (
	linkLife  = 5 * time.Minute
	visitLife = 7 * 24 * time.Hour
	maxPasses = 64 // of each; one more ends the oldest
)

const newLinkHint = "run `souk ui` for a new link"

// A door says which browsers are the operator's. It forgets them when the node stops.
type door struct {
	mu            sync.Mutex
	links, visits passes
}

// invite returns the code of a new link.
func (d *door) invite() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	code := rand.Text()
	d.links.add(code, linkLife)
	return code
}

// enter uses up a link, and returns the two halves of a visit.
func (d *door) enter(code string) (cookie, secret string, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := d.links.find(code)
	if i < 0 {
		return "", "", protocol.Unauthorized.Errorf("this link has been used, or has expired").WithHint(newLinkHint)
	}
	d.links = slices.Delete(d.links, i, i+1)
	cookie, secret = rand.Text(), rand.Text()
	d.visits.add(cookie+" "+secret, visitLife)
	return cookie, secret, nil
}

// admits reports whether these are the halves of one visit.
func (d *door) admits(cookie, secret string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.visits.find(cookie+" "+secret) >= 0
}

// passes are secrets that expire, oldest first.
type passes []pass

type pass struct {
	hash    protocol.Hash // so that a comparison's time tells nothing of the secret
	expires time.Time
}

func (ps *passes) add(secret string, life time.Duration) {
	if len(*ps) == maxPasses {
		*ps = slices.Delete(*ps, 0, 1)
	}
	// Round drops the monotonic clock, which stands still while a laptop sleeps.
	*ps = append(*ps, pass{protocol.HashOf([]byte(secret)), time.Now().Add(life).Round(0)})
}

func (ps passes) find(secret string) int {
	hash, now := protocol.HashOf([]byte(secret)), time.Now()
	return slices.IndexFunc(ps, func(p pass) bool { return p.hash == hash && now.Before(p.expires) })
}
