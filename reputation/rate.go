package reputation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// maxLead is how far ahead of the clock a rating is dated to keep it in order.
const maxLead = 60

// Rate signs the node's rating of a call in its ledger, in place of any earlier
// one. It counts at once, and is on disk when Rate returns. Unless the row is
// private, the rating also waits for Flush in the network where the call was made.
func (b *Book) Rate(row *store.Row, score int, tags []string) (*ahp.AnchoredRating, error) {
	if row.Role != store.Consumer {
		return nil, protocol.Forbidden.Errorf("this node served the call %s, and only its caller can rate it", row.ID)
	}
	settlement, err := ahp.OpenSettlement(row.Settlement)
	if err != nil {
		return nil, fmt.Errorf("the call %s has nothing to anchor a rating: %w", row.ID, err)
	}
	if settlement.Provider == b.self {
		return nil, protocol.Forbidden.Errorf("the call %s was to this node's own tool, and a node cannot rate itself", row.ID)
	}
	body := ahp.RatingBody{
		Settlement: settlement.ID,
		Subject:    settlement.Provider,
		SubjectKey: row.WithKey,
		Rater:      b.self,
		Score:      score,
		Tags:       tags,
	}
	b.editing.Lock()
	defer b.editing.Unlock()
	body.Time = b.date(&body)
	signed, err := ahp.SignRating(b.store.Signer(), body)
	if err != nil {
		return nil, err
	}
	anchored, err := ahp.Anchor(signed, settlement)
	if err != nil {
		return nil, err
	}
	if err := b.keep(anchored, row); err != nil {
		return nil, fmt.Errorf("store the rating: %w", err)
	}
	return anchored, nil
}

// date returns the time for a new rating. Time is all that orders ratings, so a
// revision must be later than what it revises, whatever the clock says.
func (b *Book) date(body *ahp.RatingBody) int64 {
	now, call := time.Now().Unix(), callOf(body)
	b.mu.Lock()
	defer b.mu.Unlock()
	earlier := b.ratings.history(b.self, body.Subject).ratings
	if len(earlier) == 0 {
		return now
	}
	date := max(now, min(earlier[len(earlier)-1].time()+1, now+maxLead))
	for _, r := range slices.Backward(earlier) {
		if r.time() < date {
			break
		} else if r.call() == call {
			return r.time() + 1
		}
	}
	return date
}

func (b *Book) keep(anchored *ahp.AnchoredRating, row *store.Row) error {
	id, raw, summary := string(anchored.Settlement.ID), anchored.Bytes(), summarise(&anchored.Rating.RatingBody)
	var revised []byte
	err := b.store.Update(func(tx *store.Tx) (err error) {
		if revised, _, err = tx.Get(ownPrefix + id); err != nil {
			return err
		}
		tx.Put(ownPrefix+id, []byte(summary))
		tx.Put(signedPrefix+id, raw)
		network, _, err := stayAt(tx, row.Place)
		if !row.Private {
			tx.Put(outboxPrefix+network+"/"+id, raw)
		}
		return err
	})
	if err != nil {
		return err
	}
	b.Added(string(summary))
	if revised != nil {
		b.Removed(string(revised))
	}
	return nil
}

// Flush hands publish each rating that Rate has made for this network, until
// publish has once succeeded with it. Call it after Rate, and at the start, in
// case a crash came between the two.
func (b *Book) Flush(ctx context.Context, publish func(context.Context, []byte) error) error {
	b.editing.Lock()
	defer b.editing.Unlock()
	outbox := outboxPrefix + b.network + "/"
	for item, err := range b.store.Scan(store.Range{Prefix: outbox}) {
		if err == nil {
			err = publish(ctx, item.Value)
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
	var own []rating
	for item, err := range b.store.Scan(store.Range{Prefix: ownPrefix}) {
		if err != nil {
			return err
		}
		if len(item.Value) < tagsAt {
			return fmt.Errorf("the stored rating of %s is damaged", item.Name)
		}
		own = append(own, rating(item.Value))
	}
	slices.Sort(own) // so that each history grows at its end
	for _, r := range own {
		b.ratings.add(r)
	}
	return nil
}
