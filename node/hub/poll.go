package hub

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A mailbox holds envelopes until a device on HTTP polls. Whatever matters is put there again
// until it is answered, so a poll that is lost, or overheard and sent first, loses nothing.
type mailbox struct {
	total  *atomic.Int64 // the bytes in all of a hub's
	filled work.Signal
	mu     sync.Mutex
	closed bool
	held   []held
}

type held struct {
	id  string
	raw []byte
	at  time.Time
}

func (b *mailbox) put(id string, raw []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return protocol.Unreachable.Errorf("the device was removed")
	}
	b.drop(func(e held) bool { return e.id == id })
	size := len(raw)
	for _, e := range b.held {
		size += len(e.raw)
	}
	if len(b.held) >= maxHeld || size > maxHeldBytes {
		return protocol.LimitReached("held_envelopes", time.Second, "at most %d envelopes, of %d bytes in all, wait for a device's poll", maxHeld, maxHeldBytes)
	} else if b.total.Add(int64(len(raw))) > maxHeldInAll {
		b.total.Add(-int64(len(raw)))
		return protocol.LimitReached("held_bytes", time.Second, "at most %d MiB wait for the polls of all devices", maxHeldInAll>>20)
	}
	b.held = append(b.held, held{id, raw, time.Now()})
	b.filled.Fire()
	return nil
}

// drop removes what is unwanted, and first what is stale. b.mu must be held.
func (b *mailbox) drop(unwanted func(held) bool) {
	b.held = slices.DeleteFunc(b.held, func(e held) bool {
		gone := time.Since(e.at) > onlineFor || unwanted(e)
		if gone {
			b.total.Add(-int64(len(e.raw)))
		}
		return gone
	})
}

// withdraw takes back an envelope that nobody waits for an answer to any more, and any that is stale.
func (b *mailbox) withdraw(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(func(e held) bool { return e.id == id })
}

func (b *mailbox) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.drop(func(held) bool { return true })
}

func (b *mailbox) take() [][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := [][]byte{}
	b.drop(func(e held) bool {
		all = append(all, e.raw)
		return true
	})
	return all
}

// Poll takes a signed poll, and waits for what is for its device, up to maxPollWait. On a
// refusal, which it logs, it returns the problem, and the error envelope alone in the list.
func (h *Hub) Poll(ctx context.Context, raw []byte) ([][]byte, error) {
	m, err := h.open(raw)
	var waiting [][]byte
	if err == nil {
		waiting, err = h.poll(ctx, m)
	}
	if err != nil {
		return [][]byte{h.refuse(msg.IDOf(raw), m, err)}, err
	}
	return waiting, nil
}

func (h *Hub) poll(ctx context.Context, m *msg.Message) ([][]byte, error) {
	s, err := h.enter()
	if err != nil {
		return nil, err
	}
	defer s.work.Done()
	request := struct {
		Wait float64 `json:"wait"`
	}{maxPollWait.Seconds()}
	if m.Type != msg.TypePoll {
		return nil, protocol.WrongType.Errorf("this takes a %s, not a %s", msg.TypePoll, m.Type)
	} else if err := m.Decode(&request); err != nil {
		return nil, err
	}
	d, approved, err := h.admit(m, nil)
	if err != nil {
		return nil, err
	} else if approved.Endpoint.Protocol != overHTTP {
		return nil, protocol.Mismatch.Errorf("a device whose endpoint.protocol is %s cannot poll", approved.Endpoint.Protocol)
	} else if err := h.note(s, d, m, nil); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(max(request.Wait, 0), maxPollWait.Seconds())*float64(time.Second)))
	defer cancel()
	for {
		filled := d.box.filled.Next()
		if waiting := d.box.take(); len(waiting) > 0 {
			return waiting, nil
		}
		select {
		case <-filled:
			continue
		case <-ctx.Done():
		case <-s.ctx.Done():
		case <-d.ctx.Done():
		}
		return [][]byte{}, nil
	}
}
