package device

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// Ask sends an envelope, such as a message, until the hub has answered or refused it. With no address it is for the hub.
func (d *Device) Ask(ctx context.Context, typ string, to msg.Address, payload any) (*msg.Message, error) {
	return d.ask(ctx, nil, typ, to, payload)
}

// Task has the hub, another device or a node run a task, and waits for its result.
func (d *Device) Task(ctx context.Context, to msg.DID, request msg.TaskRequest) (*msg.TaskResult, error) {
	request.Provider = to
	answer, err := d.Ask(ctx, msg.TypeTaskRequest, "", request)
	if err != nil {
		return nil, err
	}
	result := new(msg.TaskResult)
	if err := answer.Decode(result); err != nil {
		return nil, err
	} else if result.Problem != nil {
		return result, result.Problem
	}
	return result, nil
}

// ask uses only the session given, or with nil whichever there is at each try.
func (d *Device) ask(ctx context.Context, only *session, typ string, to msg.Address, payload any) (*msg.Message, error) {
	id, answers := msg.NewID(), make(chan *msg.Message, 8)
	d.mu.Lock()
	d.asked[id] = answers
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.asked, id)
	}()

	retry, pause := time.NewTimer(0), time.Second
	defer retry.Stop()
	for accepted := false; ; {
		select {
		case <-retry.C:
			s, err := only, error(nil)
			if s == nil {
				s, err = d.await(ctx, func() bool { return true })
			}
			if err == nil {
				err = d.send(s, id, typ, to, payload)
			}
			if err != nil {
				return nil, err
			}
			retry.Reset(pause)
			pause = min(2*pause, 15*time.Second)
		case m := <-answers:
			switch m.Type {
			case msg.TypeTaskAccept:
				accepted = true
				retry.Stop()
			case msg.TypeError, msg.TypeTaskReject:
				var refusal msg.Refusal
				m.Decode(&refusal)
				passing := []protocol.Kind{protocol.Replay, protocol.Limit, protocol.Unreachable, protocol.Unavailable, protocol.Timeout}
				if m.Type == msg.TypeTaskReject || !accepted && !slices.Contains(passing, refusal.Err().Kind()) {
					return nil, refusal.Err()
				}
			default:
				return m, nil
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-d.life.Done():
			return nil, d.life.Err()
		}
	}
}

// send fails only for an envelope that cannot be made. One that is lost is sent or asked for again.
func (d *Device) send(s *session, id, typ string, to msg.Address, payload any) error {
	text, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	m, err := d.config.Signer.Sign(msg.Body{ID: id, Type: typ, Recipient: cmp.Or(to, d.Hub().Address()), CreatedAt: d.now().UnixMilli(), Payload: text})
	if err == nil {
		s.Send(s.ctx, m.Bytes())
	}
	return err
}
