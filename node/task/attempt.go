package task

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// How the sender gets a task to its end: by making the same stored call until that has an answer.

// A step is what the sender wants of an attempt.
type step int

const (
	follow   step = iota // to see the task to its end
	handOver             // only to have it accepted, so that it runs while those before it are followed
	callOff              // to cancel it, and learn how it ended
)

// handOversAtOnce is the width of that step's lanes.
const handOversAtOnce = 16

// enqueue gives a task its next attempt, in place of any that waits.
func (b *Board) enqueue(e *errand) {
	r, want := e.snapshot(), follow
	if ahead, _ := b.lanes.look(laneKey{r.Provider, tool.Fold(r.Tool), follow}); ahead >= atOnce && r.State == Queued {
		want = handOver
	}
	b.enqueueFor(e, want, false)
}

// enqueueFor is enqueue for a certain step, unless the task is cancelled or the node's own.
func (b *Board) enqueueFor(e *errand, want step, first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := &e.record
	key, width := laneKey{r.Provider, tool.Fold(r.Tool), follow}, atOnce
	switch {
	case r.Cancelling:
		key.step = callOff
	case r.Provider == b.self:
		width = b.host.widthOf(r.Tool, b.self)
	case want == handOver:
		key.step, width = handOver, handOversAtOnce
	}
	e.lane = key
	e.ticket++
	ticket := e.ticket
	b.lanes.push(key, width, &e.chore, first, func(refused time.Duration) error {
		err := b.attempt(e, key, ticket, refused)
		if err != nil {
			e.changed.Fire()
		}
		return err
	})
}

// attempt is a task's chore.
func (b *Board) attempt(e *errand, key laneKey, ticket int, refused time.Duration) error {
	e.turn.Lock()
	defer e.turn.Unlock()
	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	e.mu.Lock()
	stale := e.ticket != ticket || e.interrupted > 0 || e.record.State.Ended()
	e.stop = stop
	e.mu.Unlock()
	if stale {
		return nil
	} else if key.peer == b.self && key.step == follow { // the tool may have been shared again
		b.lanes.resize(key, b.host.widthOf(key.tool, b.self))
	}

	result, err := b.call(ctx, e, key)
	sent := result != nil
	if result == nil {
		var unknown error
		if sent, unknown = b.path.IsSent(e.id); unknown != nil {
			return unknown
		}
	}
	left, _ := errors.AsType[*pending](err)
	switch {
	case result != nil:
	case ctx.Err() != nil:
		return nil // whoever stopped it sees to the rest
	case b.store.Err() != nil:
		return b.store.Err()
	case errors.Is(err, errHandedOver):
		b.enqueue(e)
		return nil
	case left != nil:
		return left.error
	case !sent && key.step == callOff:
		err = errCancelledEarly()
	case !sent && key.step == handOver && errors.Is(err, protocol.OverBudget):
		// Those ahead of it hold their ceilings, and may cost less.
		b.change(e, nil, func(_ *store.Tx, r *record) error {
			r.Waiting = "its ceiling does not fit in the budget until earlier tasks have ended"
			return nil
		})
		b.enqueueFor(e, follow, false)
		return nil
	case !sent && key.step == follow && key.peer != b.self && errors.Is(err, protocol.Limit):
		// The provider's room may be full of ended tasks, whose turn to be collected is behind this one's.
		if err := b.wait(e, sent, nil); err != nil {
			return err
		}
		b.enqueueFor(e, handOver, true)
		return nil
	case errors.Is(err, protocol.Unreachable), errors.Is(err, protocol.Limit):
		return b.wait(e, sent, err)
	case errors.Is(err, protocol.NotFound), errors.Is(err, protocol.Unavailable):
		if own, _ := b.path.Shelf.Shared(key.tool, b.self); key.peer == b.self && own.Down != nil {
			return b.wait(e, sent, errDown(own))
		} else if refused < grace {
			return b.wait(e, sent, &doubtful{err})
		}
	}
	if sent && result == nil && (call.NeverStarted(err) || errors.Is(err, protocol.Forbidden)) {
		err = protocol.OutcomeUnknown.Errorf("the task may have run already, and now %v", err)
	}
	if err := b.end(e, result, err); err != nil {
		return err
	}
	if sent {
		b.release(key.peer, e.id)
	}
	return nil
}

// wait returns the cause of a pause, and shows a task that its provider does not have as queued.
func (b *Board) wait(e *errand, sent bool, cause error) error {
	if !sent && e.snapshot().State != Queued {
		err := b.change(e, b.store.UpdateLazily, func(_ *store.Tx, r *record) error {
			r.State, r.EstimatedFinish, r.Waiting = Queued, time.Time{}, ""
			return nil
		})
		return errors.Join(cause, err)
	}
	return cause
}

// call makes the task's call, within its agent's grants as they are now.
func (b *Board) call(ctx context.Context, e *errand, key laneKey) (*call.Result, error) {
	r := e.snapshot()
	var agent *access.Agent
	if r.Owner != "" {
		if agent, _ = b.agents.Named(r.Agent); agent == nil || agent.ID() != r.Owner {
			return nil, protocol.Forbidden.Errorf("the agent %q has been removed", r.Agent)
		}
	}
	if !b.isNear(r.Provider) && b.path.CheckCallee(r.Provider) == nil {
		// One dials for all, and the connection wakes the others.
		err := error(protocol.Unreachable.Errorf("%s is away", r.Provider.Short()))
		if done, free := b.turns.Try(r.Provider.String()); free {
			err = b.path.Discovery.Reach(ctx, r.Provider)
			done()
		}
		if err != nil {
			return nil, &pending{protocol.Unreachable.Errorf("%v", err)}
		}
	}
	params, body, err := r.Input.open(b.inputOf(r))
	if err != nil {
		return nil, err
	}
	request := call.Request{
		Tool: r.Tool, Provider: r.Provider, Bare: r.Bare, Params: params, ContentType: r.InputType, MaxBytes: r.MaxBytes, MaxTokens: r.MaxTokens,
		Output: io.Discard, ID: r.ID, Stored: true, UnderDeal: r.UnderDeal, Carrier: &carrier{board: b, errand: e, lane: key},
		Check: func(c ahp.Capability) error { return b.checkPrice(e, c.Pricing) },
	}
	if body != nil && r.Input.BodySize <= chunkSize {
		request.Data = make([]byte, r.Input.BodySize)
		if _, err := io.ReadFull(body, request.Data); err != nil {
			return nil, err
		}
	} else if body != nil {
		request.Body, request.BodySize = body, r.Input.BodySize
	}
	return b.path.Call(ctx, agent, request)
}

// checkPrice refuses a list price above the first that the node knew for the task.
func (b *Board) checkPrice(e *errand, now tool.Pricing) error {
	r := e.snapshot()
	was := r.Price
	if was == nil {
		return b.change(e, b.store.UpdateLazily, func(_ *store.Tx, r *record) error {
			r.Price = &now
			return nil
		})
	} else if now.Price == 0 || r.Provider == b.self || now.Per == was.Per && now.Price <= was.Price && now.CeilingFor(-1, 0) <= was.CeilingFor(-1, 0) {
		return nil
	} else if dealt, err := b.path.HasDeal(r.Provider, r.Tool); err != nil || dealt || r.UnderDeal { // it pays no list price
		return err
	}
	return protocol.PriceChanged.Errorf("the price or the ceiling of %q has risen while the task waited: it was %s, and is now %s", r.Tool, was.Words(), now.Words()).
		WithHint("submit it again to pay that")
}

func errCancelledEarly() *protocol.Problem {
	return protocol.Cancelled.Errorf("the task was cancelled before it started")
}

// cancel notes on disk that a task is cancelled, and ends it if no provider can have it.
func (b *Board) cancel(e *errand) error {
	if r := e.snapshot(); r.State.Ended() || r.Cancelling {
		return nil
	}
	err := b.change(e, b.store.Update, func(_ *store.Tx, r *record) error {
		r.Cancelling = true
		return nil
	})
	if err != nil {
		return err
	}
	e.interrupt()
	defer e.turn.Unlock()
	if e.snapshot().State.Ended() {
		return nil
	} else if sent, err := b.path.IsSent(e.id); err == nil && !sent {
		return b.end(e, nil, errCancelledEarly())
	}
	b.enqueue(e)
	return nil
}

// interrupt stops a task's attempt, and takes its turn.
func (e *errand) interrupt() {
	e.mu.Lock()
	e.interrupted++
	if e.stop != nil && !e.record.State.Ended() {
		e.stop()
	}
	e.mu.Unlock()
	e.turn.Lock()
	e.mu.Lock()
	e.interrupted--
	e.ticket++
	e.mu.Unlock()
}

// giveUp ends a cancelled task without its provider's word. The call path goes on asking what it cost.
func (b *Board) giveUp(e *errand) error {
	e.interrupt()
	defer e.turn.Unlock()
	if e.snapshot().State.Ended() {
		return nil
	}
	err := b.end(e, nil, protocol.OutcomeUnknown.Errorf("the task was cancelled, and its provider has not said how it ended"))
	if provider := e.snapshot().Provider; err != nil {
		b.enqueue(e)
	} else if b.isNear(provider) {
		b.group.Go(func() { b.release(provider, e.id) })
	}
	return err
}
