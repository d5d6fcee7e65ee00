package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// sent is what a consumer remembers of a once-only call. The provider knows the
// call by its nonce, and never learns the caller's own id.
type sent struct {
	Head   protocol.Hash `json:"head"`          // of the request, less its body
	Data   protocol.Hash `json:"data,omitzero"` // of the body, unless it was streamed
	Nonce  string        `json:"nonce"`
	Target target        `json:"target"`
	Time   int64         `json:"time,omitzero"` // of a stored call's first envelope
	// Charged says that a gateway's settlement has been booked, though no receipt came.
	Charged bool `json:"charged,omitzero"`
}

const sentPrefix = "sent/"

// onceOnly ties a call to one provider and one nonce. Its memo is stored only if it has an id,
// or is given one when it ends with no answer.
type onceOnly struct {
	path       *Path
	key        string
	madeID     string // for a paid call whose caller gave none
	head, data protocol.Hash
	done       func() // ends this call's turn with the id

	memo     *memo[sent] // nil until the call is bound
	settled  bool        // the provider may have run it, so it can go nowhere else
	purchase *purchase   // nil unless the call's cost is open
}

// keyOf returns the key of the memo that the call has under an id.
func (e *errand) keyOf(id string) string {
	parts := []string{id}
	if e.agent != nil {
		parts = append(parts, e.agent.Token) // ids are per caller, and a name may pass to another
	}
	return sentPrefix + protocol.Derive("call id", parts...).String()
}

// hashes returns those by which the same request is known again.
func (e *errand) hashes() (head, data protocol.Hash, _ error) {
	hash, err := ahp.NewRequestHash(cmp.Or(e.address.Origin+e.address.Path, tool.Fold(e.Tool)), e.params, e.body != nil)
	if err != nil {
		return head, data, err
	} else if e.Data != nil {
		data = protocol.HashOf(e.Data)
	}
	return sum(hash), data, nil
}

// recall waits for other calls with the same id, and finds where they went.
func (p *Path) recall(ctx context.Context, e *errand) (_ *onceOnly, err error) {
	once := &onceOnly{path: p, key: e.keyOf(e.ID)}
	if e.Stored {
		once.key = storedKey(e.ID)
	}
	if once.head, once.data, err = e.hashes(); err != nil {
		return nil, err
	}
	if once.done, err = p.turns.Take(ctx, once.key); err != nil {
		return nil, err
	}
	once.memo, err = loadMemo[sent](p.Store, once.key)
	if once.memo != nil {
		once.settled = !e.Stored // whose provider refuses it only if it has never started
		before := once.memo.Value
		otherData := before.Data != once.data && !before.Data.IsZero() && !once.data.IsZero()
		if before.Head != once.head || otherData || !e.Provider.IsZero() && e.Provider != before.Target.Provider {
			err = errAnotherRequest()
		} else {
			e.once = once
			err = e.followRoute()
		}
	}
	if err != nil {
		once.done()
		p.unanswered.Ring() // an inquiry may have found the turn taken
		return nil, err
	}
	return once, nil
}

func (e *errand) wasSentBefore() bool { return e.once != nil && e.once.settled }

// commit makes the call once-only if it has an id, a price or a deal. What the node must not forget
// is on disk when it returns, so that after any crash it asks the same provider about the same call.
func (p *Path) commit(e *errand, to target, envelope *ahp.Envelope) error {
	paid := to.Ceiling > 0 || to.Deal != ""
	if paid && e.once == nil {
		p.makeID(e, string(envelope.CallID()))
	}
	if e.once == nil {
		return nil
	}
	err := e.bind(to, envelope, paid)
	if errors.Is(err, protocol.OverBudget) && to.Pricing.Free.Calls > 0 {
		if e.unaffordable = err; e.ID != "" { // the provider may take it for nothing
			return e.bind(to, envelope, false)
		}
		e.leave()
		return nil
	}
	return err
}

// makeID takes the turn of a new id, for a paid call that has none.
func (p *Path) makeID(e *errand, id string) {
	e.once = &onceOnly{path: p, key: e.keyOf(id), madeID: id}
	e.once.done, _ = p.turns.Try(e.once.key)
}

// offerID lets a call that may have been charged, and has no answer, be sent again under the id
// that was made for it. It returns the call's failure, which names the id if the outcome is unknown.
func (e *errand) offerID(failure error) error {
	o := e.once
	if o == nil || o.madeID == "" || o.memo == nil || o.purchase == nil && !e.byURL() {
		return failure
	}
	m := o.memo
	m.Expires = o.path.expiryAfter(onceMemory)
	var err error
	if m.Value.Head, m.Value.Data, err = e.hashes(); err == nil {
		err = o.path.Store.Update(func(tx *store.Tx) error { return m.create(tx, o.key) })
	}
	if err != nil {
		o.path.Log.Error("cannot remember a paid call that had no answer", "call", o.madeID, "error", err)
	}
	if err != nil || !errors.Is(failure, protocol.OutcomeUnknown) {
		return failure
	}
	problem := protocol.ProblemOf(failure).WithHint(
		"it may have been charged: send it again with the id %s (--id, Idempotency-Key, or call_tool's id) to get its result without paying twice", o.madeID)
	problem.CallID = o.madeID
	return problem
}

func (e *errand) bind(to target, envelope *ahp.Envelope, paid bool) error {
	o, m := e.once, e.once.memo
	if m == nil {
		m = &memo[sent]{Expires: o.path.expiryAfter(onceMemory), Value: sent{Head: o.head, Data: o.data, Nonce: envelope.Nonce, Target: to}}
		if e.Stored {
			m.Expires, m.Value.Time = untilReleased, envelope.Time
		}
	}
	envelope.Time = cmp.Or(m.Value.Time, envelope.Time)
	envelope.Nonce, envelope.Once = m.Value.Nonce, e.ID != ""
	if o.memo != nil && !paid {
		return nil
	}
	var bought *purchase
	err := o.path.Updater(e.Stored, to.Provider)(func(tx *store.Tx) (err error) {
		if paid {
			bought, err = o.path.buy(tx, e, to, envelope)
		}
		if err != nil || o.memo != nil || e.ID == "" {
			return err
		}
		return m.create(tx, o.key)
	})
	if errors.Is(err, protocol.OverBudget) {
		return err
	} else if err != nil {
		return fmt.Errorf("record the call before sending it: %w", err)
	}
	o.memo, o.purchase = m, bought
	return nil
}

// unbind frees the call after a refusal, and reports whether it could: not if any
// earlier attempt may have run.
func (e *errand) unbind() bool {
	o := e.once
	if o == nil {
		return true
	}
	if o.settled || o.path.Store.Update(func(tx *store.Tx) error {
		return errors.Join(forgetMemo(tx, o.key), o.path.closePurchase(tx, o.purchase, "", 0))
	}) != nil {
		return false
	}
	if o.memo, o.purchase = nil, nil; e.ID == "" {
		e.leave()
	}
	return true
}

// leave ends the call's turn. If its cost is still open, the node goes on asking.
func (e *errand) leave() {
	if o := e.once; o != nil {
		o.done()
		if e.once = nil; o.purchase != nil || o.settled {
			o.path.unanswered.Ring()
		}
	}
}
