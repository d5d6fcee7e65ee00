package reputation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// keep stores and counts one of the node's own ratings. It is published where the row of
// its call allows, and then wherever the one that it revises was. So is a withdrawal. It needs b.editing.
func (b *Book) keep(ctx context.Context, r Rating, raw []byte, row *store.Row) error {
	id := fmt.Sprintf("%x", r.call())
	var revised []byte
	err := b.update(func(tx *store.Tx) (err error) {
		if revised, _, err = tx.Get(ownPrefix + id); err != nil {
			return err
		}
		tx.Put(ownPrefix+id, []byte(r))
		if !row.Private || r.withdrawn() {
			tx.Put(signedPrefix+id, raw)
		}
		network, _, err := stayAt(tx, row.Place)
		if !row.Private {
			tx.Put(outboxPrefix+network+"/"+id, raw)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("store the rating: %w", err)
	}
	b.evidenceMu.Lock()
	b.evidence.Add(r)
	if revised != nil {
		b.evidence.Remove(Rating(revised))
	}
	b.evidenceMu.Unlock()
	b.rejudge(r.Subject()) // first, or it would wait for the refresh that publishing sets off
	defer b.change()
	if err = b.flush(ctx); err == nil {
		err = b.correct(ctx, r.call())
	}
	return err
}

// SpreadWith gives the book its way to publish records, once their sets are loaded.
// It publishes what a crash or a move has left unsaid.
func (b *Book) SpreadWith(ctx context.Context, publish Publisher) error {
	b.editing.Lock()
	defer b.editing.Unlock()
	b.publish = publish
	defer b.Refresh()
	b.evidenceMu.RLock()
	calls := slices.Collect(maps.Keys(b.out))
	b.evidenceMu.RUnlock()
	return errors.Join(b.flush(ctx), b.correct(ctx, calls...), b.dropStaleVouches(ctx))
}

// IsOut reports whether the present network's sets hold one of the node's own ratings.
func (b *Book) IsOut(r Rating) bool { return b.outOf(r.call()) == r }

func (b *Book) outOf(call callID) Rating {
	b.evidenceMu.RLock()
	defer b.evidenceMu.RUnlock()
	return b.out[call]
}

// correct publishes the node's latest word on each call of which this network holds an
// earlier one: that came with a fork, or was revised while the node was elsewhere. It
// needs b.editing.
func (b *Book) correct(ctx context.Context, calls ...callID) error {
	for _, call := range calls {
		held := b.outOf(call)
		if b.publish == nil || held == "" || held.withdrawn() {
			continue
		}
		id := fmt.Sprintf("%x", call)
		latest, found, err := b.store.Get(ownPrefix + id)
		if found && Rating(latest).Time() > held.Time() {
			var raw []byte
			if raw, found, err = b.store.Get(signedPrefix + id); found {
				err = b.publish(ctx, KindOf(raw), raw)
			}
		}
		if err != nil && !errors.Is(err, protocol.Conflict) { // only a rating that stays here is later than what is held
			return fmt.Errorf("publish a revised rating: %w", err)
		}
	}
	return nil
}

// flush publishes the ratings that wait for this network. It needs b.editing.
func (b *Book) flush(ctx context.Context) error {
	if b.publish == nil {
		return nil
	}
	outbox := outboxPrefix + b.config.Network + "/"
	for item, err := range b.store.Scan(store.Range{Prefix: outbox}) {
		if err == nil {
			err = b.publish(ctx, KindOf(item.Value), item.Value)
		}
		if err == nil || errors.Is(err, protocol.Conflict) { // a later revision is out already
			err = b.store.UpdateLazily(func(tx *store.Tx) error { tx.Delete(outbox + item.Name); return nil })
		}
		if err != nil {
			return fmt.Errorf("publish a rating: %w", err)
		}
	}
	return nil
}

func (b *Book) loadOwn() error {
	var own []Rating
	for item, err := range b.store.Scan(store.Range{Prefix: ownPrefix}) {
		if err != nil {
			return err
		}
		if !Rating(item.Value).isWhole() {
			return fmt.Errorf("the stored rating %s is damaged", item.Name)
		}
		own = append(own, Rating(item.Value))
	}
	slices.Sort(own) // so that each history grows at its end
	for _, r := range own {
		b.evidence.Add(r)
	}
	return nil
}
