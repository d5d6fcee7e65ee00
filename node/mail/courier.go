package mail

import (
	"cmp"
	"context"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A courier delivers one queue, a message at a time, and lives for as long as that has any.
type courier struct {
	queue   string
	node    protocol.Key // that the recipient may be
	bell    work.Bell
	swept   time.Time
	trouble *protocol.Problem // of the latest attempt. Office.mu guards it
}

// resume starts a courier for each queue in the store.
func (o *Office) resume() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for item, err := range o.config.Store.Scan(store.Range{Prefix: queuedPrefix}) {
		var e *entry
		if err == nil {
			e, err = o.head(item.Name, 0)
		}
		if err != nil {
			return err
		} else if e != nil {
			o.start(e)
		}
	}
	return nil
}

// start has a queued entry's courier try now, and logs one that failed. It needs o.mu.
func (o *Office) start(e *entry) {
	if e.State == Failed {
		o.config.Log.Warn("gave up a message", "msg_id", e.ID, "recipient", e.Recipient, "err", e.Problem)
	}
	c := o.couriers[e.queue()]
	if c == nil && e.State == Queued {
		c = &courier{queue: e.queue(), bell: work.NewBell(), swept: time.Now()}
		c.node, _ = e.Recipient.Key()
		o.couriers[c.queue] = c
		o.tasks.Go(func() {
			ctx, retire := context.WithCancel(o.ctx)
			defer retire()
			work.Persist(ctx, c.bell, func() bool { return o.round(ctx, c, retire) })
		})
	}
	if c != nil && e.State != Delivered {
		c.bell.Ring()
	}
}

// wake has the couriers try now that a peer can help: its own and, if it is a hub, those of devices.
func (o *Office) wake(peer protocol.Key) {
	box := o.directory.of(peer)
	o.wakeWhere(func(c *courier) bool { return c.node == peer || box != nil && box.Hub })
}

func (o *Office) wakeWhere(helped func(*courier) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.couriers {
		if helped(c) {
			c.bell.Ring()
		}
	}
}

func (o *Office) troubleOf(queue string) *protocol.Problem {
	o.mu.Lock()
	defer o.mu.Unlock()
	if c := o.couriers[queue]; c != nil {
		return c.trouble
	}
	return nil
}

// head returns a queue's first entry from a letter on, or nil.
func (o *Office) head(queue string, from int64) (*entry, error) {
	for item, err := range o.config.Store.Scan(store.Range{Prefix: queuePrefix + queue + "/", From: store.Number(from)}) {
		e := new(entry)
		return e, cmp.Or(err, item.Decode(e))
	}
	return nil, nil
}

// round delivers until the queue is empty, and then retires the courier, or until an attempt fails.
func (o *Office) round(ctx context.Context, c *courier, retire func()) (done bool) {
	for from := int64(0); ctx.Err() == nil; {
		e, err := o.head(c.queue, from)
		if err != nil {
			o.config.Log.Warn("cannot read the outbox", "err", err)
			return false
		} else if e == nil && from > 0 { // a hub's answer may have put an earlier letter in
			from = 0
			continue
		} else if e == nil {
			if o.retire(c) {
				retire()
			}
			return ctx.Err() != nil
		}
		if err = o.attempt(ctx, e); ctx.Err() == nil {
			o.noteTrouble(c, protocol.ProblemOf(err))
		}
		if err != nil {
			o.config.Log.Debug("a message is not delivered yet", "msg_id", e.ID, "queue", c.queue, "err", err)
			o.sweep(c)
			return false
		}
		from = e.Letter + 1
	}
	return true
}

// retire forgets a courier if its queue is empty. Whoever adds to that later starts another.
func (o *Office) retire(c *courier) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, queued, err := o.config.Store.Get(queuedPrefix + c.queue)
	if err == nil && !queued {
		delete(o.couriers, c.queue)
	}
	return err == nil && !queued
}

func (o *Office) noteTrouble(c *courier, trouble *protocol.Problem) {
	defer o.advanced.Fire()
	o.mu.Lock()
	defer o.mu.Unlock()
	c.trouble = trouble
	for _, report := range o.reports {
		for i := range report.Deliveries {
			if d := &report.Deliveries[i]; d.State == Queued && d.queue() == c.queue {
				d.Problem = trouble
			}
		}
	}
}

// sweep gives up what has lapsed behind a message that is stuck.
func (o *Office) sweep(c *courier) {
	if time.Since(c.swept) < time.Minute {
		return
	}
	c.swept = time.Now()
	if _, err := o.drop(queuePrefix+c.queue+"/", func(e *entry) *protocol.Problem { return e.lapse(o.config.Store.Uptime()) }); err != nil {
		o.config.Log.Warn("cannot clear the outbox of expired messages", "err", err)
	}
}

// attempt tries an entry once. Unless it returns an error, the entry has ended.
func (o *Office) attempt(ctx context.Context, e *entry) (err error) {
	var devices []*entry
	if e.Problem = e.lapse(o.config.Store.Uptime()); e.Problem == nil {
		devices, err = o.deliver(ctx, e)
		if e.Problem = protocol.ProblemOf(err); err != nil && !isFinal(e.Problem, e.To) {
			return err
		}
	}
	if e.State = Delivered; e.Problem != nil {
		e.State = Failed
	}
	return o.settle([]*entry{e}, devices)
}

// deliver signs an entry's message afresh and hands it over. For a hub's devices it returns their entries.
func (o *Office) deliver(ctx context.Context, e *entry) (devices []*entry, _ error) {
	t := target{did: e.Recipient, hub: e.Hub, own: e.Own, devices: e.Devices, strangers: e.Strangers}
	if t.devices {
		behind, err := o.devicesAt(ctx, t, e.To)
		for _, device := range behind {
			devices = append(devices, e.at(device))
		}
		return devices, err
	}
	payload, found, err := o.config.Store.Get(payloadPrefix + store.Number(e.Letter))
	if err != nil {
		return nil, err
	} else if !found {
		return nil, protocol.Cancelled.Errorf("it was cancelled")
	}
	body := msg.Body{ID: e.ID, Type: e.Type, Recipient: e.To, Payload: payload}
	if !e.Expires.IsZero() {
		body.ExpiresIn = seconds(max(1, time.Until(e.Expires)))
	}
	m, err := o.signer.Sign(body)
	if err != nil {
		return nil, err
	}
	return nil, o.carry(ctx, t, m)
}

// isFinal reports whether a refusal would only come again. A wrong clock can be set, a full
// inbox read, and a device that no hub has yet approved.
func isFinal(p *protocol.Problem, to msg.Address) bool {
	switch p.Kind() {
	case protocol.Forbidden, protocol.Unauthorized, protocol.Malformed, protocol.WrongType, protocol.BadSignature,
		protocol.TooLarge, protocol.Mismatch, protocol.Conflict, protocol.Replay, protocol.InvalidParams:
		return true
	}
	_, isGroup := to.Group()
	return isGroup && p.Kind() == protocol.NotFound
}
