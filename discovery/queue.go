package discovery

import (
	"cmp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	keepFor = 30 * 24 * time.Hour

	// Receipts that are kept, and those published once, each have this room.
	maxQueued  = 10_000
	queueSpace = 32 << 20 // bytes

	receiptRate, receiptBurst = 5, 64 // a second, and at once
	receiptBatch              = 16
	maxFailures               = 20 // in a row, for a receipt that is not kept

	// New receipts are due at these times, before all others: first those that
	// someone asked to keep.
	dueFirst, dueNext = 0, 1
)

// The queue holds the receipts that are to be published, in the store.
type queue struct {
	items, due, countsKey string // due is followed by a time, "/" and an id

	wake     work.Bell
	again    atomic.Bool // kept receipts must be handed to new neighbours
	closing  chan struct{}
	drained  chan struct{}
	warnings rate.Sometimes
}

// queued is one receipt in the queue. Times are Unix milliseconds.
type queued struct {
	ID        ahp.ReceiptID `json:"id"`
	Receipt   []byte        `json:"receipt"`
	Due       int64         `json:"due"`
	KeepUntil int64         `json:"keep_until,omitzero"`
	Stored    bool          `json:"stored,omitzero"`
	Failures  int           `json:"failures,omitzero"`
}

type queueCounts struct {
	Waiting   int `json:"waiting"` // stored by no peer yet
	Kept      int `json:"kept"`
	KeptBytes int `json:"kept_bytes"`
	Once      int `json:"once"`
	OnceBytes int `json:"once_bytes"`
}

// count adds an item, or with a sign of -1 takes it away, and reports whether
// there is room for those of its kind.
func (c *queueCounts) count(item *queued, sign int) bool {
	if !item.Stored {
		c.Waiting += sign
	}
	items, bytes := &c.Once, &c.OnceBytes
	if item.KeepUntil != 0 {
		items, bytes = &c.Kept, &c.KeptBytes
	}
	*items += sign
	*bytes += sign * len(item.Receipt)
	return *items <= maxQueued && *bytes <= queueSpace
}

func (q *queue) init(networkID string) {
	prefix := "/discovery/" + networkID + "/receipts/"
	q.items, q.due, q.countsKey = prefix+"items/", prefix+"due/", prefix+"counts"
	q.wake, q.closing, q.drained = work.NewBell(), make(chan struct{}), make(chan struct{})
	q.warnings.Interval = time.Minute
}

// change replaces the item of an id with what edit makes of it. Nil is no item.
// It changes nothing, and returns false, if there is no room.
func (q *queue) change(tx *store.Tx, id ahp.ReceiptID, edit func(*queued) *queued) (bool, error) {
	counts, _, err := store.Load[queueCounts](tx, q.countsKey)
	if err != nil {
		return false, err
	}
	return q.changeCounted(tx, counts, id, edit)
}

// changeCounted is change for a caller that has read the counts.
func (q *queue) changeCounted(tx *store.Tx, counts queueCounts, id ahp.ReceiptID, edit func(*queued) *queued) (bool, error) {
	key := q.items + string(id)
	dueKey := func(item *queued) string { return q.due + store.Number(item.Due) + "/" + string(id) }
	item, _, err := store.Load[*queued](tx, key)
	if err != nil {
		return false, err
	}
	oldDue := ""
	if item != nil {
		counts.count(item, -1)
		oldDue = dueKey(item)
	}
	if item = edit(item); item != nil && !counts.count(item, +1) {
		return false, nil
	}
	if oldDue != "" {
		tx.Delete(oldDue)
		tx.Delete(key)
	}
	if item != nil {
		tx.Put(dueKey(item), nil)
		if err := tx.Save(key, item); err != nil {
			return false, err
		}
	}
	return true, tx.Save(q.countsKey, counts)
}

// add queues a receipt. A refusal leaves tx as it was.
func (q *queue) add(tx *store.Tx, id ahp.ReceiptID, raw []byte, keep bool) (refusal *protocol.Problem, err error) {
	if !sealable(id) || len(raw) > ahp.MaxReceipt {
		return protocol.Malformed.Errorf("only a receipt that a Souk node issued can be sealed"), nil
	}
	fresh := &queued{ID: id, Receipt: raw, Due: dueNext}
	counts, _, err := store.Load[queueCounts](tx, q.countsKey)
	if err != nil {
		return nil, err
	}
	// A node that pays for many calls has a full queue, and need not look for each in it.
	if after := counts; !keep && !after.count(fresh, +1) {
		return errQueueFull(), nil
	}
	fits, err := q.changeCounted(tx, counts, id, func(item *queued) *queued {
		item = cmp.Or(item, fresh)
		if keep {
			item.KeepUntil = time.Now().Add(keepFor).UnixMilli()
			if !item.Stored {
				item.Due = dueFirst
			}
		}
		return item
	})
	if err == nil && !fits {
		refusal = errQueueFull()
	}
	return refusal, err
}

func errQueueFull() *protocol.Problem {
	return protocol.LimitReached("queued receipts", time.Hour,
		"the queue of receipts is full, at %d receipts or %d MiB", maxQueued, queueSpace>>20)
}

// tried notes how the publication of a receipt went, and when the next is due.
func (q *queue) tried(tx *store.Tx, id ahp.ReceiptID, stored bool) error {
	_, err := q.change(tx, id, func(item *queued) *queued {
		if item == nil {
			return nil
		}
		wait := republishEvery
		if stored {
			item.Stored, item.Failures = true, 0
		} else {
			wait = min(minRetry<<min(item.Failures, maxFailures), republishEvery)
			item.Failures++
		}
		now := time.Now()
		if now.UnixMilli() >= item.KeepUntil && (stored || item.Failures > maxFailures) {
			return nil
		}
		item.Due = max(now.Add(jitter(wait)).UnixMilli(), dueNext)
		return item
	})
	return err
}

// takeDue returns a batch of the receipts that are due, or else how long until one is.
func (q *queue) takeDue(tx *store.Tx) (batch []queued, wait time.Duration, err error) {
	for entry, err := range tx.Scan(store.Range{Prefix: q.due}) {
		if err != nil {
			return nil, 0, err
		}
		digits, id, _ := strings.Cut(entry.Name, "/")
		due, _ := strconv.ParseInt(digits, 10, 64)
		// A time further off than any that is ever set means that the clock went back.
		if wait := time.Until(time.UnixMilli(due)); due > dueNext && wait > 0 && wait <= republishEvery {
			return batch, min(wait, refreshEvery), nil
		}
		item, _, err := store.Load[queued](tx, q.items+id)
		if err != nil {
			return nil, 0, err
		}
		if batch = append(batch, item); len(batch) == receiptBatch {
			break
		}
	}
	return batch, refreshEvery, nil
}

// takeAfter returns a batch of the receipts whose ids follow after.
func (q *queue) takeAfter(tx *store.Tx, after ahp.ReceiptID) (batch []queued, err error) {
	for entry, err := range tx.Scan(store.Range{Prefix: q.items, From: string(after) + "\x00"}) {
		var item queued
		if err == nil {
			err = entry.Decode(&item)
		}
		if err != nil {
			return nil, err
		}
		if batch = append(batch, item); len(batch) == receiptBatch {
			break
		}
	}
	return batch, nil
}

// workQueue publishes receipts as they fall due, and in between hands the rest to
// new neighbours. At Close it publishes what is due with no regard to the rate.
func (d *Discovery) workQueue() {
	q := &d.queue
	defer close(q.drained)
	limiter := rate.NewLimiter(receiptRate, receiptBurst)
	handing, handed := false, ahp.ReceiptID("")
	for closing := false; d.ctx.Err() == nil; {
		var batch []queued
		var err error
		wait := refreshEvery
		if d.hasPeers() {
			if q.again.Swap(false) {
				handing, handed = true, ""
			}
			err = d.config.Store.UpdateLazily(func(tx *store.Tx) (err error) {
				if batch, wait, err = q.takeDue(tx); err != nil || len(batch) > 0 || !handing || closing {
					return err
				}
				batch, err = q.takeAfter(tx, handed)
				if handing = len(batch) > 0; handing {
					handed = batch[len(batch)-1].ID
				}
				return err
			})
		}
		wake := q.wake
		if err == nil && len(batch) > 0 {
			_, err = d.publishReceipts(d.ctx, batch)
			wait, wake = limiter.ReserveN(time.Now(), len(batch)).Delay(), nil
		}
		if err != nil {
			d.config.Log.Error("receipts cannot be published", "error", err)
			batch, wait, wake = nil, maxRetry, nil
		}
		if closing && len(batch) == 0 {
			return
		}
		select {
		case <-q.closing:
			closing = true
		case <-wake:
		case <-time.After(wait):
		}
	}
}
