package mail

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

const (
	seenPrefix   = "/mail/seen/"
	latestPrefix = "/mail/in/latest/" // of each known node, a hash of its last message
	slipPrefix   = "/mail/in/slip/"
	rawPrefix    = "/mail/in/raw/"
	unreadPrefix = "/mail/in/unread/" // the load of each share
	inLoadKey    = "/mail/in/load"
	inLastKey    = "/mail/in/last"   // the latest cursor
	readKey      = "/mail/in/read"   // the cursor up to which all has been read
	oldestKey    = "/mail/in/oldest" // the cursor up to which all has been dropped
)

// A slip is what is kept beside an envelope.
type slip struct {
	Cursor   int64        `json:"cursor"`
	Received time.Time    `json:"received"`
	Via      protocol.Key `json:"via,omitzero"`
	Share    string       `json:"share"`
	Size     int          `json:"size"`
}

// An Item is a message in the inbox.
type Item struct {
	Cursor   int64        `json:"cursor"`       // later ones have higher
	Received time.Time    `json:"received"`     // by this node's clock
	Via      protocol.Key `json:"via,omitzero"` // the hub that handed over a device's message
	Message  *msg.Message `json:"message"`
}

// keep puts a checked message that a node handed over in the inbox, unless it has come before.
func (o *Office) keep(from protocol.Key, m *msg.Message) error {
	s := slip{Received: time.Now(), Share: string(m.Sender), Size: len(m.Bytes())}
	switch {
	case m.Sender != msg.DIDOf(from):
		if s.Via = from; from != o.self {
			s.Share = "devices of " + from.String() // of which a hub can make up any number
		}
	case from != o.self && !o.config.Reputation.Knows(from):
		s.Share = strangers
	}
	err := o.config.Store.Update(func(tx *store.Tx) error {
		first, err := o.seen.Admit(tx, m)
		if err != nil || !first {
			return err
		}
		// A sender that was switched off can retry after the id is forgotten. It sends in
		// order, so that can only be its last message.
		if s.Via.IsZero() && s.Share != strangers {
			hash := hashOf(o.signer.DID(), m)
			if latest, _, err := tx.Get(latestPrefix + s.Share); err != nil || bytes.Equal(latest, hash[:]) {
				return err
			}
			tx.Put(latestPrefix+s.Share, hash[:])
		}
		if err := makeRoom(tx, s); err != nil {
			return err
		}
		if s.Cursor, err = next(tx, inLastKey); err != nil {
			return err
		}
		tx.Put(rawPrefix+store.Number(s.Cursor), m.Bytes())
		return cmp.Or(tx.Save(slipPrefix+store.Number(s.Cursor), s), o.today.add(s.Share, o.config.Store.Uptime()))
	})
	if err == nil && s.Cursor > 0 {
		o.config.Log.Debug("took a message", "msg_id", m.ID, "sender", m.Sender)
		o.arrived.Fire()
	}
	return err
}

// next raises a cursor by one. Unlike the store's own counters, it can be read.
func next(tx *store.Tx, key string) (int64, error) {
	n, _, err := store.Load[int64](tx, key)
	return n + 1, cmp.Or(err, tx.Save(key, n+1))
}

// hashOf is the same for every retry of one message to one recipient.
func hashOf(to msg.DID, m *msg.Message) protocol.Hash {
	return protocol.Derive("delivery", string(to), string(m.Sender), m.ID, m.Type, string(m.Recipient), string(m.Payload))
}

// makeRoom drops the oldest messages that have been read. One that has not is never dropped.
func makeRoom(tx *store.Tx, s slip) error {
	limit, from := maxUnread, "this sender"
	if s.Share == strangers {
		limit, from = maxStrangersUnread, strangers
	}
	if unread, err := tally(tx, unreadPrefix+s.Share, 1, s.Size); err != nil {
		return err
	} else if unread.exceeds(limit) {
		return protocol.LimitReached("unread messages", time.Minute, "the recipient's inbox holds up to %d unread messages from %s, of %d MiB in all", limit.Count, from, limit.Bytes>>20)
	}
	held, err := tally(tx, inLoadKey, 1, s.Size)
	read, _, readErr := store.Load[int64](tx, readKey)
	for err = cmp.Or(err, readErr); err == nil && held.exceeds(maxBox); {
		var cursor int64
		var old slip
		if cursor, err = next(tx, oldestKey); err != nil {
			return err
		} else if cursor > read {
			return protocol.LimitReached("inbox", time.Minute, "the recipient's inbox is full of unread messages: it holds %d, of %d MiB in all", maxBox.Count, maxBox.Bytes>>20)
		} else if old, _, err = store.Load[slip](tx, slipPrefix+store.Number(cursor)); err != nil {
			return err
		}
		tx.Delete(slipPrefix + store.Number(cursor))
		tx.Delete(rawPrefix + store.Number(cursor))
		held, err = tally(tx, inLoadKey, -1, -old.Size)
	}
	return err
}

// A Reading picks messages of the inbox. The zero value picks the first of all.
type Reading struct {
	After  int64         // a cursor
	Unread bool          // and also after all that have been read
	Count  int           // at most so many; never more than 256
	Bytes  int           // stop at the message that passes so many; never more than 1 MiB
	Wait   time.Duration // if there are none, wait up to so long for one
}

// A Page is some of the inbox, oldest first.
type Page struct {
	Items  []Item `json:"items"`
	Cursor int64  `json:"cursor"` // the After of the next Reading
	More   bool   `json:"more"`
}

// Inbox returns messages as they were received. They then count as read, unless an earlier one
// does not, and may make room for new ones.
func (o *Office) Inbox(ctx context.Context, r Reading) (*Page, error) {
	if r.After < 0 || r.After > protocol.MaxInteger || r.Count < 0 || r.Bytes < 0 || r.Wait < 0 {
		return nil, protocol.Malformed.Errorf("a cursor, a count or a wait is negative or too large")
	}
	for over := time.After(r.Wait); ; {
		arrived := o.arrived.Next()
		page, err := o.read(r)
		if err != nil || len(page.Items) > 0 || r.Wait == 0 {
			return page, err
		}
		select {
		case <-arrived:
		case <-over:
			return page, nil
		case <-ctx.Done():
			return nil, protocol.ProblemOf(ctx.Err())
		case <-o.ctx.Done():
			return nil, work.ErrStopping()
		}
	}
}

func (o *Office) read(r Reading) (*Page, error) {
	const maxCount, maxBytes = 256, 1 << 20
	count, size := min(cmp.Or(r.Count, maxCount), maxCount), min(cmp.Or(r.Bytes, maxBytes), maxBytes)
	page := &Page{Cursor: r.After}
	var raws [][]byte
	// Update, so that nothing is shown that a crash could take back and bring again.
	err := o.config.Store.Update(func(tx *store.Tx) error {
		read, _, err := store.Load[int64](tx, readKey)
		last, _, lastErr := store.Load[int64](tx, inLastKey)
		if err = cmp.Or(err, lastErr); err != nil {
			return err
		} else if r.After > last {
			return protocol.NotFound.Errorf("the inbox has no cursor %d: its latest is %d", r.After, last)
		} else if r.Unread {
			page.Cursor = max(r.After, read)
		}
		for item, err := range tx.Scan(store.Range{Prefix: slipPrefix, From: store.Number(page.Cursor + 1)}) {
			var s slip
			if err = cmp.Or(err, item.Decode(&s)); err != nil {
				return err
			} else if page.More = len(raws) == count || size <= 0; page.More {
				break
			}
			raw, _, err := tx.Get(rawPrefix + item.Name)
			if err == nil && s.Cursor == read+1 {
				read++
				_, err = tally(tx, unreadPrefix+s.Share, -1, -s.Size)
				err = cmp.Or(err, tx.Save(readKey, read))
			}
			if err != nil {
				return err
			}
			raws, size, page.Cursor = append(raws, raw), size-s.Size, s.Cursor
			page.Items = append(page.Items, Item{Cursor: s.Cursor, Received: s.Received, Via: s.Via})
		}
		return nil
	})
	for i := 0; err == nil && i < len(raws); i++ {
		page.Items[i].Message, err = msg.Open(raws[i])
	}
	if err != nil {
		return nil, err
	}
	return page, nil
}

func (o *Office) anyoneKey() string { return "/mail/anyone/" + o.config.Network.ID() }

// TakesAnyone reports whether the node takes messages from strangers too, in its present network.
func (o *Office) TakesAnyone() (bool, error) {
	anyone, _, err := store.Load[bool](o.config.Store, o.anyoneKey())
	return anyone, err
}

// TakeAnyone sets that. Strangers still reach no device, and get no group's messages.
func (o *Office) TakeAnyone(anyone bool) error {
	return o.config.Store.Update(func(tx *store.Tx) error { return tx.Save(o.anyoneKey(), anyone) })
}
