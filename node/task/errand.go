package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// The sender's keys, each followed by a task's id.
const (
	errandPrefix  = "/task/sent/"      // record
	dataPrefix    = "/task/sent-data/" // its spools, and "/outcome"
	partialPrefix = "/task/partial/"   // nothing; its input is being read
)

// A record is what the sender stores of a task.
type record struct {
	Task
	Owner   string        `json:"owner,omitempty"` // the agent's ID
	Place   int64         `json:"place"`
	Request protocol.Hash `json:"request"`          // to tell a repeated Submit from another
	Expires int64         `json:"expires,omitzero"` // seconds of uptime, once it has ended

	Input     input   `json:"input"`
	InputType string  `json:"input_type,omitempty"`
	MaxBytes  int64   `json:"max_bytes,omitzero"`
	MaxTokens int64   `json:"max_tokens,omitzero"`
	Timeout   float64 `json:"timeout,omitzero"` // seconds
	UnderDeal bool    `json:"under_deal,omitzero"`
	Bare      bool    `json:"bare,omitzero"`
	// Price is the list price that it pays at most. It is nil until the node has seen one.
	Price *tool.Pricing `json:"price,omitzero"`
	// Device is the tool's when the task was submitted, if the tool is the node's own.
	Device *string `json:"device,omitzero"`

	Freshness tool.Freshness `json:"freshness,omitzero"`
}

// An errand is one task, on the sender's side.
type errand struct {
	id, owner string
	place     int64
	changed   work.Signal
	chore     seat

	turn    sync.Mutex // held for an attempt, and to end it
	writing sync.Mutex // held while the record changes
	gone    bool       // it has been forgotten; under writing

	mu     sync.Mutex
	record record
	output *spool
	lane   laneKey
	ticket int                // only the chore that has the latest may go on
	stop   context.CancelFunc // of the attempt under way

	interrupted int // how many wait for the turn, and want no attempt to start
}

func (b *Board) newErrand(r record) *errand {
	return &errand{id: r.ID, owner: r.Owner, place: r.Place, record: r, output: outputOf(b.store, dataPrefix+r.ID, r.Restarts, r.Output)}
}

func (b *Board) inputOf(r record) *spool { return inputOf(b.store, dataPrefix+r.ID, r.Input.size()) }

func (e *errand) snapshot() record {
	r, _ := e.look()
	return r
}

// look returns the record, and the output that goes with it.
func (e *errand) look() (record, *spool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.record
	r.Output = e.output.size()
	return r, e.output
}

func (b *Board) view(e *errand) *Task {
	t := e.snapshot().Task
	e.mu.Lock()
	key := e.lane
	e.mu.Unlock()
	if _, cause := b.lanes.look(key); cause != nil && !t.State.Ended() {
		t.Waiting = cause.Error()
	}
	return &t
}

// change edits the record, and shows that once update has stored it. With a nil update the
// change need not outlast a restart, and edit gets no transaction.
func (b *Board) change(e *errand, update func(func(*store.Tx) error) error, edit func(*store.Tx, *record) error) (err error) {
	e.writing.Lock()
	defer e.writing.Unlock()
	r, output := e.look()
	if r.State.Ended() {
		return nil
	}
	restarts := r.Restarts
	if update == nil {
		err = edit(nil, &r)
	} else {
		err = update(func(tx *store.Tx) error {
			if err := edit(tx, &r); err != nil {
				return err
			}
			stored := r
			if !r.State.Ended() {
				stored.Output, stored.Progress, stored.Waiting = 0, nil, ""
			}
			return tx.Save(errandPrefix+r.ID, &stored)
		})
	}
	if err != nil {
		return err
	}
	if r.Restarts != restarts {
		output = outputOf(b.store, dataPrefix+r.ID, r.Restarts, 0)
	}
	e.mu.Lock()
	e.record, e.output = r, output
	e.mu.Unlock()
	e.changed.Fire()
	return nil
}

func (b *Board) load() error {
	for r, err := range store.All[record](b.store, errandPrefix) {
		if err != nil {
			return err
		}
		e := b.newErrand(*r)
		if !r.State.Ended() {
			b.room.add(ownerAccounts(e.owner), load{bytes: r.Input.size()})
			if err := e.output.recover(); err != nil {
				return err
			}
		}
		b.room.add(ownerAccounts(e.owner), load{1, e.output.size()})
		b.errands[e.id] = e
	}
	return b.store.UpdateLazily(func(tx *store.Tx) error {
		for item, err := range tx.Scan(store.Range{Prefix: partialPrefix}) {
			if err != nil {
				return err
			}
			tx.DeletePrefix(dataPrefix + item.Name + "/")
			tx.Delete(partialPrefix + item.Name)
		}
		return nil
	})
}

// end stores how a task ended. The caller has its turn.
func (b *Board) end(e *errand, result *call.Result, failure error) error {
	before, output := e.look()
	update := b.store.Update
	if result != nil && before.Provider == b.self {
		update = b.store.UpdateLazily // after a crash the receipt leads here again
	}
	if result != nil {
		b.results.Add(e, *result)
	}
	err := b.change(e, update, func(tx *store.Tx, r *record) error {
		r.State, r.Problem = Done, protocol.ProblemOf(failure)
		if errors.Is(failure, protocol.Cancelled) {
			r.State = Cancelled
		} else if failure != nil {
			r.State = Failed
		}
		r.Finished, r.Expires = time.Now(), expiry(b.store, Kept)
		r.Cancelling, r.Waiting, r.EstimatedFinish = false, "", time.Time{}
		b.inputOf(*r).drop(tx)
		output.seal(tx)
		if result != nil {
			r.Receipt = result.Receipt.ID
			papers := &call.Outcome{Receipt: result.Receipt.Bytes(), Settlement: result.Settlement.Bytes()}
			if err := tx.Save(dataPrefix+r.ID+"/outcome", papers); err != nil {
				return err
			}
		}
		return b.path.Release(tx, r.ID)
	})
	if err != nil {
		return err
	}
	output.sealed()
	if !before.State.Ended() {
		b.path.Traffic.Report(store.Consumer, before.Submitted, failure)
	}
	b.lanes.withdraw(&e.chore)
	b.room.add(ownerAccounts(e.owner), load{bytes: -before.Input.size()})
	if result == nil {
		b.path.Released()
	}
	return nil
}

func expiry(st *store.Store, after time.Duration) int64 {
	return int64((st.Uptime() + after) / time.Second)
}

// forget drops a task that has ended.
func (b *Board) forget(e *errand) error {
	e.writing.Lock()
	defer e.writing.Unlock()
	r, output := e.look()
	if e.gone {
		return nil
	}
	err := b.store.UpdateLazily(func(tx *store.Tx) error {
		output.drop(tx)
		tx.Delete(dataPrefix + e.id + "/outcome")
		tx.Delete(errandPrefix + e.id)
		return nil
	})
	if err == nil {
		e.gone = true
		b.mu.Lock()
		delete(b.errands, e.id)
		b.mu.Unlock()
		b.room.add(ownerAccounts(e.owner), load{-1, -r.Output})
	}
	return err
}
