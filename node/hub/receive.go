package hub

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/replay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// Receive handles one envelope that came by link, and returns the signed answer for the same
// link, if any. On a refusal, which it logs, it returns both the signed error and the problem.
// It does not wait for tasks or other devices: later envelopes go to the device's latest link.
// The caller must not change raw afterwards.
func (h *Hub) Receive(ctx context.Context, raw []byte, link Link) (answer []byte, err error) {
	m, err := h.open(raw)
	if err == nil {
		answer, err = h.receive(ctx, m, link)
	}
	if err != nil {
		return h.refuse(msg.IDOf(raw), m, err), err
	}
	return answer, nil
}

// Refuse logs what a transport itself refuses, and returns the error envelope for its msg_id.
func (h *Hub) Refuse(id string, cause error) []byte { return h.refuse(id, nil, cause) }

// refuse is given m if its signature was good.
func (h *Hub) refuse(id string, m *msg.Message, cause error) []byte {
	to := msg.Anyone
	if m != nil {
		to = m.Sender.Address()
	}
	h.logRefusal(id, to, cause)
	answer, _ := h.compose(msg.TypeError, to, refusal(id, cause)) // which is small and well formed
	return answer
}

func (h *Hub) logRefusal(id string, sender msg.Address, cause error) {
	h.log.Warn("the hub refused an envelope", "msg_id", id, "sender", sender,
		"kind", protocol.ProblemOf(cause).Kind(), "error", protocol.Printable(cause.Error(), 1000))
}

func refusal(id string, cause error) msg.Refusal {
	problem := protocol.ProblemOf(cause)
	if problem.Is(protocol.Internal) {
		problem = protocol.Internal.Errorf("the hub failed; its log has the cause")
	}
	problem.Detail = protocol.Printable(problem.Detail, 1000)
	return msg.Refusal{ReplyTo: id, Problem: problem}
}

// open checks all that needs no registry. It returns the message with an error too, if it was well signed.
func (h *Hub) open(raw []byte) (*msg.Message, error) {
	m, err := msg.Open(raw)
	if err != nil {
		return nil, err
	}
	switch mine := m.Recipient == h.DID().Address(); {
	case m.Sender == h.DID():
		return m, protocol.Mismatch.Errorf("the envelope is the hub's own")
	case m.Recipient == msg.Anyone,
		!mine && msg.IsReserved(m.Type) && m.Type != msg.TypeTaskRequest && m.Type != msg.TypeTaskCancel && m.Type != msg.TypeAck:
		return m, protocol.Mismatch.Errorf("the %s is for %s, and this hub is %s", m.Type, m.Recipient, h.DID())
	}
	return m, m.Fresh(time.Now())
}

func (h *Hub) receive(ctx context.Context, m *msg.Message, link Link) ([]byte, error) {
	s, err := h.enter()
	if err != nil {
		return nil, err
	}
	defer s.work.Done()
	typ, payload, err := h.handle(ctx, s, m, link)
	if err != nil || payload == nil {
		return nil, err
	}
	return h.compose(typ, m.Sender.Address(), payload)
}

// handle returns the type and payload of the answer. With no payload there is none.
func (h *Hub) handle(ctx context.Context, s *stay, m *msg.Message, link Link) (_ string, payload any, err error) {
	if m.Type == msg.TypeResponse {
		payload, err = h.greet(s, m, link)
		return msg.TypeAck, payload, err
	} else if err := h.checkSocket(m, link); err != nil {
		return "", nil, err
	} else if m.Type == msg.TypeRegister {
		payload, err = h.register(s, m, link)
		return msg.TypeAck, payload, err
	}
	d, approved, err := h.admit(m, link)
	if err != nil {
		return "", nil, err
	}
	switch {
	case m.Type == msg.TypeTaskRequest:
		return h.submit(ctx, s, d, approved, m, link)
	case m.Type == msg.TypeHeartbeat:
		payload, err = h.heartbeat(s, d, m, link)
	case m.Type == msg.TypeDiscover:
		payload, err = h.discover(s, d, approved, m, link)
	case m.Type == msg.TypeTaskCancel:
		payload, err = h.cancel(ctx, s, d, m, link)
	case isAnswer(m.Type):
		payload, err = h.answer(s, d, m, link)
	case msg.IsReserved(m.Type):
		err = protocol.WrongType.Errorf("the hub does not take a %s this way", m.Type)
	default:
		payload, err = h.relay(ctx, s, d, m, link)
	}
	return msg.TypeAck, payload, err
}

// admit returns the device that sent m, if it may send that. Only a heartbeat needs no approval.
func (h *Hub) admit(m *msg.Message, link Link) (*device, *Declaration, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.devices[m.Sender]
	switch {
	case d == nil || d.approved == nil && !d.denied.IsZero() && !d.isDenied():
		return nil, nil, protocol.Unauthorized.Errorf("%s is not registered with this hub", m.Sender).WithHint("send a register")
	case d.approved == nil && !d.denied.IsZero():
		return nil, nil, errDenied()
	case d.approved == nil && m.Type != msg.TypeHeartbeat:
		return nil, nil, protocol.Forbidden.Errorf("the device %q waits for the operator's approval", d.name()).
			WithHint("the operator sees it in `souk approvals`")
	}
	return d, d.approved, checkTransport(d.declared(), link)
}

// remember writes an envelope down, and counts it against a rate. A replay is refused first,
// so that whoever overhears a device cannot use up its rate.
func remember(tx *store.Tx, memory *replay.Memory, m *msg.Message, pace *rate.Limiter) error {
	if _, err := memory.Admit(tx, m); err != nil {
		return err
	} else if !pace.Allow() {
		return protocol.LimitReached("device_envelopes", time.Second, "this device may send %v envelopes a second", pace.Limit())
	}
	return nil
}

// note refuses a replay of what does no harm if an approved device sends it twice.
func (h *Hub) note(s *stay, d *device, m *msg.Message, link Link) error {
	err := h.config.Store.UpdateLazily(func(tx *store.Tx) error { return remember(tx, h.asked, m, d.allowed) })
	if err == nil {
		h.heard(s, d, link)
	}
	return err
}

// heartbeat tells a replay by its date alone, so that it writes nothing.
func (h *Hub) heartbeat(s *stay, d *device, m *msg.Message, link Link) (any, error) {
	h.mu.Lock()
	later, standing := m.CreatedAt > d.beat, d.standing(m.ID)
	d.beat = max(d.beat, m.CreatedAt)
	h.mu.Unlock()
	if !later {
		return nil, protocol.Replay.Errorf("the heartbeat %q is a replay, or is dated no later than the last", m.ID).
			WithHint("if the clock was set back, register again")
	}
	h.heard(s, d, link)
	return standing, nil
}

// requestKey names one of a device's tasks or messages.
func requestKey(did msg.DID, id string) string { return string(did) + "/" + id }

// An ending is how a task or a message came to be over: finished, or else the kind of
// problem that it was rejected with.
type ending string

const finished ending = "finished"

// order admits a task or a message, and returns its ending if it is over already.
func (h *Hub) order(tx *store.Tx, d *device, m *msg.Message) (ending, error) {
	if err := remember(tx, h.orders, m, d.allowed); err != nil {
		return "", err
	}
	key := requestKey(m.Sender, m.ID)
	how, over, err := h.done.Get(tx, h.config.Store.Uptime(), key)
	if !over {
		return "", err
	}
	ended := ending(how)
	return ended, h.finish(tx, key, ended) // for as long as the id is kept
}

func (h *Hub) finish(tx *store.Tx, key string, how ending) error {
	return h.done.Put(tx, h.config.Store.Uptime(), key, []byte(how))
}
