package call

import (
	"context"
	"slices"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A job is one call, on the provider's side.
type job struct {
	*order
	id      ahp.SettlementID
	caller  caller
	tool    *item // nil if the caller may call none of that name
	request *requestBody
	result  resultWriter
	failure *protocol.Problem // how the tool failed, as the caller is told
	deaf    bool              // the caller stopped taking the result

	pricing   tool.Pricing    // the tool's, or a deal's
	line      string          // of that deal
	ceiling   protocol.Amount // 0 for a free call
	maxTokens int64
	rail      string
	payer     pay.Source
	ticket    *pay.Ticket // nil unless money came with the call
}

// serve is the provider's half of a call. The carrier has authenticated the
// envelope's consumer.
//
// An error means that nothing was signed. If the tool may have done anything by
// then, its kind is none of those that NeverStarted knows.
func (p *Path) serve(ctx context.Context, o *order, result Sink) (done *Outcome, err error) {
	defer p.Traffic.serving(&done, &err)()
	j, err := p.admit(o, result)
	if err != nil {
		return nil, err
	}
	defer p.running.give(j.caller)
	if o.envelope.Once || o.envelope.Rail != "" {
		return p.serveOnce(ctx, j)
	}
	if err := p.accept(j); err != nil {
		return nil, err
	}
	if err := j.tool.awaitSlot(ctx); err != nil {
		return nil, err
	}
	err = p.run(ctx, j)
	j.tool.freeSlot()
	if err != nil {
		return nil, err
	}
	// The caller's ledger is the one that must not lose a call, so nobody waits for this one.
	return p.settle(j, p.Store.UpdateLazily, nil)
}

// admit counts the call against its caller's allowance.
func (p *Path) admit(o *order, result Sink) (*job, error) {
	e := o.envelope
	if p.Store.Err() != nil {
		return nil, errNoLedger()
	}
	if e.Provider != p.self {
		return nil, protocol.EnvelopeMismatch.Errorf("the envelope is for another provider")
	}
	if e.Gateway != o.gateway() {
		return nil, protocol.EnvelopeMismatch.Errorf("the envelope is for a gateway that the call did not come through")
	}
	if p.Reputation.Shuns(e.Consumer) && e.Consumer != p.self {
		return nil, protocol.Unavailable.Errorf("the provider does not serve this caller")
	}
	if len(o.params) == 0 {
		o.params = []byte("{}")
	}
	request, err := newRequestBody(o)
	if err != nil {
		return nil, err
	}
	j := &job{order: o, id: e.CallID(), request: request, rail: ahp.RailFree, tool: p.Shelf.find(ahp.ToolName(e.Tool), e.Consumer)}
	if j.relayed != nil && j.tool != nil {
		if j.relayed.metered = j.tool.Pricing.Per != ""; !p.Shelf.admits(j.tool, j.relayed.Gateway) {
			j.tool = nil
		}
	}
	j.result.init(result, e.MaxOut)
	j.caller = caller{Key: e.Consumer, Known: p.knows(e.Consumer) || j.tool != nil && slices.Contains(j.tool.To, e.Consumer)}
	if err := p.running.take(j.caller); err != nil {
		return nil, err
	}
	return j, nil
}

func errNoLedger() error { return protocol.Unavailable.Errorf("the provider cannot write its ledger") }

// accept sees whether the call can run, and at what price.
func (p *Path) accept(j *job) error {
	if p.turnsAway(j) {
		return work.ErrStopping()
	}
	if err := j.match(); err != nil {
		return err
	}
	return p.price(j)
}

// match checks the request against the envelope and the tool (AHP 7.5). A body
// is checked as it flows.
func (j *job) match() error {
	switch {
	case j.tool == nil:
		return protocol.NotFound.Errorf("the provider has no tool %q for this caller", ahp.ToolName(j.envelope.Tool))
	case j.envelope.Model != "" && j.envelope.Model != j.tool.Model:
		return protocol.EnvelopeMismatch.Errorf("the envelope names a model that is not the tool's")
	case j.envelope.Safe && !j.tool.Safe:
		return protocol.Unavailable.Errorf("%q is not safe to repeat, and the caller has an older listing in which it is", j.tool.Name)
	}
	if err := j.request.checkSize(); err != nil {
		return err
	}
	return j.tool.params.check(j.params)
}
<<<<<<< Updated upstream
=======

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
	// A request that is cut short has no hash, whatever the tool made of it.
	broken := j.request.drain(ctx, started.Add(j.tool.Timeout+lastWords))
	cutShort := broken != nil || err != nil && (ctx.Err() != nil || errors.Is(err, errHungUp))
	stalled := err != nil && late && (j.deaf || j.request.starved)
	hurried := err != nil && late && j.timeout() < j.tool.Timeout // by a limit that the caller set
	// A tool with side effects may have had them before it missed its body.
	worked := j.result.size > 0 || err == nil || (broken != nil || j.request.starved) && !j.tool.Safe && j.pricing.Per == "" && j.stored == nil
	if (cutShort || stalled || hurried) && (j.ceiling > 0 || j.line != "") && worked && !p.isStopping(ctx) {
		// Otherwise a caller could have the output, or the work, for nothing.
		j.failure = protocol.Cancelled.Errorf("the caller broke off or stalled, and pays for what it was sent")
		if hurried {
			j.failure = protocol.Cancelled.Errorf("the caller stopped it after %v, and pays for what it was sent", j.timeout())
		} else if errors.Is(broken, protocol.EnvelopeMismatch) || errors.Is(broken, protocol.TooLarge) {
			j.failure = protocol.Cancelled.Errorf("%v, but the tool had started, and the caller pays for what it was sent", broken)
		}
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

// settle signs the receipt and the settlement, and writes them to the ledger in
// one update with whatever also writes. A gateway's call gets its settlement later.
func (p *Path) settle(j *job, update func(func(*store.Tx) error) error, also func(*store.Tx, *Outcome) error) (*Outcome, error) {
	now := time.Now()
	receipt, settlement, err := j.sign(p.Store.Signer(), now)
	if err == nil {
		done := &Outcome{Receipt: receipt.Bytes(), Problem: j.failure}
		if settlement != nil {
			done.Settlement = settlement.Bytes()
		}
		if err = p.recordServed(j, receipt, done, now, update, also); err == nil {
			if j.relayed != nil {
				j.relayed.receipt = &receipt.ReceiptBody
			}
			return done, nil
		}
	}
	p.logCall(j, "a call could not be recorded", err)
	return nil, protocol.OutcomeUnknown.Errorf("the tool ran, but the provider could not record the call")
}

func (j *job) sign(signer *protocol.Signer, now time.Time) (*ahp.Receipt, *ahp.Settlement, error) {
	e := j.envelope
	receipt, err := ahp.SignReceipt(signer, ahp.ReceiptBody{
		Settlement: j.id, Tool: e.Tool, Model: e.Model, Provider: e.Provider, Consumer: e.Consumer,
		RequestHash: sum(j.request.hash), ResponseHash: sum(j.result.hash),
		Usage: j.usage(), Amount: j.charge().String(), Unit: "sat", Inputs: j.result.inputs.list(), Time: max(now.Unix(), 0),
		Deal: e.Deal, Error: j.failureKind(),
	})
	if err != nil || j.relayed != nil {
		return receipt, nil, err
	}
	settlement, err := ahp.SignSettlement(signer, receipt.DirectSettlement(j.rail))
	return receipt, settlement, err
}

func (p *Path) recordServed(j *job, receipt *ahp.Receipt, done *Outcome, now time.Time,
	update func(func(*store.Tx) error) error, also func(*store.Tx, *Outcome) error,
) error {
	plain := &store.Row{
		ID: receipt.ID, Time: now, Role: store.Provider, With: j.caller.Key, Private: j.tool.capability.Private,
		Receipt: done.Receipt, Settlement: done.Settlement,
	}
	if receipt.Charge() > 0 {
		plain.Paid = j.id
	}
	var write func(*store.Tx) error
	switch {
	case j.caller.Key == p.self && !j.unmatched: // the consumer's half writes the one row
	case j.relayed == nil:
		row, err := plain.Encode()
		if err != nil {
			return err
		}
		write = func(tx *store.Tx) error { return p.appendServed(tx, row, j.caller, plain.Paid != "") }
	case plain.Paid == "":
		j.relayed.free = &sale{Row: *plain, Caller: j.caller}
	default:
		open := &sale{Row: *plain, Caller: j.caller, Nonce: j.envelope.Nonce, Fee: j.relayed.Fee.Of(receipt.Charge())}
		write = func(tx *store.Tx) error { return tx.Save(saleKey(j.gateway(), j.id), open) }
	}
	cited := p.rowsOf(receipt.Inputs)
	return update(func(tx *store.Tx) error {
		if also != nil {
			if err := also(tx, done); err != nil {
				return err
			}
		}
		for _, input := range cited {
			if err := p.Publish(tx, input); err != nil {
				return err
			}
		}
		if write == nil {
			return nil
		}
		return write(tx)
	})
}

// appendServed keeps the row of a paid call for good, and that of a free one for a while.
func (p *Path) appendServed(tx *store.Tx, row store.EncodedRow, c caller, paid bool) error {
	switch {
	case paid:
		p.Store.Ledger().Append(tx, row)
		return nil
	case c.Known:
		return p.Store.Ledger().AppendToRing(tx, row, c.Key.String(), freeRowsPerKnownKey)
	}
	return p.Store.Ledger().AppendToRing(tx, row, "strangers", freeRowsOfStrangers)
}
>>>>>>> Stashed changes
