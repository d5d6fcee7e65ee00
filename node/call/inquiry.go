package call

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How a consumer learns what became of a paid call that it had no answer to.

// A finding is a provider's last word on a call: its papers, or else that it cost nothing
// and will not run.
type finding struct {
	Outcome *Outcome `json:"outcome,omitzero"`
	Started bool     `json:"started,omitzero"`
}

// find answers a consumer's question about its call with this nonce. It fails while that runs.
func (p *Path) find(consumer protocol.Key, nonce string) (*finding, error) {
	id := (&ahp.Envelope{Consumer: consumer, Provider: p.self, Nonce: nonce}).CallID()
	key := servedKey(id)
	done, free := p.turns.Try(key)
	if !free {
		return nil, protocol.Unavailable.Errorf("the call is still running")
	}
	defer done()
	m, err := p.recallServed(id)
	switch {
	case err != nil:
		return nil, err
	case m == nil: // the request may yet arrive
		m = &memo[served]{Caller: &caller{Key: consumer, Known: p.knows(consumer)}, Value: served{Unsent: true}}
	case m.Value.Outcome != nil || m.Value.Void:
		return &finding{m.Value.Outcome, !m.Value.Unsent}, p.prolong(id)
	}
	m.Expires, m.Value.Void = p.expiryAfter(onceMemory), true
	return &finding{Started: !m.Value.Unsent}, p.Store.Update(func(tx *store.Tx) error {
		if err := m.replace(tx, key); err != nil || m.Value.Unsent {
			return err
		}
		return pay.NoteVoid(tx, consumer, string(id))
	})
}

// inquire asks after the open purchases, whenever there are any, until the path is closed.
func (p *Path) inquire() {
	work.Persist(p.ctx, p.unanswered, func() bool {
		err := p.Inquire(p.ctx)
		if err != nil && p.ctx.Err() == nil {
			p.Log.Info("the cost of a call is not known yet", "error", err)
		}
		return err == nil
	})
}

// Inquire asks once after each paid call that ended with no answer, and says why any is
// still open. The node does so by itself.
func (p *Path) Inquire(ctx context.Context) (failures error) {
	away := map[protocol.Key]bool{}
	for b, err := range store.All[purchase](p.Store, purchasePrefix) {
		if err != nil {
			return err
		}
		if away[b.Target.payee()] {
			continue
		}
		if done, free := p.turns.Try(b.Turn); free { // if not, its call rings when it ends
			err = p.inquireAfter(ctx, b)
			done()
		}
		if away[b.Target.payee()] = errors.Is(err, protocol.Unreachable); err != nil && failures == nil {
			failures = fmt.Errorf("call %s: %w", b.ID, err)
		}
	}
	return failures
}

func (p *Path) inquireAfter(ctx context.Context, b *purchase) error {
	if _, open, err := p.Store.Get(purchasePrefix + string(b.ID)); !open {
		return err
	}
	if stored, err := p.isStored(b.Turn); stored || err != nil {
		return err // it may be waiting in its provider's queue, where asking would void it
	}
	if b.Target.Gateway != nil {
		return p.inquireVia(ctx, b)
	}
	reply, err := p.ask(ctx, b.Target.Provider, &question{Nonce: b.Nonce})
	if err != nil {
		return err
	}
	if found := reply.Finding; found.Outcome == nil {
		return p.Store.Update(func(tx *store.Tx) error {
			// The provider refuses this nonce from now on, so a call that may run again needs another.
			if strings.HasPrefix(b.Turn, sentPrefix) && (!found.Started || b.Target.Safe) {
				if err := forgetMemo(tx, b.Turn); err != nil {
					return err
				}
			}
			return p.closePurchase(tx, b, pay.Void, 0)
		})
	}
	// The result is not here to check, but the terms are.
	receipt, settlement, err := ahp.OpenPapers(reply.Finding.Outcome.Receipt, reply.Finding.Outcome.Settlement)
	if err != nil {
		return p.dispute(b, err)
	}
	envelope := &ahp.Envelope{Consumer: p.self, Provider: b.Target.Provider, Tool: ahp.ToolPath(b.Target.Tool), Model: b.Target.Model, Nonce: b.Nonce}
	if fault := checkParties(envelope, receipt, settlement) + checkCharge(b.Target, receipt); fault != "" {
		return p.dispute(b, errors.New("its receipt "+fault))
	}
	return p.record(b.Target, b.maker, &Result{Receipt: receipt, Settlement: settlement}, b, nil)
}
