package call

import (
	"sync/atomic"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// An Ended is one half of a call that is over.
type Ended struct {
	Role    store.Role
	Failure protocol.Kind // empty if there was none
	Took    time.Duration
}

// Traffic counts a node's calls, and refuses new ones once its drain has begun. It
// outlasts a Path. The zero value is ready.
type Traffic struct {
	work.Drain
	Watch func(Ended) // may be nil

	served, made atomic.Int64
	earlier      atomic.Int64 // of those served, the ones from before the drain
}

// Running returns how many calls are being served, and made.
func (t *Traffic) Running() (served, made int) { return int(t.served.Load()), int(t.made.Load()) }

// Make counts a call that the node makes. During a drain it allows one only while a
// call from before is being served, since that call's tool may need it.
func (t *Traffic) Make(call func() (*Result, error)) (_ *Result, err error) {
	end := t.begin(store.Consumer, &t.made)
	defer func() { end(err) }()
	if t.Begun() && t.earlier.Load() == 0 {
		return nil, work.ErrStopping()
	}
	return call()
}

// serving counts a call that the node serves, until end is called. That reads how it went.
func (t *Traffic) serving(done **Outcome, err *error) (end func()) {
	ended, earlier := t.begin(store.Provider, &t.served), !t.Begun()
	if earlier {
		t.earlier.Add(1)
	}
	return func() {
		if earlier {
			t.earlier.Add(-1)
		}
		if *done != nil && (*done).Problem != nil {
			ended((*done).Problem)
		} else {
			ended(*err)
		}
	}
}

func (t *Traffic) begin(role store.Role, running *atomic.Int64) (end func(error)) {
	release, started := t.Hold(), time.Now()
	running.Add(1)
	return func(err error) {
		defer release()
		running.Add(-1)
		t.Report(role, started, err)
	}
}

// Report tells Watch of a call that is over. A stored call, which no drain waits for, is counted by this alone.
func (t *Traffic) Report(role store.Role, started time.Time, err error) {
	if t.Watch == nil {
		return
	}
	ended := Ended{Role: role, Took: max(0, time.Since(started))}
	if err != nil {
		ended.Failure = protocol.ProblemOf(err).Kind()
	}
	t.Watch(ended)
}

// turnsAway reports whether a drain keeps a job from starting. The node's own call has
// been let through by Make.
func (p *Path) turnsAway(j *job) bool {
	own := j.caller.Key == p.self && j.stored == nil && j.relayed == nil && !j.unmatched
	return p.Traffic.Begun() && !own
}
