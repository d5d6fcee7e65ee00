package device

import (
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// acceptAfter is how long a task runs before the device says that it has it.
const acceptAfter = 100 * time.Millisecond

// A memory holds what was handled in the last 10 to 20 minutes, with the way to stop it.
type memory struct {
	recent, older map[string]context.CancelFunc
	since         time.Time
}

func (m *memory) find(id string) context.CancelFunc {
	if stop := m.recent[id]; stop != nil {
		return stop
	}
	return m.older[id]
}

// first notes an envelope, and reports whether it is new.
func (d *Device) first(m *msg.Message, stop context.CancelFunc) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	h, id := &d.handled, string(m.Sender)+m.ID
	if time.Since(h.since) > 2*msg.Window {
		*h = memory{map[string]context.CancelFunc{}, h.recent, time.Now()}
	}
	if earlier := h.find(id); earlier != nil {
		h.recent[id] = earlier
		return false
	}
	h.recent[id] = stop
	return true
}

func (d *Device) receive(s *session, raw []byte) {
	hub := d.Hub()
	m, err := msg.Open(raw)
	if err != nil || m.Fresh(d.now()) != nil || !d.isFor(m) || msg.IsReserved(m.Type) && m.Sender != hub {
		return
	}
	reply := func(typ string) { d.send(s, "", typ, hub.Address(), msg.Reply{ReplyTo: m.ID}) }
	if !msg.IsReserved(m.Type) {
		if d.first(m, func() {}) && d.config.Message != nil {
			d.config.Message(m)
		}
		reply(msg.TypeAck)
		return
	}
	var answer struct {
		ReplyTo string `json:"reply_to"`
		Status  string `json:"status"`
	}
	m.Decode(&answer)
	if m.Type == msg.TypeAck && answer.Status != "" {
		d.change(func() { d.status = answer.Status })
	}
	d.mu.Lock()
	asker, stop := d.asked[answer.ReplyTo], d.handled.find(string(hub)+answer.ReplyTo)
	d.mu.Unlock()

	switch m.Type {
	case msg.TypeTaskRequest:
		ctx, stop := context.WithCancel(d.life)
		if !d.first(m, stop) {
			stop()
			reply(msg.TypeTaskAccept)
			return
		}
		d.running.Go(func() {
			defer stop()
			slow := time.AfterFunc(acceptAfter, func() { reply(msg.TypeTaskAccept) })
			result := d.run(ctx, m)
			slow.Stop()
			d.Ask(ctx, msg.TypeTaskResult, hub.Address(), result)
		})
	case msg.TypeTaskCancel:
		if stop != nil {
			stop()
		}
		reply(msg.TypeAck)
	case msg.TypeTaskProgress:
	default:
		select {
		case asker <- m:
		default:
		}
		if m.Type == msg.TypeTaskResult {
			reply(msg.TypeAck)
		}
	}
}

func (d *Device) isFor(m *msg.Message) bool {
	return m.Recipient == d.DID().Address() || m.Recipient == msg.Anyone && m.Type == msg.TypeError ||
		slices.ContainsFunc(d.config.Groups, func(name string) bool {
			group, _ := msg.Group(name)
			return group == m.Recipient
		})
}

func (d *Device) run(ctx context.Context, m *msg.Message) msg.TaskResult {
	var request msg.TaskRequest
	m.Decode(&request)
	result := msg.TaskResult{ReplyTo: m.ID}
	i := slices.IndexFunc(d.config.Capabilities, func(c Capability) bool { return c.ID == request.Capability })
	if i < 0 {
		result.Problem = protocol.NotFound.Errorf("the device has no capability %q", request.Capability)
		return result
	}
	value, err := d.config.Capabilities[i].Run(ctx, request.Params)
	if err == nil {
		result.Result, err = json.Marshal(value)
	}
	if err != nil {
		result.Problem = protocol.ToolFailed.Errorf("%v", err)
	}
	return result
}
