package task

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A pending is why an attempt left its task as it stands.
type pending struct{ error }

func (p *pending) Unwrap() []error { return []error{call.ErrPending, p.error} }

// linger is how long a hand-over stays for a task that is about to end, which saves a second visit.
const linger = 250 * time.Millisecond

var errHandedOver = errors.New("the provider has the task")

// A carrier is one attempt's way to the provider. It spools the output that it lacks, and only
// when it has all does it give that to the call, to check against the receipt.
type carrier struct {
	board  *Board
	errand *errand
	lane   laneKey
}

// Carry implements call.Carrier.
func (c *carrier) Carry(ctx context.Context, o *call.Order, result call.Sink) (*call.Outcome, error) {
	b := c.board
	r := c.errand.snapshot()
	v := &visit{
		id: r.ID, Cancel: c.lane.step == callOff, From: r.Output, Restarts: r.Restarts, device: r.Device,
		terms: terms{
			TaskRequest: msg.TaskRequest{Capability: r.Tool, ContentType: r.InputType, ExecuteTimeout: r.Timeout},
			Envelope:    *o.Envelope, Input: r.Input,
		},
	}
	visiting, leave := context.WithCancel(ctx)
	defer leave()
	var last *news
	var lingering *time.Timer
	hear := func(n *news) error {
		if last = n; n.Refusal != nil {
			return nil
		} else if err := c.hear(n); err != nil || c.lane.step != handOver || n.Outcome != nil || lingering != nil {
			return err
		} else if time.Until(n.estimate) > linger {
			return errHandedOver
		}
		lingering = time.AfterFunc(linger, leave)
		return nil
	}
	var err error
	if input := b.inputOf(r); r.Provider == b.self {
		err = b.host.attend(ctx, b.self, v, func(from int64) (io.Reader, error) { return input.from(from), nil }, hear)
	} else {
		err = b.visit(visiting, r.Provider, v, input, hear)
	}
	if lingering != nil {
		lingering.Stop()
	}
	if broken, ok := errors.AsType[*breach](err); ok {
		return nil, broken.error
	}
	switch {
	case err != nil && lingering != nil:
		return nil, &pending{errHandedOver}
	case err != nil:
		return nil, &pending{err}
	case last.Refusal != nil:
		return nil, last.Refusal
	case len(last.Outcome.Receipt) == 0:
		return nil, last.Outcome.Problem
	}
	if err := c.replay(ctx, o, result); err != nil {
		return nil, &pending{err}
	}
	return last.Outcome, nil
}

// replay has the call hash the body and the output.
func (c *carrier) replay(ctx context.Context, o *call.Order, result call.Sink) error {
	if o.Body != nil {
		if _, err := io.Copy(io.Discard, o.Body); err != nil {
			return err
		}
	}
	r, output := c.errand.look()
	for at := int64(0); at < r.Output; {
		piece, err := output.read(at)
		if err == nil {
			err = result.Send(ctx, piece, call.Head{ContentType: r.ContentType, Freshness: r.Freshness})
		}
		if err != nil {
			return err
		}
		at += int64(len(piece))
	}
	return nil
}

// A breach is something that no honest provider sends. It ends the task.
type breach struct{ error }

// hear takes in what the provider says of a task that it has.
func (c *carrier) hear(n *news) error {
	b, e := c.board, c.errand
	b.lanes.moving(c.lane)
	before, output := e.look()
	accounts, size := ownerAccounts(e.owner), before.Output
	again := n.Restarts != before.Restarts
	if again {
		size = 0
	}
	switch {
	case n.Restarts < before.Restarts:
		return &breach{protocol.OutcomeUnknown.Errorf("the provider has lost its record of the task's runs")}
	case len(n.data) > 0 && n.Offset != size:
		return &breach{protocol.Mismatch.Errorf("the provider sent output from %d, where %d was asked for", n.Offset, size)}
	case size+int64(len(n.data)) > MaxBytes:
		return &breach{errTooLarge("output")}
	}

	var update func(func(*store.Tx) error) error
	first := size == 0 && len(n.data) > 0
	if again {
		update = b.store.Update // before anybody reads the new run
	} else if before.State == Queued || first {
		update = b.store.UpdateLazily
	}
	err := b.change(e, update, func(tx *store.Tx, r *record) error {
		if again {
			output.drop(tx)
			r.Restarts, r.Progress = n.Restarts, nil
		}
		if first {
			r.ContentType, r.Freshness = n.Head.ContentType, n.Head.Freshness
		}
		if n.progress != nil {
			r.Progress = n.progress
		}
		if !n.estimate.IsZero() {
			r.EstimatedFinish = n.estimate
		}
		if r.State, r.Waiting = Accepted, n.Waiting; n.Running {
			r.State = Running
		}
		return nil
	})
	if err != nil {
		return err
	} else if again {
		b.room.add(accounts, load{bytes: -before.Output})
	}
	if len(n.data) == 0 {
		return nil
	} else if err := b.room.take(accounts, load{bytes: int64(len(n.data))}); err != nil {
		return err
	}
	defer e.changed.Fire()
	_, output = e.look()
	return output.append(n.data)
}
