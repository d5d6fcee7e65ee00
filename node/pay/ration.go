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

type rations struct {
	byKey     *lru.Cache[protocol.Key, *rate.Limiter]
	strangers *rate.Limiter
}

func perMinute(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n)/60, n) }

func newRations() rations {
	byKey, _ := lru.New[protocol.Key, *rate.Limiter](4096)
	return rations{byKey, perMinute(paymentsOfStrangers)}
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
