package call

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// How a provider runs a tool, and words its failure.

// run runs the tool and reads the request to its end. A tool that fails sets
// j.failure; an error means that there is nothing to sign.
func (p *Path) run(ctx context.Context, j *job) error {
	started := time.Now()
	timed, cancel := context.WithTimeout(ctx, j.timeout())
	defer cancel()
	err := j.handle(timed)
	err = errors.Join(err, j.result.err) // a handler may ignore a failed Write
	late := timed.Err() == context.DeadlineExceeded
	took := time.Since(started)

	if errors.Is(err, tool.ErrDown) && j.result.size == 0 {
		j.tool.recheck.Ring()
		p.logCall(j, "a tool's backend is down", err)
		return protocol.Unavailable.Errorf("the backend of %q is down", j.tool.Name)
	}
	j.started = true
	// A request that is cut short has no hash, whatever the tool made of it.
	broken := j.request.drain(ctx, started.Add(j.tool.Timeout+lastWords))
	cutShort := broken != nil || err != nil && (ctx.Err() != nil || errors.Is(err, errHungUp))
	stalled := err != nil && late && j.wasHeldUp()
	hurried := err != nil && late && j.timeout() < j.tool.Timeout // by a limit that the caller set
	// A tool with side effects may have had them before it missed its body.
	worked := j.result.size > 0 || err == nil || (broken != nil || j.request.starved) && !j.tool.Safe && j.pricing.Per == "" && j.stored == nil
	if (cutShort || stalled || hurried) && (j.ceiling > 0 || j.line != "") && worked && !p.isStopping(ctx) {
		// Otherwise a caller could have the output, or the work, for nothing.
		j.failure = protocol.Cancelled.Errorf("the connection broke, or the caller hung up or stalled, and it pays for what it was sent")
		if hurried {
			j.failure = protocol.Cancelled.Errorf("the caller stopped it after %v, and pays for what it was sent", j.timeout())
		} else if errors.Is(broken, protocol.EnvelopeMismatch) || errors.Is(broken, protocol.TooLarge) {
			j.failure = protocol.Cancelled.Errorf("%v, but the tool had started, and the caller pays for what it was sent", broken)
		}
		p.Log.Info("a paid call was cut short", "call", j.id, "tool", j.tool.Name, "caller", j.caller.Key, "cause", errors.Join(broken, err))
		return nil
	} else if cutShort {
		return p.abandon(ctx, j, broken)
	}
	if err != nil {
		j.failure = j.explain(err, late)
		p.logCall(j, "a tool failed", err)
	}
	if !hurried {
		j.tool.count(err == nil || j.failure.Is(protocol.InvalidParams), took)
	}
	return nil
}

// wasHeldUp reports whether a tool ran out of time through its caller: that was keeping it waiting
// at the end, or had done so for over half of the time. A stored call waits only for its disk.
func (j *job) wasHeldUp() bool {
	waited := max(j.request.waited.Duration, j.result.waited.Duration) // the two may overlap
	return j.deaf || j.request.starved || j.stored == nil && waited > j.timeout()/2
}

// lastWords is how long after a tool's time is up its caller may still finish
// sending, and take to read the receipt.
const lastWords = 5 * time.Second

// handle runs the handler, which can touch neither body nor result afterwards.
func (j *job) handle(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(withCitations(ctx, &j.result.inputs))
	j.request.ctx, j.result.ctx = ctx, ctx
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		cancel()
		j.request.close()
		j.result.close()
	}()
	return j.tool.Handler.ServeTool(ctx, &j.result, &tool.Request{
		ID:          string(j.id),
		Tool:        j.tool.Name,
		Caller:      j.caller.Key,
		Params:      j.params,
		Body:        j.request,
		HasBody:     j.body != nil,
		BodySize:    j.bodySize,
		ContentType: j.contentType,
		MaxTokens:   j.maxTokens,
	})
}

// abandon says why a call that started gets no receipt.
func (p *Path) abandon(ctx context.Context, j *job, broken error) error {
	p.Log.Info("a call was cut short", "call", j.id, "tool", j.tool.Name, "caller", j.caller.Key,
		"cause", errors.Join(broken, ctx.Err()))
	switch {
	case p.isStopping(ctx):
		return protocol.OutcomeUnknown.Errorf("the provider stopped while the tool ran")
	case errors.Is(broken, context.DeadlineExceeded):
		return protocol.Timeout.Errorf("the body had not ended when the %v of %q were up", j.tool.Timeout, j.tool.Name)
	case errors.Is(broken, protocol.TooLarge), errors.Is(broken, protocol.EnvelopeMismatch), errors.Is(broken, protocol.Malformed):
		return fmt.Errorf("the tool had started when %w", broken)
	}
	return protocol.OutcomeUnknown.Errorf("the call was cut short while the tool ran")
}

// explain words a tool's failure for its caller, who learns only what the tool
// meant to tell.
func (j *job) explain(err error, late bool) *protocol.Problem {
	if late {
		return protocol.Timeout.Errorf("%q did not finish in its %v", j.tool.Name, j.timeout())
	}
	if errors.Is(j.result.err, protocol.TooLarge) {
		return protocol.ProblemOf(j.result.err)
	}
	if told, ok := errors.AsType[*tool.Error](err); ok && told.Request {
		return protocol.InvalidParams.Errorf("%q refused the request: %s", j.tool.Name, protocol.Printable(told.Message, 800))
	} else if ok {
		return protocol.ToolFailed.Errorf("%q failed: %s", j.tool.Name, protocol.Printable(told.Message, 800))
	}
	return protocol.ToolFailed.Errorf("%q failed; its operator's log has the cause, under call %s", j.tool.Name, j.id)
}

func (p *Path) logCall(j *job, message string, err error) {
	p.Log.Warn(message, "call", j.id, "tool", j.tool.Name, "caller", j.caller.Key, "error", err)
}
