package stall

import (
	"context"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// How a provider comes by its money.

// How long a withdrawal that failed waits to be tried again.
const (
	firstRetry = time.Second
	lastRetry  = time.Hour
)

// maxUnsettled is how many paid calls a gateway may leave unsettled before it gets no more served.
const maxUnsettled = 1024

// checkOwed refuses a paid call while the gateway has left too many unsettled.
func (s *stall) checkOwed(e *ahp.Envelope) error {
	if e.MaxCharge() == 0 || s.owed.Load() < maxUnsettled {
		return nil
	}
	return protocol.LimitReached("unsettled_calls", time.Minute, "the provider takes no paid call through a gateway that has left %d unsettled", maxUnsettled)
}

// keepInquiring asks after the unsettled calls on a new link, and whenever there is another.
func (s *stall) keepInquiring(ctx context.Context, l *link.Link) {
	s.unsettled.Ring()
	work.Persist(ctx, s.unsettled, func() bool {
		open, err := s.inquire(ctx, l)
		if err != nil && ctx.Err() == nil && !l.IsClosed() {
			s.Log.Info("a gateway has not said what became of a call", "gateway", s.place, "error", err)
		}
		return !open
	})
}

// inquire asks once after each unsettled call, and reports whether any is left.
func (s *stall) inquire(ctx context.Context, l *link.Link) (open bool, failure error) {
	calls, err := s.Unsettled(l.Peer)
	if err != nil {
		return true, err
	}
	s.owed.Store(int64(len(calls)))
	for _, e := range calls {
		found, err := l.Ask(ctx, &link.Control{Type: link.TypeInquiry, Consumer: e.Consumer, Provider: e.Provider, Nonce: e.Nonce})
		switch {
		case err != nil:
		case found.State == link.StateSettled && len(found.Settlement) > 0:
			err = s.Settle(l.Peer, e.CallID(), found.Settlement)
			s.earned.Ring()
		case found.State == link.StateVoid:
			err = s.Settle(l.Peer, e.CallID(), nil)
		default:
			open = true
			continue
		}
		if err == nil {
			s.owed.Add(-1)
		} else if open, failure = true, err; ctx.Err() != nil || l.IsClosed() {
			break
		}
	}
	return open, failure
}

// keepWithdrawing fetches the node's balance each time that it has earned enough there, if it has a rail.
func (s *stall) keepWithdrawing(ctx context.Context, gateway protocol.Key) {
	enough := s.row.config.WithdrawAt
	var fetched pay.Balance // what it had earned by the last time: its own top-ups are no cause to withdraw
	s.earned.Ring()
	for wait := firstRetry; work.Pause(ctx, restBetween); {
		select {
		case <-ctx.Done():
			return
		case <-s.earned:
		}
		if balance, err := pay.Total(s.Store, pay.At(gateway)); err != nil || balance < enough || len(s.Wallet.Accepts()) == 0 {
			continue
		}
		books, err := s.Wallet.Books(gateway)
		if err != nil || books.AsConsumer.Earned-fetched < pay.Balance(enough) {
			continue
		}
		if _, err := s.Wallet.Withdraw(ctx, gateway); err == nil {
			fetched, wait = books.AsConsumer.Earned, firstRetry
		} else if ctx.Err() == nil {
			s.Log.Warn("the node's earnings are still at a gateway", "gateway", s.place, "error", err)
			work.Pause(ctx, wait) // however many calls are paid meanwhile
			wait = min(2*wait, lastRetry)
			s.earned.Ring()
		}
	}
}
