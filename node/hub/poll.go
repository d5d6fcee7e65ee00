package hub

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A mailbox holds envelopes until a device on HTTP polls. Whatever matters is put there again
// until it is answered, so a poll that is lost, or overheard and sent first, loses nothing.
type mailbox struct {
	filled work.Signal
	mu     sync.Mutex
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
	b.held = slices.DeleteFunc(b.held, func(e held) bool { return e.id == id || time.Since(e.at) > Timeout })
	size := len(raw)
	for _, e := range b.held {
		size += len(e.raw)
	}
	if len(b.held) >= maxHeld || size > maxHeldBytes {
		return protocol.LimitReached("held_envelopes", time.Second, "at most %d envelopes, of %d bytes in all, wait for a device's poll", maxHeld, maxHeldBytes)
	}
	b.held = append(b.held, held{id, raw, time.Now()})
	b.filled.Fire()
	return nil
}

// withdraw takes back an envelope that nobody waits for an answer to any more.
func (b *mailbox) withdraw(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = slices.DeleteFunc(b.held, func(e held) bool { return e.id == id })
}

func (b *mailbox) take() [][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := [][]byte{}
	for _, e := range b.held {
		if time.Since(e.at) <= Timeout {
			all = append(all, e.raw)
		}
	}
	b.held = nil
	return all
}

// Poll takes a signed poll, and waits for what is for its device, up to MaxPollWait. On a
// refusal, which it logs, it returns the problem, and the error envelope alone in the list.
func (h *Hub) Poll(ctx context.Context, raw []byte) ([][]byte, error) {
	m, err := h.open(raw)
	var waiting [][]byte
	if err == nil {
		waiting, err = h.poll(ctx, m)
	}
	if err != nil {
		return [][]byte{h.refuse(raw, m, err)}, err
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
	}{MaxPollWait.Seconds()}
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
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(max(request.Wait, 0), MaxPollWait.Seconds())*float64(time.Second)))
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
