package pay

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/souk/souk/protocol"
)

// Questions that make the node use a mint or a Lightning node: a minute, and at once.
const (
	paymentsPerKey      = 120
	paymentsOfStrangers = 600
)

// refundsPerDay is how many payments may come back whole. Each leaves records, and cost its maker nothing.
const refundsPerDay = 1000

type rations struct {
	refunds   *rate.Limiter
	byKey     *lru.Cache[protocol.Key, *rate.Limiter]
	strangers *rate.Limiter
}

func perMinute(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n)/60, n) }

func newRations() rations {
	byKey, _ := lru.New[protocol.Key, *rate.Limiter](4096)
	return rations{rate.NewLimiter(rate.Every(24*time.Hour/refundsPerDay), refundsPerDay), byKey, perMinute(paymentsOfStrangers)}
}

// Ration counts one use of the rails that a peer causes, or refuses it with Limit.
func (w *Wallet) Ration(peer protocol.Key, known bool) error {
	own := perMinute(paymentsPerKey)
	if before, found, _ := w.rations.byKey.PeekOrAdd(peer, own); found {
		own = before
	}
	if !own.Allow() || !known && !w.rations.strangers.Allow() {
		return protocol.LimitReached("payments", time.Second,
			"the node takes %d questions about payments a minute from one key, and %d from all strangers", paymentsPerKey, paymentsOfStrangers)
	}
	return nil
}

// checkRefunds refuses a payment that could be had back, while too many have been.
func (w *Wallet) checkRefunds() error {
	if w.rations.refunds.Tokens() >= 1 {
		return nil
	}
	return protocol.LimitReached("refunds", 24*time.Hour/refundsPerDay, "the node gives back at most %d whole payments a day, and for now takes none with a call", refundsPerDay).
		WithHint("top up a balance, and pay from that")
}
