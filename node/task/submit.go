package task

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// idSize is the bytes of a task's id, which is spelt in hex.
const idSize = 16

func (r *Request) check() error {
	switch {
	case ahp.IsAddress(r.Tool):
		return protocol.Malformed.Errorf("a tool that is given by URL cannot run as a task, since its server keeps none").WithHint("call it instead")
	case r.Via != "" || r.Rail != "" || r.Unlinked:
		return protocol.Malformed.Errorf("a task cannot go through a gateway").WithHint("call the tool instead, with an id so that the call can be sent again")
	case r.Output != nil || r.Progress != nil || r.Tender != nil || r.Carrier != nil || r.Stored:
		return protocol.Malformed.Errorf("a task has no Output, Progress, Tender or carrier: Wait gives its result")
	case r.ExecuteTimeout < 0 || r.ExecuteTimeout > tool.MaxTimeout:
		return protocol.Malformed.Errorf("a task's timeout is between 0 and %v", tool.MaxTimeout)
	case max(r.BodySize, int64(len(r.Data))) > MaxBytes:
		return errTooLarge("body")
	}
	return nil
}

// Submit chooses a provider and stores the task, which is on disk when it returns. A provider
// that is named, or that last served the name, may be away.
func (b *Board) Submit(ctx context.Context, agent *access.Agent, r Request) (*Task, error) {
	if err := cmp.Or(r.check(), ctx.Err(), b.store.Err()); err != nil {
		return nil, err
	}
	hash := protocol.Derive("task id", b.self.String(), ownerOf(agent), cmp.Or(r.ID, msg.NewID()))
	id := hex.EncodeToString(hash[:idSize])
	done, err := b.turns.Take(ctx, id)
	if err != nil {
		return nil, err
	}
	defer done()
	if e, err := b.find(agent, id); err == nil {
		return b.repeat(ctx, e, &r)
	}

	var price *tool.Pricing
	planned := r.Request
	planned.Check = func(c ahp.Capability) error {
		if price = &c.Pricing; r.Check != nil {
			return r.Check(c)
		}
		return nil
	}
	plan, err := b.path.Plan(ctx, agent, planned)
	provider, params := plan.Provider, plan.Params
	if err != nil {
		return nil, err
	} else if len(params) > ahp.MaxParams {
		return nil, protocol.TooLarge.Errorf("parameters are at most %d bytes", ahp.MaxParams)
	}
	rec := record{
		Task:  Task{ID: id, Tool: r.Tool, Provider: provider, State: Queued, Submitted: time.Now()},
		Owner: ownerOf(agent), Bare: plan.Bare, InputType: r.ContentType, MaxBytes: r.MaxBytes, MaxTokens: r.MaxTokens, Timeout: r.ExecuteTimeout.Seconds(),
	}
	if rec.Price = price; price == nil { // the provider is away
		rec.Price = b.path.Discovery.LastPrice(provider, r.Tool)
	}
	if own, found := b.path.Shelf.Shared(r.Tool, b.self); found && provider == b.self {
		rec.Device = new(own.Device)
	}
	if agent != nil {
		rec.Agent = agent.Name
	}
	if rec.UnderDeal, err = b.path.HasDeal(provider, r.Tool); err != nil {
		return nil, err
	}
	rec.UnderDeal = rec.UnderDeal || r.UnderDeal
	if err := b.keep(ctx, &rec, &r, params); err != nil {
		if problem := protocol.ProblemOf(err); problem.Is(protocol.Limit) {
			return nil, problem.WithHint("`souk task forget` drops one that has ended")
		}
		return nil, err
	}
	e := b.newErrand(rec)
	b.mu.Lock()
	b.errands[id] = e
	b.mu.Unlock()
	b.enqueue(e)
	// The node's own task sets off meanwhile. Its tool waits for a sync too, which may be this one.
	if provider == b.self {
		if err := b.store.Update(func(*store.Tx) error { return nil }); err != nil {
			return nil, err
		}
	}
	return &rec.Task, nil
}

// repeat answers a Submit whose id has a task already.
func (b *Board) repeat(ctx context.Context, e *errand, r *Request) (*Task, error) {
	params, err := r.Encode()
	if err != nil {
		return nil, err
	}
	_, hash, err := r.read(ctx, params, func([]byte) error { return nil })
	if err != nil {
		return nil, err
	} else if before := e.snapshot(); hash != before.Request || !r.Provider.IsZero() && r.Provider != before.Provider {
		return nil, protocol.Conflict.Errorf("this id was already used for another request, the task %s", e.id)
	}
	return b.view(e), nil
}

// read passes on a request's input, and returns its sizes and a hash of what it asks.
func (r *Request) read(ctx context.Context, params []byte, take func([]byte) error) (in input, sum protocol.Hash, _ error) {
	in = input{ParamsSize: int64(len(params)), HasBody: r.Data != nil || r.Body != nil}
	hash, err := ahp.NewRequestHash(tool.Fold(r.Tool), params, in.HasBody)
	if err == nil {
		err = take(params)
	}
	body, size := r.Body, chunkSize
	if body == nil {
		body, size = bytes.NewReader(r.Data), min(len(r.Data)+1, chunkSize)
	}
	for buffer, end := make([]byte, size), error(nil); err == nil && end == nil; {
		var n int
		n, end = body.Read(buffer)
		hash.Write(buffer[:n])
		switch in.BodySize += int64(n); {
		case end != nil && end != io.EOF:
			err = fmt.Errorf("read the body: %w", end)
		case in.BodySize > MaxBytes:
			err = errTooLarge("body")
		case r.BodySize > 0 && end == io.EOF && in.BodySize != r.BodySize:
			err = protocol.EnvelopeMismatch.Errorf("the body is not of the size that was declared")
		default:
			err = cmp.Or(ctx.Err(), take(buffer[:n]))
		}
	}
	if err != nil {
		return in, sum, err
	}
	return in, protocol.Hash(hash.Sum(make([]byte, 0, sha256.Size))), nil
}

// keep stores a new task with its input, or nothing. For the node's own it does not wait for the disk.
func (b *Board) keep(ctx context.Context, rec *record, r *Request, params []byte) (err error) {
	accounts, spool, partial := ownerAccounts(rec.Owner), inputOf(b.store, dataPrefix+rec.ID, 0), partialPrefix+rec.ID
	if err := b.room.admit(accounts, load{tasks: 1}); err != nil {
		return err
	}
	rec.Input, rec.Request, err = r.read(ctx, params, func(p []byte) error {
		if size := spool.size(); size < chunkSize && size+int64(len(p)) >= chunkSize {
			if err := b.store.UpdateLazily(func(tx *store.Tx) error { tx.Put(partial, nil); return nil }); err != nil {
				return err
			}
		}
		if err := b.room.admit(accounts, load{bytes: int64(len(p))}); err != nil {
			return err
		}
		return spool.append(p)
	})
	// A body may take so long that the node has moved meanwhile, and loaded its tasks afresh.
	if err == nil && !b.group.Enter() {
		err = work.ErrStopping()
	} else if err == nil {
		defer b.group.Done()
		err = b.host.path.Updater(true, rec.Provider)(func(tx *store.Tx) (err error) {
			if spool.seal(tx); spool.size() >= chunkSize {
				tx.Delete(partial)
			}
			rec.Place, err = tx.Next("/task/place")
			return cmp.Or(err, tx.Save(errandPrefix+rec.ID, rec))
		})
	}
	if err == nil {
		return nil
	}
	b.room.add(accounts, load{-1, -spool.size()})
	if failure := b.store.UpdateLazily(func(tx *store.Tx) error {
		spool.drop(tx)
		tx.Delete(partial)
		return nil
	}); failure != nil && !errors.Is(err, failure) {
		b.log.Warn("cannot drop the body of a task that was refused", "task", rec.ID, "error", failure)
	}
	return err
}
