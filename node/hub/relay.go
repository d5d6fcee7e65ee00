package hub

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// relay passes on a device's message. One for the hub's own inbox is answered at once, and any other later.
func (h *Hub) relay(ctx context.Context, s *stay, d *device, m *msg.Message, link Link) (any, error) {
	// The place is taken first, so that a retry finds the message either under way or over.
	key := requestKey(d.did, m.ID)
	h.mu.Lock()
	underWay, full := h.relaying[key], d.relaying >= maxRelaying || len(h.relaying) >= maxRelayingInAll
	if !underWay && !full {
		h.relaying[key] = true
		d.relaying++
	}
	h.mu.Unlock()
	if !underWay && full {
		return nil, protocol.LimitReached("device_messages", time.Second,
			"the hub passes on at most %d messages at once for a device, and %d for all", maxRelaying, maxRelayingInAll)
	}
	release := func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !underWay {
			delete(h.relaying, key)
			d.relaying--
		}
	}
	var ended ending
	err := h.config.Store.UpdateLazily(func(tx *store.Tx) (err error) {
		ended, err = h.order(tx, d, m)
		return err
	})
	if err == nil {
		h.heard(s, d, link)
	}
	ack := msg.Reply{ReplyTo: m.ID}
	pass := func(ctx context.Context) error {
		defer release()
		ctx, cancel := context.WithTimeout(ctx, relayWait)
		defer cancel()
		if err := s.Mail.Relay(ctx, m); err != nil {
			return err
		}
		return h.config.Store.UpdateLazily(func(tx *store.Tx) error { return h.finish(tx, key, finished) })
	}
	switch {
	case err != nil || ended != "":
		release()
		return ack, err
	case underWay:
		return nil, nil
	case m.Recipient == h.DID().Address():
		return ack, pass(ctx)
	case !s.work.Enter():
		release()
		return nil, errAway()
	}
	go func() {
		defer s.work.Done()
		if err := pass(s.ctx); err == nil {
			h.tell(s.ctx, d, msg.TypeAck, ack)
		} else if s.ctx.Err() == nil {
			h.logRefusal(m.ID, m.Sender.Address(), err)
			h.tell(s.ctx, d, msg.TypeError, refusal(m.ID, err))
		}
	}()
	return nil, nil
}

// branch is the hub as mail.Branch.
type branch struct{ hub *Hub }

func (b branch) Has(did msg.DID) bool {
	_, approved := b.hub.find(did)
	return approved != nil
}

func (b branch) Registration(did msg.DID) (signed []byte, err error) {
	signed, _, err = b.hub.config.Store.Get(signedPrefix + string(did))
	return signed, err
}

func (b branch) Groups() []string { return b.hub.groups(nil) }

// groups returns those of the approved devices, and of one more declaration, which may be nil.
func (h *Hub) groups(with *Declaration) []string {
	names := map[string]bool{}
	note := func(d *Declaration) {
		for _, name := range d.Groups {
			names[name] = true
		}
	}
	if with != nil {
		note(with)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range h.devices {
		if d.approved != nil {
			note(d.approved)
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (b branch) InGroup(name string) (in []msg.DID) {
	b.hub.mu.Lock()
	defer b.hub.mu.Unlock()
	for did, d := range b.hub.devices {
		if d.approved != nil && slices.Contains(d.approved.Groups, name) {
			in = append(in, did)
		}
	}
	slices.Sort(in)
	return in
}

// Deliver sends a message once: only its sender can sign a retry.
func (b branch) Deliver(ctx context.Context, to msg.DID, m *msg.Message) error {
	h := b.hub
	d, approved := h.find(to)
	if approved == nil {
		return protocol.NotFound.Errorf("%s is no approved device of this hub", to)
	} else if msg.IsReserved(m.Type) { // or a sender could get round the grants
		return protocol.WrongType.Errorf("a %s cannot be sent to a device as a message", m.Type)
	}
	ctx, cancel := context.WithTimeout(ctx, ackWait)
	defer cancel()
	silent := protocol.Unreachable.Errorf("the device %q did not acknowledge the message", approved.Agent.Name)
	// An ack names only the msg_id, which two senders may share.
	done, err := h.turns.Take(ctx, "to "+requestKey(to, m.ID))
	if err != nil {
		return silent
	}
	defer done()
	x, err := h.expect(d, m.ID, m.Type)
	if err != nil {
		return err
	}
	defer h.end(x)
	back := d.back.Next()
	if err := h.send(ctx, d, m.ID, m.Bytes()); err != nil {
		return protocol.Unreachable.Errorf("%v", err)
	}
	for {
		select {
		case <-x.changed:
		case <-back: // on a new link, which the message did not take
			back = d.back.Next()
			h.send(ctx, d, m.ID, m.Bytes()) // if this fails, the wait ends in silence
		case <-ctx.Done():
			return silent
		}
		h.mu.Lock()
		last := x.last
		h.mu.Unlock()
		if last != nil && last.Type == msg.TypeAck {
			return nil
		} else if last != nil {
			var refused msg.Refusal
			last.Decode(&refused) // Hub.answer has tried it
			return refused.Err()
		}
	}
}
