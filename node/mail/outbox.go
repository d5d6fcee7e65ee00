package mail

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

const (
	payloadPrefix = "/mail/out/payload/" // of each letter, stored once
	copiesPrefix  = "/mail/out/copies/"  // how many entries it has
	queuePrefix   = "/mail/out/queue/"   // the entries, by queue and then in order
	queuedPrefix  = "/mail/out/queued/"  // how many each queue has
	behindPrefix  = "/mail/out/behind/"  // how many queues each other hub's devices have
	copiedPrefix  = "/mail/out/copied/"  // and how many entries each hub's have, this one's too
	failedPrefix  = "/mail/out/failed/"
	outLoadKey    = "/mail/out/load"
	queuesKey     = "/mail/out/queues"
	entriesKey    = "/mail/out/entries"
	letterKey     = "/mail/out/letter"
	failureKey    = "/mail/out/failure"
)

// A State is how far a message has come with one recipient.
type State string

// The states. One that failed is not tried again, though it may have arrived with its acknowledgement lost.
const (
	Delivered State = "delivered"
	Queued    State = "queued"
	Failed    State = "failed"
)

// A Delivery is one message to one recipient.
type Delivery struct {
	ID        string      `json:"msg_id"`
	Type      string      `json:"type"`
	To        msg.Address `json:"to"`
	Recipient msg.DID     `json:"recipient"`
	// Devices says that Recipient is a hub, which has yet to say which of its devices are in the group.
	Devices bool `json:"devices,omitzero"`
	// Hub is another node, which has said that Recipient is its device and is in the group.
	Hub     protocol.Key      `json:"hub,omitzero"`
	Sent    time.Time         `json:"sent"`
	State   State             `json:"state"`
	Problem *protocol.Problem `json:"problem,omitzero"` // why it failed, or is still queued
}

// queue names the line in which the delivery waits its turn. What rests on a hub's word has a
// line of its own, so that a hub which names a device falsely keeps nothing from it.
func (d *Delivery) queue() string {
	if d.Devices {
		return string(d.Recipient) + "+"
	} else if !d.Hub.IsZero() {
		return string(d.Recipient) + "@" + d.Hub.DID()
	}
	return string(d.Recipient)
}

// An entry is a delivery as it is stored.
type entry struct {
	Delivery
	Letter    int64     `json:"letter"`
	Size      int       `json:"size"`
	Own       bool      `json:"own,omitzero"` // the recipient is this node's device, and is in the group
	Strangers bool      `json:"strangers,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	Until     int64     `json:"until"` // seconds of uptime
}

func (e *entry) key() string { return queuePrefix + e.queue() + "/" + store.Number(e.Letter) }

// hub names the hub for whose device the entry is a group's copy, if it is one.
func (e *entry) hub() string {
	if e.Own {
		return "own"
	} else if !e.Hub.IsZero() {
		return e.Hub.DID()
	}
	return ""
}

// lapse says why the entry is no longer worth delivering, if it is not.
func (e *entry) lapse(uptime time.Duration) *protocol.Problem {
	if !e.Expires.IsZero() && !time.Now().Before(e.Expires) {
		return protocol.Expired.Errorf("it expired, by this node's clock, before it was acknowledged")
	} else if int64(uptime.Seconds()) > e.Until {
		return protocol.Expired.Errorf("it was not acknowledged in %d days", Keep/(24*time.Hour))
	}
	return nil
}

// enqueue stores an entry. If there is no room, the entry has failed instead.
func enqueue(tx *store.Tx, e *entry) error {
	if _, queued, err := tx.Get(e.key()); err != nil || queued { // a hub may name a device twice
		return err
	}
	queued, _, err1 := store.Load[load](tx, queuedPrefix+e.queue())
	queues, _, err2 := store.Load[load](tx, queuesKey)
	entries, _, err3 := store.Load[load](tx, entriesKey)
	behind, _, err4 := store.Load[load](tx, behindPrefix+e.hub())
	copied, _, err5 := store.Load[load](tx, copiedPrefix+e.hub())
	switch err := cmp.Or(err1, err2, err3, err4, err5); {
	case err != nil:
		return err
	case load{queued.Count + 1, queued.Bytes + e.Size}.exceeds(load{maxQueued, maxQueuedBytes}):
		e.Problem = errFull("the outbox holds up to %d messages for one recipient, of %d MiB in all", maxQueued, maxQueuedBytes>>20)
	case queued.Count == 0 && behind.Count >= maxBehind, copied.Count >= maxCopied:
		e.Problem = errFull("the outbox holds up to %d copies of groups' messages for one hub, for %d of its devices", maxCopied, maxBehind)
	case queued.Count == 0 && queues.Count >= maxRecipients:
		e.Problem = errFull("the outbox holds messages for %d recipients", maxRecipients)
	case entries.Count >= maxDeliveries:
		e.Problem = errFull("the outbox holds %d deliveries", maxDeliveries)
	default:
		return cmp.Or(tx.Save(e.key(), e), count(tx, e, 1))
	}
	e.State = Failed
	return noteFailure(tx, e.Delivery)
}

func errFull(format string, args ...any) *protocol.Problem {
	return protocol.LimitReached("outbox", time.Minute, format, args...).WithHint("see `souk outbox`, and cancel what need not arrive")
}

// dequeue removes an entry that has ended, if it is still there.
func dequeue(tx *store.Tx, e *entry) error {
	if _, queued, err := tx.Get(e.key()); err != nil || !queued {
		return err
	}
	tx.Delete(e.key())
	err := count(tx, e, -1)
	if err == nil && e.State == Failed {
		err = noteFailure(tx, e.Delivery)
	}
	return err
}

// count keeps the sums as one entry comes or goes. A payload goes with its last entry.
func count(tx *store.Tx, e *entry, change int) error {
	isEdge := func(l load) bool { return l.Count == max(change, 0) } // the first has come, or the last has gone
	_, err1 := tally(tx, entriesKey, change, 0)
	queued, err2 := tally(tx, queuedPrefix+e.queue(), change, change*e.Size)
	copies, err3 := tally(tx, copiesPrefix+store.Number(e.Letter), change, 0)
	err := cmp.Or(err1, err2, err3)
	if err == nil && isEdge(queued) {
		_, err = tally(tx, queuesKey, change, 0)
	}
	if err == nil && isEdge(queued) && !e.Hub.IsZero() {
		_, err = tally(tx, behindPrefix+e.hub(), change, 0)
	}
	if err == nil && e.hub() != "" {
		_, err = tally(tx, copiedPrefix+e.hub(), change, 0)
	}
	if err == nil && isEdge(copies) {
		_, err = tally(tx, outLoadKey, change, change*e.Size)
	}
	if copies.Count == 0 {
		tx.Delete(payloadPrefix + store.Number(e.Letter))
	}
	return err
}

func noteFailure(tx *store.Tx, d Delivery) error {
	n, err := tx.Next(failureKey)
	if err != nil {
		return err
	} else if n > maxFailures {
		tx.Delete(failedPrefix + store.Number(n-maxFailures))
	}
	return tx.Save(failedPrefix+store.Number(n), d)
}

// Outbox returns what is queued and the latest that failed, oldest first.
func (o *Office) Outbox() ([]Delivery, error) {
	var all []Delivery
	for d, err := range store.All[Delivery](o.config.Store, failedPrefix) {
		if err != nil {
			return nil, err
		}
		all = append(all, *d)
	}
	for e, err := range store.All[entry](o.config.Store, queuePrefix) {
		if err != nil {
			return nil, err
		}
		if e.Problem = e.lapse(o.config.Store.Uptime()); e.Problem != nil {
			e.State = Failed
		} else {
			e.Problem = o.troubleOf(e.queue())
		}
		all = append(all, e.Delivery)
	}
	slices.SortStableFunc(all, func(a, b Delivery) int { return a.Sent.Compare(b.Sent) })
	return all, nil
}

// Cancel stops retrying a message, and returns the deliveries that were left. One that is under way may still arrive.
func (o *Office) Cancel(id string) ([]Delivery, error) {
	cancelled, err := o.drop(queuePrefix, func(e *entry) *protocol.Problem {
		if e.ID != id {
			return nil
		}
		return protocol.Cancelled.Errorf("it was cancelled")
	})
	if err == nil && len(cancelled) == 0 {
		err = protocol.NotFound.Errorf("no message %.130q is queued", id).WithHint("see `souk outbox`")
	}
	return cancelled, err
}

// drop fails the entries under a prefix for which there is a reason.
func (o *Office) drop(prefix string, reason func(*entry) *protocol.Problem) (dropped []Delivery, _ error) {
	var ended []*entry
	for e, err := range store.All[entry](o.config.Store, prefix) {
		if err != nil {
			return nil, err
		} else if e.Problem = reason(e); e.Problem != nil {
			e.State = Failed
			ended, dropped = append(ended, e), append(dropped, e.Delivery)
		}
	}
	if len(ended) == 0 {
		return nil, nil
	}
	return dropped, o.settle(ended, nil)
}

// settle removes entries that have ended, and queues those that take their place.
func (o *Office) settle(ended, added []*entry) error {
	err := o.config.Store.Update(func(tx *store.Tx) error {
		if _, queued, err := tx.Get(ended[0].key()); err != nil {
			return err
		} else if !queued { // cancelled meanwhile
			added = nil
		}
		for _, e := range added {
			if err := enqueue(tx, e); err != nil {
				return err
			}
		}
		for _, e := range ended {
			if err := dequeue(tx, e); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		o.record(slices.Concat(added, ended))
	}
	return err
}
