package task

import (
	"cmp"
	"context"
	"fmt"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// Wait passes a task's output on as it grows, and returns as Call does once the task has ended.
// Leaving does not cancel the task, and any number may wait.
func (b *Board) Wait(ctx context.Context, agent *access.Agent, id string, r Reader) (*call.Result, error) {
	e, err := b.find(agent, id)
	if err != nil {
		return nil, err
	} else if r.From < 0 {
		return nil, protocol.Malformed.Errorf("an offset cannot be negative")
	}
	var whole []byte
	var told Task
	for at := r.From; ; {
		changed := e.changed.Next()
		now, output := e.look()
		if at == 0 {
			r.Restarts = now.Restarts
		} else if r.Restarts != now.Restarts {
			return nil, protocol.Conflict.Errorf("the task ran again after its provider stopped, so the %d bytes that were read are of another run", at).
				WithHint("read it again from the start")
		}
		if r.Changed != nil {
			if t := b.view(e); *t != told {
				told = *t
				r.Changed(t)
			}
		}
		switch {
		case ctx.Err() != nil && (r.Output != nil && at < now.Output || !now.State.Ended()):
			return nil, context.Cause(ctx)
		case r.Output == nil && now.Output-r.From > tool.MaxBuffered:
			return nil, protocol.TooLarge.Errorf("the result is over the %d MiB that are held in memory", tool.MaxBuffered>>20).WithHint("stream it instead")
		case at < now.Output && (r.Output != nil || now.State.Ended()):
			piece, err := output.read(at)
			if err != nil && e.snapshot().Restarts != now.Restarts {
				continue
			} else if err != nil {
				return nil, err
			}
			if r.Output == nil {
				whole = append(whole, piece...)
			} else if err := r.pass(piece, &now, at == r.From); err != nil {
				return nil, err
			}
			at += int64(len(piece))
			continue
		case now.State.Ended() && at > now.Output:
			return nil, protocol.Malformed.Errorf("the offset %d is past the end of the task's %d bytes", at, now.Output)
		case now.State.Ended():
			result, err := b.result(e, &now, whole)
			return result, cmp.Or(err, call.Cite(ctx, result))
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-b.ctx.Done():
			r.From = at
			return nil, &Closed{r}
		}
	}
}

// Closed is the error of a Wait whose board has closed. Rest would go on where it left off.
type Closed struct{ Rest Reader }

func (c *Closed) Error() string { return c.Unwrap().Error() }

func (c *Closed) Unwrap() error {
	return protocol.Unavailable.Errorf("the node is stopping, and keeps the task").WithHint("wait for it again")
}

func (r *Reader) pass(piece []byte, of *record, first bool) error {
	if typed, ok := r.Output.(interface{ SetContentType(string) }); ok && first && of.ContentType != "" {
		typed.SetContentType(of.ContentType)
	}
	if dated, ok := r.Output.(interface{ SetFreshness(tool.Freshness) }); ok && first {
		dated.SetFreshness(of.Freshness)
	}
	if _, err := r.Output.Write(piece); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// result returns how a task ended, as Call did.
func (b *Board) result(e *errand, r *record, data []byte) (_ *call.Result, failure error) {
	if r.Problem != nil {
		failure = protocol.ProblemOf(r.Problem) // a copy
	}
	if r.Receipt == "" {
		return nil, failure
	}
	result, cached := b.results.Get(e)
	if !cached {
		papers, found, err := store.Load[call.Outcome](b.store, dataPrefix+r.ID+"/outcome")
		if err != nil {
			return nil, err
		} else if !found {
			return nil, protocol.ResultGone.Errorf("the task has been forgotten")
		}
		if result.Receipt, result.Settlement, err = ahp.OpenPapers(papers.Receipt, papers.Settlement); err != nil {
			return nil, err
		}
	}
	result.Data, result.ContentType, result.Freshness = data, r.ContentType, r.Freshness
	return &result, failure
}
