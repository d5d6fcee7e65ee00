package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// An owed is a device's task whose result it has not acknowledged.
//
// It is written lazily before the task is submitted, so that the task's own sync covers it,
// and again afterwards. If a crash leaves the first, submitting again finds the same task.
type owed struct {
	Device  msg.DID      `json:"device"`
	ID      string       `json:"id"`
	Result  string       `json:"result"`           // the msg_id of the task_result, which a restart must not change
	Request *msg.Message `json:"request,omitzero"` // until Task is known
	Task    string       `json:"task,omitempty"`
}

func (o *owed) key() string { return requestKey(o.Device, o.ID) }

// submit handles a device's task_request.
func (h *Hub) submit(ctx context.Context, s *stay, d *device, approved *Declaration, m *msg.Message, link Link) (string, any, error) {
	o := &owed{Device: d.did, ID: m.ID, Result: msg.NewID(), Request: m}
	done, err := h.turns.Take(ctx, o.key())
	if err != nil {
		return "", nil, err
	}
	defer done()
	before, err := h.reserve(d, o)
	if err != nil {
		return "", nil, err
	}
	var ended ending
	if err = h.config.Store.UpdateLazily(func(tx *store.Tx) (err error) {
		if ended, err = h.order(tx, d, m); err != nil || ended != "" || before != nil {
			return err
		}
		return tx.Save(owedPrefix+o.key(), o)
	}); err == nil {
		h.heard(s, d, link)
	}
	if err != nil || ended != "" || before != nil {
		if before == nil {
			h.release(d, o)
		}
		if ended != "" && ended != finished {
			cause := protocol.Kind(ended).Errorf("this task was rejected when it first came").WithHint("ask again under a new msg_id")
			return msg.TypeTaskReject, refusal(m.ID, cause), err
		}
		return msg.TypeTaskAccept, msg.TaskAccept{ReplyTo: m.ID}, err
	}

	// Not under ctx: a request that is given up half way might be stored and never collected.
	t, err := h.start(s, approved, o)
	if err != nil && s.ctx.Err() != nil {
		h.release(d, o)
		return "", nil, errAway() // the next start looks at it
	} else if err != nil {
		h.release(d, o)
		return h.reject(o, err)
	}
	if !s.work.Enter() {
		h.release(d, o)
	} else {
		go func() {
			defer s.work.Done()
			h.collect(s, d, o, nil)
		}()
	}
	accept := msg.TaskAccept{ReplyTo: m.ID}
	if !t.EstimatedFinish.IsZero() {
		accept.EstimatedFinish = t.EstimatedFinish.UnixMilli()
	}
	return msg.TypeTaskAccept, accept, nil
}

// reject answers a task that did not start. Only one that met a limit may start when it is
// retried: of any other the device is told that it will not run, so that is on disk first.
func (h *Hub) reject(o *owed, cause error) (string, any, error) {
	if errors.Is(cause, protocol.Limit) {
		err := h.config.Store.UpdateLazily(func(tx *store.Tx) error { tx.Delete(owedPrefix + o.key()); return nil })
		return "", nil, cmp.Or(err, cause)
	}
	told := refusal(o.ID, cause)
	h.logRefusal(o.ID, o.Device.Address(), cause)
	return msg.TypeTaskReject, told, h.config.Store.Update(func(tx *store.Tx) error {
		tx.Delete(owedPrefix + o.key())
		return h.finish(tx, o.key(), ending(cmp.Or(told.Problem.Kind(), protocol.Unavailable)))
	})
}

// reserve counts a task against its device, unless it returns the one that has its id.
func (h *Hub) reserve(d *device, o *owed) (before *owed, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before = h.owed[o.key()]; before != nil {
		return before, nil
	} else if d.owed >= maxOwed || len(h.owed) >= maxOwedInAll {
		return nil, protocol.LimitReached("device_tasks", time.Second,
			"a device has at most %d tasks whose results it has not acknowledged, and all devices %d", maxOwed, maxOwedInAll)
	}
	h.owed[o.key()] = o
	d.owed++
	return nil, nil
}

func (h *Hub) release(d *device, o *owed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.owed, o.key())
	d.owed--
}

// start submits a task as its device's agent, and notes its id. The task's turn must be held.
func (h *Hub) start(s *stay, approved *Declaration, o *owed) (*task.Task, error) {
	agent, err := h.agentOf(approved)
	if err != nil {
		return nil, err
	}
	request, err := h.requestOf(s, o.Request)
	if err != nil {
		return nil, err
	}
	t, err := s.Tasks.Submit(s.ctx, agent, request)
	if err != nil {
		return nil, err
	}
	o.Request, o.Task = nil, t.ID
	h.config.Store.UpdateLazily(func(tx *store.Tx) error { return tx.Save(owedPrefix+o.key(), o) }) // or else the first record does
	h.log.Debug("a device's task is stored", "msg_id", o.ID, "task", t.ID, "tool", t.Tool)
	return t, nil
}

func (h *Hub) requestOf(s *stay, m *msg.Message) (r task.Request, _ error) {
	var asked msg.TaskRequest
	if err := m.Decode(&asked); err != nil {
		return r, err
	} else if asked.Capability == "" {
		return r, protocol.Malformed.Errorf("the task_request names no capability")
	} else if asked.ExecuteTimeout < 0 || asked.ExecuteTimeout > tool.MaxTimeout.Seconds() {
		return r, protocol.Malformed.Errorf("execute_timeout must be 0 to %.0f seconds", tool.MaxTimeout.Seconds())
	}
	r.Request = call.Request{ID: m.ID, Tool: asked.Capability, Data: asked.Body(), ContentType: asked.ContentType, MaxBytes: maxContent}
	r.ExecuteTimeout = time.Duration(asked.ExecuteTimeout * float64(time.Second))
	if len(asked.Params) > 0 {
		r.Params = asked.Params
	}
	to, isDID := m.Recipient.DID()
	if to == h.DID() {
		to = cmp.Or(asked.Provider, to)
	}
	key, isKey := to.Key()
	switch other, approved := h.find(to); {
	case !isDID || asked.Provider != "" && asked.Provider != to:
		return r, protocol.Mismatch.Errorf("a task is for one DID: its recipient, or if that is the hub, any payload.provider")
	case to == h.DID():
	case approved != nil:
		r.Tool, r.Provider = approved.Agent.Name+"."+asked.Capability, s.Network.Self()
	case isKey && (other == nil || s.Network.IsMember(key)):
		r.Provider = key
	default:
		return r, protocol.NotFound.Errorf("%s is no approved device of this hub, and no node", to)
	}
	return r, nil
}

// resume collects the results that were owed when the hub last stopped.
func (h *Hub) resume(s *stay) error {
	for o, err := range store.All[owed](h.config.Store, owedPrefix) {
		if err != nil {
			return fmt.Errorf("load the devices' tasks: %w", err)
		}
		d, approved := h.find(o.Device)
		if approved == nil {
			s.work.Go(func() { h.settle(s, o) })
			continue
		}
		if _, err := h.reserve(d, o); err != nil {
			return err
		}
		done, _ := h.turns.Try(o.key()) // nothing is received yet
		s.work.Go(func() {
			var failed error
			if o.Task == "" {
				_, failed = h.start(s, approved, o)
			}
			done()
			h.collect(s, d, o, failed)
		})
	}
	return nil
}

// collect waits for a task, unless it failed to start, and sends its result until that is acknowledged.
func (h *Hub) collect(s *stay, d *device, o *owed, failed error) {
	defer h.release(d, o)
	ctx, cancel := work.Within(s.ctx, d.ctx)
	defer cancel()

	var told tool.Progress
	reader := task.Reader{Changed: func(t *task.Task) {
		if t.Progress != nil && *t.Progress != told && !t.State.Ended() {
			told = *t.Progress
			h.tell(ctx, d, msg.TypeTaskProgress, msg.TaskProgress{ReplyTo: o.ID, Progress: told})
		}
	}}
	await := func() *msg.TaskResult {
		if failed != nil {
			return resultOf(o.ID, nil, failed)
		}
		result, err := s.Tasks.Wait(ctx, nil, o.Task, reader)
		return resultOf(o.ID, result, err)
	}
	result := await()
	if len(result.Result)+len(result.Data) > keptResult {
		result = nil // it is read again for each try, rather than held
	}

	l := &letter{id: o.Result, typ: msg.TypeTaskResult}
	l.sign = func() (*msg.Message, error) {
		sending := result
		if sending == nil {
			sending = await()
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return h.signResult(d, l, sending)
	}
	sending, stop := context.WithTimeout(ctx, retryFor)
	defer stop()
	_, err := h.post(sending, d, l)
	if err != nil && s.ctx.Err() != nil {
		return
	} else if err != nil {
		h.log.Warn("a device never took the result of its task", "msg_id", o.ID, "did", d.did, "error", err)
	}
	h.settle(s, o)
}

// keptResult is the size up to which a result stays in memory between tries.
const keptResult = 4 << 10

func resultOf(id string, result *call.Result, err error) *msg.TaskResult {
	r := &msg.TaskResult{ReplyTo: id}
	if err != nil {
		r.Problem = refusal(id, err).Problem
	}
	if result == nil {
		return r
	}
	r.SetOutput(result.Data, result.ContentType)
	if result.Receipt != nil {
		r.Receipt = result.Receipt.Bytes()
	}
	if result.Settlement != nil {
		r.Settlement = result.Settlement.Bytes()
	}
	return r
}

func (h *Hub) signResult(d *device, l *letter, r *msg.TaskResult) (*msg.Message, error) {
	m, err := h.signWhole(d, l, 0, r)
	if errors.Is(err, protocol.TooLarge) && len(r.Result) > 0 { // escapes made it grow
		r.Data, _ = r.Output()
		r.Result = nil
		m, err = h.signWhole(d, l, 0, r)
	}
	if err != nil {
		return h.signWhole(d, l, 0, resultOf(r.ReplyTo, nil, fmt.Errorf("the task ended, but its result cannot be sent: %w", err)))
	}
	return m, nil
}

// settle forgets a task, in such an order that a retry of its request cannot run it again.
func (h *Hub) settle(s *stay, o *owed) {
	err := h.config.Store.UpdateLazily(func(tx *store.Tx) error {
		tx.Delete(owedPrefix + o.key())
		return h.finish(tx, o.key(), finished)
	})
	if err == nil && o.Task != "" {
		if t, _ := s.Tasks.Status(nil, o.Task); t != nil && !t.State.Ended() {
			_, err = s.Tasks.Cancel(s.ctx, nil, o.Task)
		} else if t != nil {
			err = s.Tasks.Forget(nil, o.Task)
		}
	}
	if err != nil && s.ctx.Err() == nil {
		h.log.Warn("a device's task was not cleared away", "msg_id", o.ID, "task", o.Task, "error", err)
	}
}

// cancel handles a device's task_cancel.
func (h *Hub) cancel(ctx context.Context, s *stay, d *device, m *msg.Message, link Link) (any, error) {
	var which msg.Reply
	if err := cmp.Or(m.Decode(&which), h.note(s, d, m, link)); err != nil {
		return nil, err
	}
	key := requestKey(d.did, which.ReplyTo)
	done, err := h.turns.Take(ctx, key)
	if err != nil {
		return nil, err
	}
	defer done()
	h.mu.Lock()
	o := h.owed[key]
	h.mu.Unlock()
	if o == nil {
		_, over, err := h.done.Get(h.config.Store, h.config.Store.Uptime(), key)
		if err == nil && !over {
			err = protocol.NotFound.Errorf("this device has no task %.128q", which.ReplyTo)
		}
		return msg.Reply{ReplyTo: m.ID}, err
	}
	if t, _ := s.Tasks.Status(nil, o.Task); o.Task != "" && t != nil && !t.State.Ended() {
		// Cancel may wait for the provider's word, which the task_result brings anyway.
		ctx, cancel := context.WithTimeout(ctx, firstRetry)
		defer cancel()
		if _, err := s.Tasks.Cancel(ctx, nil, o.Task); err != nil && !errors.Is(err, protocol.Conflict) {
			return nil, err
		}
	}
	return msg.Reply{ReplyTo: m.ID}, nil
}
