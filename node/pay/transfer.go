package pay

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const transferPrefix = "/pay/transfer/" // provider: transfer

const inTransitHint = "the node keeps trying; `souk wallet` shows the money as in transit"

// A transfer is a top-up or a withdrawal that has not ended. Its money is in an account of
// its own meanwhile. There is one at a time for each provider.
type transfer struct {
	Payment
	Provider protocol.Key `json:"provider"`
	Scopes   []Scope      `json:"scopes"`
}

func (t *transfer) key() string { return transferPrefix + t.Provider.String() }

// withProvider runs change once no other transfer with the provider is under way or unfinished.
func (w *Wallet) withProvider(ctx context.Context, provider protocol.Key, change func() error) error {
	done, err := w.turns.Take(ctx, transferPrefix+provider.String())
	if err != nil {
		return err
	}
	if err = w.endTransfer(ctx, provider); err == nil {
		err = change()
	}
	done() // first, since Recover passes over a turn that is taken
	if _, unfinished, _ := w.store.Get(transferPrefix + provider.String()); unfinished {
		w.Resume()
	}
	return err
}

// endTransfer finishes any transfer with a provider. It needs the provider's turn.
func (w *Wallet) endTransfer(ctx context.Context, provider protocol.Key) error {
	t, found, err := store.Load[*transfer](w.store, transferPrefix+provider.String())
	if err = cmp.Or(err, w.store.Err()); !found || err != nil { // a store that has failed shows writes that are lost
		return err
	}
	rail, err := w.Rail(t.Offer.Rail)
	if err == nil && t.Why == Withdrawal {
		_, _, err = w.collectWithdrawal(ctx, rail, t)
	} else if err == nil {
		_, _, err = w.endTopUp(ctx, rail, t)
	}
	if err != nil {
		return protocol.Unavailable.Errorf("a %s with %s is not finished: %v", t.Why, provider.Short(), err).WithHint(inTransitHint)
	}
	return nil
}

func (w *Wallet) recoverTransfers(ctx context.Context) (failures error) {
	for t, err := range store.All[transfer](w.store, transferPrefix) {
		if err != nil {
			return fmt.Errorf("read the transfers: %w", err)
		}
		if done, free := w.turns.Try(t.key()); free {
			failures = errors.Join(failures, w.endTransfer(ctx, t.Provider))
			done()
		}
	}
	return failures
}
