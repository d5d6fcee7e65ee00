package access

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// MaxApprovals is how many questions of one kind can wait for the operator.
const MaxApprovals = 1024

const (
	approvalPrefix = "/access/approval/" // kind/subject: Approval
	maxSummary     = 600                 // characters
)

// An Approval is a question that waits for the operator.
type Approval struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	Summary string    `json:"summary"` // one printable line
	Agent   string    `json:"agent,omitempty"`
	Time    time.Time `json:"time"`

	// Subject is what the question is about. Of each kind, one waits for a subject.
	Subject string `json:"subject"`
	// Detail is exactly what is to be approved.
	Detail jsontext.Value `json:"detail,omitzero"`
}

func approvalKey(kind, subject string) string { return approvalPrefix + kind + "/" + subject }

// A Decider carries out the operator's answer. The question stays if it fails, and after a
// crash it may be given the same answer again.
type Decider func(ctx context.Context, a Approval, approved bool) error

// Approvals is the queue of questions for the operator. It is safe for concurrent use.
type Approvals struct {
	store    *store.Store
	deciders sync.Map // kind: Decider
	deciding work.Turns
	keys     *lru.Cache[string, string] // where each id was last seen, so that an answer reads one question
}

// OpenApprovals returns the queue that is kept in a store.
func OpenApprovals(st *store.Store) *Approvals {
	keys, _ := lru.New[string, string](4 * MaxApprovals) // fails only for a size below 1
	return &Approvals{store: st, keys: keys}
}

// Handle says who carries out the answers to questions of a kind, from now on.
func (q *Approvals) Handle(kind string, decide Decider) { q.deciders.Store(kind, decide) }

// Ask queues a question, and returns it with its ID and Time. If the same one waits, that is
// returned. Another on its subject is replaced, under a new id, so that an answer is always to
// what the operator read.
func (q *Approvals) Ask(tx *store.Tx, a Approval) (Approval, error) {
	a.Summary = protocol.Printable(a.Summary, maxSummary)
	key := approvalKey(a.Kind, a.Subject)
	before, waits, err := store.Load[Approval](tx, key)
	switch {
	case err != nil:
		return a, err
	case !waits:
		if err := checkRoom(tx, a.Kind); err != nil {
			return a, err
		}
	case before.Summary == a.Summary && before.Agent == a.Agent && slices.Equal(compact(before.Detail), compact(a.Detail)):
		return before, nil
	}
	a.ID, a.Time = "ap_"+strings.ToLower(rand.Text()[:10]), time.Now()
	return a, tx.Save(key, a)
}

func compact(value jsontext.Value) jsontext.Value {
	value = value.Clone()
	value.Compact() // what is not JSON is refused when it is saved
	return value
}

func checkRoom(tx *store.Tx, kind string) error {
	waiting := 0
	for _, err := range tx.Scan(store.Range{Prefix: approvalKey(kind, "")}) {
		if err != nil {
			return err
		}
		waiting++
	}
	if waiting >= MaxApprovals {
		return protocol.LimitReached("approvals", time.Hour, "%d questions of the kind %q wait for the operator already", MaxApprovals, kind)
	}
	return nil
}

// Withdraw takes back the question on a subject, if one waits.
func (q *Approvals) Withdraw(tx *store.Tx, kind, subject string) {
	tx.Delete(approvalKey(kind, subject))
}

// List returns the questions that wait, oldest first.
func (q *Approvals) List() ([]Approval, error) {
	waiting := []Approval{}
	for a, err := range store.All[Approval](q.store, approvalPrefix) {
		if err != nil {
			return nil, err
		}
		waiting = append(waiting, *a)
		q.keys.Add(a.ID, approvalKey(a.Kind, a.Subject))
	}
	slices.SortStableFunc(waiting, func(a, b Approval) int { return a.Time.Compare(b.Time) })
	return waiting, nil
}

// Approve answers a question with yes, and returns it when that has been carried out.
func (q *Approvals) Approve(ctx context.Context, id string) (Approval, error) {
	return q.answer(ctx, id, true)
}

// Deny answers a question with no.
func (q *Approvals) Deny(ctx context.Context, id string) (Approval, error) {
	return q.answer(ctx, id, false)
}

func (q *Approvals) find(id string) (Approval, error) {
	if key, listed := q.keys.Get(id); listed {
		if a, _, err := store.Load[Approval](q.store, key); err != nil || a.ID == id {
			return a, err
		}
	}
	for a, err := range store.All[Approval](q.store, approvalPrefix) {
		if err != nil {
			return Approval{}, err
		} else if a.ID == id {
			return *a, nil
		}
	}
	return Approval{}, protocol.NotFound.Errorf("no approval %.40q is waiting: it may have been answered, or overtaken", id).
		WithHint("souk approvals lists those that are")
}

func (q *Approvals) answer(ctx context.Context, id string, approved bool) (Approval, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	done, err := q.deciding.Take(ctx, id)
	if err != nil {
		return Approval{}, err
	}
	defer done()
	a, err := q.find(id)
	if err != nil {
		return Approval{}, err
	}
	if decide, handled := q.deciders.Load(a.Kind); handled {
		err = decide.(Decider)(ctx, a, approved)
	} else if approved {
		err = protocol.Unavailable.Errorf("the part of the node that asked about this %s is not running", a.Kind)
	}
	if err != nil {
		return a, err
	}
	return a, q.store.Update(func(tx *store.Tx) error {
		now, _, err := store.Load[Approval](tx, approvalKey(a.Kind, a.Subject))
		if now.ID == a.ID {
			q.Withdraw(tx, a.Kind, a.Subject)
		}
		return err
	})
}
