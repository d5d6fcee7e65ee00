package call

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// MaxKept is the size of the largest result that a provider keeps, so that it
// can answer a once-only call again.
const MaxKept = 1 << 20

// served is what a provider remembers of a once-only call.
type served struct {
	Head protocol.Hash `json:"head"` // of the request, less its body
	Safe bool          `json:"safe,omitzero"`

	Gateway protocol.Key `json:"gateway,omitzero"` // that it came through, if any

	// Void says that its consumer was told that it cost nothing, so it must not run; and
	// Unsent, that it had not arrived by then.
	Void   bool `json:"void,omitzero"`
	Unsent bool `json:"unsent,omitzero"`

	// The rest is set once the call has ended.
	Outcome     *Outcome      `json:"outcome,omitzero"`
	Request     protocol.Hash `json:"request,omitzero"`
	Kept        bool          `json:"kept,omitzero"`
	Result      []byte        `json:"result,omitempty"`
	ContentType string        `json:"content_type,omitempty"`
}

func errAnotherRequest() error {
	return protocol.Conflict.Errorf("this call id was already used for another request").WithHint("send the first request again as it was, or give this one a new id")
}

func servedKey(id ahp.SettlementID) string { return "served/" + string(id) }

// recallServed returns the memo of a call, or nil. The ledger remembers a paid one for good.
func (p *Path) recallServed(id ahp.SettlementID) (*memo[served], error) {
	m, err := loadMemo[served](p.Store, servedKey(id))
	if err = cmp.Or(err, p.Store.Err()); err != nil { // a store that has failed shows writes that are lost
		return nil, err
	} else if m != nil && (m.Value.Outcome == nil || m.Value.Outcome.Receipt != nil) {
		return m, nil
	}
	row, err := p.Store.Ledger().OfCall(id)
	switch {
	case m == nil && errors.Is(err, protocol.NotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case m == nil:
		return p.memoOf(row)
	}
	m.Value.Outcome.Receipt, m.Value.Outcome.Settlement = row.Receipt, row.Settlement
	return m, nil
}

// memoOf returns what the row of a call says of it.
func (p *Path) memoOf(row *store.Row) (*memo[served], error) {
	receipt, err := ahp.OpenReceipt(row.Receipt)
	if err != nil {
		return nil, err
	}
	m := &memo[served]{Value: served{Outcome: &Outcome{Receipt: row.Receipt, Settlement: row.Settlement}, Request: receipt.RequestHash}}
	if s, err := ahp.OpenSettlement(row.Settlement); err == nil && s.Gateway != p.self {
		m.Value.Gateway, m.Value.Outcome.Settlement = s.Gateway, nil
	}
	return m, nil
}

// prolong keeps the outcome of a paid call, which its consumer may have missed, as long as that of a call with an id.
func (p *Path) prolong(id ahp.SettlementID) error {
	return p.Store.UpdateLazily(func(tx *store.Tx) error {
		key, until := servedKey(id), p.expiryAfter(onceMemory)
		m, err := loadMemo[served](tx, key)
		if m == nil || m.Value.Outcome == nil || m.Expires >= until {
			return err
		}
		tx.Delete(m.expiryKey(key))
		m.Expires = until
		tx.Put(m.expiryKey(key), nil)
		return m.save(tx, key)
	})
}

// recallJob is recallServed for a call that may also have outlived its memo unsettled.
func (p *Path) recallJob(j *job) (*memo[served], error) {
	if j.relayed == nil {
		return p.recallServed(j.id)
	}
	open, _, failure := store.Load[*sale](p.Store, saleKey(j.gateway(), j.id)) // first, since it may be on its way to the ledger
	m, err := p.recallServed(j.id)
	if err = cmp.Or(failure, err); m != nil || open == nil || err != nil {
		return m, err
	}
	if m, err = p.memoOf(&open.Row); err == nil {
		m.Value.Gateway = j.gateway()
	}
	return m, err
}

// serveOnce is serve for a call that must not run twice. "Started" is on disk
// before the tool runs, and the outcome before the caller hears it.
func (p *Path) serveOnce(ctx context.Context, j *job) (*Outcome, error) {
	key := servedKey(j.id)
	done, err := p.turns.Take(ctx, key)
	if err != nil {
		return nil, err
	}
	defer done()

	if err := p.checkReplay(j); err != nil { // first, since a sale that is given up voids its memo
		return nil, err
	}
	m, err := p.recallJob(j)
	if err != nil {
		p.Log.Error("cannot read a once-only call's record", "call", j.id, "error", err)
		return nil, protocol.OutcomeUnknown.Errorf("the provider cannot read its record of this call")
	}
	head, first := sum(j.request.hash), m == nil
	switch {
	case first:
	case m.Value.Void:
		return nil, protocol.OutcomeUnknown.Errorf("the call was cut short and given up, and cost nothing")
	case m.Value.Gateway != j.gateway(): // or one could pay for what the other gets
		return nil, protocol.Conflict.Errorf("this call id was already used, and not by the same way").
			WithHint("send it again through the same gateway, or with none, as it went at first")
	case m.Value.Head != head && !m.Value.Head.IsZero():
		return nil, errAnotherRequest()
	case m.Value.Outcome != nil:
		return j.replay(ctx, m.Value)
	case !m.Value.Safe:
		return nil, protocol.OutcomeUnknown.Errorf("the call started but was cut short, and its tool is not safe to repeat")
	}

	if err := p.accept(j); err != nil {
		return nil, err
	}
	if err := p.awaitTurn(ctx, j); err != nil {
		return nil, err
	}
	defer j.tool.freeSlot()
	if err := j.checkStart(); err != nil {
		return nil, err
	}
	if err := j.collect(ctx); err != nil {
		return nil, err
	}
	memory := paidMemory
	if j.envelope.Once {
		memory = onceMemory
	}
	m = &memo[served]{Expires: p.expiryAfter(memory + j.tool.Timeout), Caller: &j.caller, Value: served{Head: head, Safe: j.tool.Safe, Gateway: j.gateway()}}
	var hold *pay.Hold
	var share *deal.Hold
	err = p.Store.Update(func(tx *store.Tx) (err error) {
		if j.line != "" {
			if share, err = p.Deals.Hold(tx, j.line, j.ceiling); err != nil {
				return err
			}
		}
		if j.ceiling > 0 && j.relayed == nil {
			if hold, err = p.Wallet.Hold(tx, j.payer, j.ceiling); err != nil {
				return err
			}
		}
		if first {
			err = m.create(tx, key)
		} else {
			err = m.replace(tx, key)
		}
		if err == nil && j.stored != nil {
			err = j.stored.Begin(tx, j.tool.Safe)
		}
		return err
	})
	defer hold.Release()
	defer share.Release()
	if errors.Is(err, protocol.Limit) || errors.Is(err, protocol.PaymentRequired) || errors.Is(err, protocol.DealEnded) {
		return nil, err
	} else if err != nil {
		return nil, errNoLedger()
	}

	// The tool runs on if its caller hangs up, for the caller to come back to. But a meter
	// stops, unless the caller gave an id to come back with.
	kept := &keeper{caller: j.result.sink, deaf: &j.deaf, insists: !j.envelope.Once && j.pricing.Per != ""}
	if j.stored != nil {
		kept.overflowed = true // its storage has the result, and may cancel it
	} else if j.result.sink = kept; kept.insists {
		j.result.step = ahp.MaxChunk // or most of one large Write could be had, and none of it counted
	} else {
		ctx = p.ctx
	}
	if err := p.run(ctx, j); err != nil {
		if first && NeverStarted(err) {
			p.Store.Update(func(tx *store.Tx) error { return m.forget(tx, key) }) // if not, it is merely refused again
		}
		return nil, err
	}
	return p.settle(j, p.Updater(j.stored != nil, j.caller.Key), func(tx *store.Tx, done *Outcome) error {
		m.Value.Outcome, m.Value.Request = done, sum(j.request.hash)
		if size := int64(len(kept.result)); !kept.overflowed && charge(tx, m.Caller, usage{Bytes: size}) == nil {
			m.Bytes, m.Value.Kept, m.Value.Result, m.Value.ContentType = size, true, kept.result, j.result.ContentType
		}
		if hold != nil {
			if j.charge() > 0 { // the ledger has its papers
				m.Value.Outcome = &Outcome{Problem: done.Problem}
			}
			if err := errors.Join(hold.Capture(tx, string(j.id), j.charge()), j.ticket.Use(tx)); err != nil {
				return err
			}
		}
		if err := share.Capture(tx, usedOfDeal(j.pricing, j.usage(), j.failureKind(), j.charge())); err != nil {
			return err
		}
		if j.stored != nil {
			if err := j.stored.End(tx, done); err != nil {
				return err
			}
		}
		return m.save(tx, key)
	})
}

// replay answers a call that has already ended.
func (j *job) replay(ctx context.Context, before served) (*Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := j.request.drain(ctx, time.Now().Add(answerTimeout)); err != nil {
		return nil, err
	}
	if sum(j.request.hash) != before.Request {
		return nil, errAnotherRequest()
	}
	again := *before.Outcome
	if j.relayed != nil {
		receipt, err := ahp.OpenReceipt(again.Receipt)
		if err != nil {
			return nil, err
		}
		j.relayed.receipt = &receipt.ReceiptBody
	}
	if !before.Kept && again.Problem == nil {
		again.Problem = protocol.ResultGone.Errorf("the call has already run, and its result was too large to keep")
	} else if !before.Kept {
		again.Problem = protocol.ResultGone.Errorf("the call has already run: %v", again.Problem)
	}
	if len(before.Result) > 0 {
		if err := j.result.sink.Send(ctx, before.Result, Head{ContentType: before.ContentType}); err != nil {
			return nil, err
		}
	}
	return &again, nil
}

var errHungUp = errors.New("the caller has hung up")

// A keeper is a sink that keeps a small result, and passes any on for as long as
// the caller takes it.
type keeper struct {
	caller     Sink
	deaf       *bool // it has failed
	insists    bool  // and so does the keeper then
	result     []byte
	overflowed bool
}

func (k *keeper) Progress(ctx context.Context, p tool.Progress) error {
	if !*k.deaf {
		return k.caller.Progress(ctx, p)
	}
	return nil
}

func (k *keeper) Send(ctx context.Context, piece []byte, h Head) error {
	if !*k.deaf {
		*k.deaf = k.caller.Send(ctx, piece, h) != nil
	}
	if *k.deaf && k.insists {
		return errHungUp // the receipt will not cover this piece, so it is not kept
	}
	if k.overflowed = k.overflowed || len(k.result)+len(piece) > MaxKept; k.overflowed {
		k.result = nil
	} else {
		k.result = append(k.result, piece...)
	}
	return nil
}
