package pay

import (
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/souk/souk/protocol"
)

// A Bearer is who came with a proof.
type Bearer struct {
	Key     protocol.Key `json:"key,omitzero"`
	Known   bool         `json:"known,omitzero"`   // it is more to the node than a stranger
	Address netip.Addr   `json:"address,omitzero"` // tells apart those who gave no key
}

// refunds are how many payments may come back whole to one class of bearers: to each, and to all
// together. Such a payment leaves records, and cost its maker nothing.
type refunds struct {
	whom     string
	each     int // a day
	byBearer *lru.Cache[Bearer, *rate.Limiter]
	total    *rate.Limiter
}

func perDay(n int) *rate.Limiter {
	return rate.NewLimiter(rate.Every(24*time.Hour/time.Duration(n)), n)
}

func newRefunds(whom string, each, all int) *refunds {
	byBearer, _ := lru.New[Bearer, *rate.Limiter](2 * all) // as many as can have a refund within a day
	return &refunds{whom, each, byBearer, perDay(all)}
}

func (w *Wallet) refundsOf(b Bearer) *refunds {
	if b.Known {
		return w.knownRefunds
	}
	return w.strangersRefunds
}

// check refuses a payment that could be had back, while too many have been.
func (r *refunds) check(b Bearer) error {
	if own, found := r.byBearer.Get(b); found && own.Tokens() < 1 {
		return errRefunds(own, "one caller")
	} else if r.total.Tokens() < 1 {
		return errRefunds(r.total, r.whom+" together")
	}
	return nil
}

// count notes a refund. One that is owed is made even past the limit, which then lasts longer.
func (r *refunds) count(b Bearer) {
	own := perDay(r.each)
	if before, found, _ := r.byBearer.PeekOrAdd(b, own); found {
		own = before
	}
	own.Reserve()
	r.total.Reserve()
}

func errRefunds(spent *rate.Limiter, whom string) error {
	wait := time.Duration((1 - spent.Tokens()) / float64(spent.Limit()) * float64(time.Second))
	return protocol.LimitReached("refunds", wait, "the node gives back at most %d whole payments a day to %s, and for now takes none with a call", spent.Burst(), whom).
		WithHint("top up a balance, and pay from that")
}
