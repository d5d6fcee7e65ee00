// Package pay is a node's money: the journal of every movement, the budgets, the
// balances that it has with other nodes, and the rails that top those up.
//
// One rule holds throughout: write the intent, sync, then act. Whatever was left
// unfinished, by a timeout or a crash, is finished by the code that began it.
package pay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// A Wallet is safe for concurrent use.
type Wallet struct {
	store *store.Store
	log   *slog.Logger
	rails []Rail
	ask   atomic.Pointer[Asker]
	fetch atomic.Pointer[Fetcher]
	turns work.Turns

	rations                        rations
	knownRefunds, strangersRefunds *refunds

	holding sync.Mutex
	held    map[Account]protocol.Amount

	unfinished work.Bell
	stop       context.CancelFunc
	tasks      work.Group
}

// An Asker takes a message to another node's Answer, and brings back the reply.
type Asker func(ctx context.Context, peer protocol.Key, m *Message) (*Reply, error)

// Open returns the wallet in a store, and starts to finish what was left unfinished. It
// prefers rails in the order given.
func Open(st *store.Store, log *slog.Logger, rails ...Rail) *Wallet {
	ctx, stop := context.WithCancel(context.Background())
	w := &Wallet{store: st, log: log, rails: rails, held: map[Account]protocol.Amount{}, rations: newRations(), unfinished: work.NewBell(), stop: stop}
	w.knownRefunds, w.strangersRefunds = newRefunds("all known callers", 1000, 10_000), newRefunds("all strangers", 100, 1000)
	w.Attach(func(context.Context, protocol.Key, *Message) (*Reply, error) {
		return nil, protocol.Unreachable.Errorf("the node is on no network")
	})
	for _, rail := range rails {
		rail.Watch(w.Resume)
	}
	w.tasks.Go(func() {
		work.Persist(ctx, w.unfinished, func() bool {
			err := w.Recover(ctx)
			if err != nil && ctx.Err() == nil {
				log.Warn("a payment is not finished yet", "error", err)
			}
			return err == nil
		})
	})
	return w
}

// Close returns when the wallet's own goroutines have ended.
func (w *Wallet) Close() error {
	w.stop()
	w.tasks.Wait()
	return nil
}

// Attach gives the wallet its way to other nodes.
func (w *Wallet) Attach(ask Asker) {
	w.ask.Store(&ask)
	w.Resume()
}

// Resume has the wallet try again, soon, whatever is unfinished. It never blocks.
func (w *Wallet) Resume() { w.unfinished.Ring() }

// Recover tries once to finish each unfinished payment, and says why any is left. The
// wallet does so by itself, for as long as one is.
func (w *Wallet) Recover(ctx context.Context) (err error) {
	if err := w.store.Err(); err != nil {
		return err
	}
	for _, rail := range w.rails {
		err = errors.Join(err, rail.Recover(ctx))
	}
	return errors.Join(err, w.recoverPayouts(ctx), w.recoverTransfers(ctx), w.recoverTickets(ctx), w.recoverOutlays(ctx))
}

// Rail returns the one with a name.
func (w *Wallet) Rail(name string) (Rail, error) {
	for _, rail := range w.rails {
		if rail.Name() == name {
			return rail, nil
		}
	}
	return nil, protocol.Malformed.Errorf("this node has no rail %.40q", name)
}

// Accepts returns the ways in which the node can be paid, but for a balance.
func (w *Wallet) Accepts() (offers []ahp.Offer) {
	for _, rail := range w.rails {
		if offer, ok := rail.Accepts(); ok {
			offers = append(offers, offer)
		}
	}
	return offers
}

// RailNames returns the rails of these offers, after that of a balance.
func RailNames(offers []ahp.Offer) []string {
	names := []string{ahp.RailBalance}
	for _, offer := range offers {
		names = append(names, protocol.Printable(offer.Rail, 64))
	}
	return names
}
