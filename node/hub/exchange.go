package hub

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// keptAnswers is how many of a device's answers are told from their replays. The replay of
// an older one finds its exchange over, or says again what was said.
const keptAnswers = 32

type exchangeKey struct {
	device *device
	id     string
}

// An exchange is an envelope that was sent to a device, and what it has answered. Hub.mu guards it.
type exchange struct {
	exchangeKey
	changed  work.Bell
	accepted bool
	progress *msg.Message // the latest, until it is taken
	last     *msg.Message // the answer that ends it
	typ      string       // of the envelope
}

func (x *exchange) isTask() bool { return x.typ == msg.TypeTaskRequest }

// expect starts an exchange, which must be ended with end.
func (h *Hub) expect(d *device, id, typ string) (*exchange, error) {
	x := &exchange{exchangeKey: exchangeKey{d, id}, changed: work.NewBell(), typ: typ}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.exchanges[x.exchangeKey] != nil {
		return nil, protocol.Unreachable.Errorf("the device has yet to answer another envelope with the msg_id %q", id)
	}
	h.exchanges[x.exchangeKey] = x
	return x, nil
}

func (h *Hub) end(x *exchange) {
	x.device.box.withdraw(x.id)
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.exchanges, x.exchangeKey)
}

func isAnswer(typ string) bool {
	switch typ {
	case msg.TypeAck, msg.TypeError, msg.TypeTaskAccept, msg.TypeTaskReject, msg.TypeTaskProgress, msg.TypeTaskResult:
		return true
	}
	return false
}

// answer gives a device's answer to whoever waits for it. If nobody does, a result is
// acknowledged all the same, so that the device stops sending it.
func (h *Hub) answer(s *stay, d *device, m *msg.Message, link Link) (any, error) {
	var reply msg.Reply
	var whole any = &reply
	switch m.Type { // so that the device learns of a fault while it can mend it
	case msg.TypeTaskResult:
		whole = new(msg.TaskResult)
	case msg.TypeTaskProgress:
		whole = new(msg.TaskProgress)
	case msg.TypeTaskReject, msg.TypeError:
		whole = new(msg.Refusal)
	}
	if err := m.Decode(whole); err != nil {
		return nil, err
	} else if m.Decode(&reply); reply.ReplyTo == "" {
		return nil, protocol.Malformed.Errorf("the %s has no reply_to", m.Type)
	}
	digest := protocol.Derive("device's answer", m.ID, m.Type, reply.ReplyTo, m.Created().UTC().String())
	hash := binary.BigEndian.Uint64(digest[:])

	h.mu.Lock()
	replayed, x := slices.Contains(d.answers, hash), h.exchanges[exchangeKey{d, reply.ReplyTo}]
	if !replayed {
		d.answers = append(d.answers[max(0, len(d.answers)-keptAnswers+1):], hash)
		if x != nil {
			x.take(m)
		}
	}
	h.mu.Unlock()
	if replayed {
		return nil, protocol.Replay.Errorf("the %s %q is a replay: this very envelope has come before", m.Type, m.ID)
	} else if x != nil { // or else nothing shows that it is new
		h.heard(s, d, link)
	}
	if m.Type == msg.TypeTaskResult || m.Type == msg.TypeTaskReject {
		return msg.Reply{ReplyTo: m.ID}, nil
	}
	return nil, nil
}

func (x *exchange) take(m *msg.Message) {
	switch {
	case x.typ == msg.TypeTaskResult && m.Type != msg.TypeAck: // it has not got the result yet
	case m.Type == msg.TypeTaskProgress:
		x.accepted, x.progress = true, m
	case m.Type == msg.TypeTaskAccept, m.Type == msg.TypeAck && x.isTask():
		x.accepted = true
	case m.Type == msg.TypeError && x.isTask() && x.accepted: // about a retry, and not the task
	case x.last == nil:
		x.last = m
	}
	x.changed.Ring()
}

// A letter is something of the hub's own that a device must answer.
type letter struct {
	id, typ string
	// sign returns the envelope for one try. It is not called while the device is offline.
	sign func() (*msg.Message, error)
	// progress is set for a task.
	progress func(*msg.Message)
	// sent says that a try may have reached the device.
	sent bool
}

var errOffline = errors.New("the device is offline")

// post sends a letter until the device answers it, and returns the answer that ends the
// exchange. A task that was never sent fails with errOffline once the device is.
func (h *Hub) post(ctx context.Context, d *device, l *letter) (*msg.Message, error) {
	x, err := h.expect(d, l.id, l.typ)
	if err != nil {
		return nil, err
	}
	defer h.end(x)
	retry := time.NewTimer(lastRetry)
	defer retry.Stop()
	var back <-chan struct{}
	for due, wait := true, firstRetry; ; {
		if due {
			back = d.back.Next()
		}
		h.mu.Lock()
		accepted, progress, last, online := x.accepted, x.progress, x.last, d.online()
		linked := d.link != nil || d.declared().Endpoint.Protocol == overHTTP
		x.progress = nil
		h.mu.Unlock()
		if progress != nil && l.progress != nil {
			l.progress(progress)
		}
		switch {
		case last != nil:
			return last, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !online && !l.sent && x.isTask():
			return nil, errOffline
		case due && !accepted && online && linked:
			m, err := l.sign()
			if err != nil {
				return nil, err
			}
			l.sent = true
			err = h.send(ctx, d, l.id, m.Bytes())
			h.log.Debug("the hub sent an envelope", "msg_id", l.id, "type", l.typ, "did", d.did, "error", err)
			retry.Reset(wait)
			wait = min(2*wait, lastRetry)
		case due && !accepted && online:
			retry.Reset(firstRetry) // to see it go offline
		}
		select {
		case <-x.changed:
			due = false
		case <-retry.C:
			due = true
		case <-back:
			due, wait = true, firstRetry
		case <-ctx.Done():
		case <-d.ctx.Done():
			if !l.sent {
				return nil, errOffline
			}
			return nil, protocol.Unreachable.Errorf("the device was removed")
		}
	}
}
