package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

// requestLife is the expires_in of a task_request, so that a broker that kept one does not
// start a task long after its caller has left.
const requestLife = 60

// A handler serves a capability by sending its device a task.
type handler struct {
	hub        *Hub
	device     *device
	capability string
}

func (c handler) ServeTool(ctx context.Context, w tool.Writer, r *tool.Request) error {
	h, d := c.hub, c.device
	request, err := c.request(ctx, r)
	if err != nil {
		return err
	}
	l := &letter{id: msg.NewID(), typ: msg.TypeTaskRequest}
	l.sign = func() (*msg.Message, error) {
		m, err := h.signWhole(d, l, requestLife, &request)
		if errors.Is(err, protocol.TooLarge) && request.Text != nil { // escapes made it grow
			request.Text, request.Data = nil, request.Body()
			m, err = h.signWhole(d, l, requestLife, &request)
		}
		if err != nil {
			return nil, &tool.Error{Request: true, Message: "it cannot be sent to the device: " + err.Error()}
		}
		return m, nil
	}
	l.progress = func(m *msg.Message) {
		var progress msg.TaskProgress
		m.Decode(&progress) // Hub.answer has tried it
		w.Progress(progress.Progress)
	}
	h.log.Debug("a call goes to a device", "call", r.ID, "msg_id", l.id, "tool", r.Tool)

	answer, err := h.post(ctx, d, l)
	switch {
	case errors.Is(err, errOffline):
		return fmt.Errorf("%w: %w", tool.ErrDown, err)
	case errors.Is(err, protocol.Unreachable):
		return tool.Errorf("%v", err)
	case err != nil:
		if l.sent {
			h.callOff(d, l.id)
		}
		return fmt.Errorf("msg_id %s: %w", l.id, err)
	}
	var result msg.TaskResult // a Refusal is part of one
	if err := answer.Decode(&result); err != nil {
		return err
	}
	if answer.Type != msg.TypeTaskResult || result.Problem != nil {
		problem := msg.Refusal{Problem: result.Problem}.Err()
		told := &tool.Error{Message: problem.Error(), Request: problem.Is(protocol.InvalidParams)}
		return fmt.Errorf("%s for msg_id %s: %w", answer.Type, l.id, told)
	}
	output, contentType := result.Output()
	if contentType != "" {
		w.SetContentType(contentType)
	}
	_, err = w.Write(output)
	return err
}

func (c handler) request(ctx context.Context, r *tool.Request) (msg.TaskRequest, error) {
	request := msg.TaskRequest{Capability: c.capability, Params: r.Params, ContentType: r.ContentType}
	if r.HasBody {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxContent+1))
		if err != nil {
			return request, err
		} else if len(body) > maxContent {
			return request, &tool.Error{Request: true, Message: fmt.Sprintf("a device takes a body of at most %d bytes", maxContent)}
		}
		request.SetBody(body)
	}
	if deadline, bounded := ctx.Deadline(); bounded {
		request.ExecuteTimeout = max(1, math.Ceil(time.Until(deadline).Seconds()))
	}
	return request, nil
}

// signWhole signs one try of a letter.
func (h *Hub) signWhole(d *device, l *letter, expiresIn int64, payload any) (*msg.Message, error) {
	encoded, err := json.Marshal(payload)
	m, signErr := h.signer.Sign(msg.Body{ID: l.id, Type: l.typ, Recipient: d.did.Address(), Payload: encoded, ExpiresIn: expiresIn})
	return m, cmp.Or(err, signErr)
}

// callOff tells a device, in the background, that nobody waits for a task any more.
func (h *Hub) callOff(d *device, id string) {
	s := h.stay.Load()
	if s == nil {
		return
	}
	s.work.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, onlineFor)
		defer cancel()
		l := &letter{id: msg.NewID(), typ: msg.TypeTaskCancel}
		l.sign = func() (*msg.Message, error) { return h.signWhole(d, l, 0, msg.Reply{ReplyTo: id}) }
		h.post(ctx, d, l) // if it never hears, its result is acknowledged and dropped
	})
}
