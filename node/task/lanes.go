package task

import (
	"errors"
	"sync"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// A laneKey says which tasks wait together.
type laneKey struct {
	peer protocol.Key
	tool string // folded
	step step
}

// A chore returns an error to be done again after a pause, which the whole of its lane shares.
// It is told for how long the lane has been refused.
type chore func(refused time.Duration) error

// A lane is a queue with a few goroutines, and none while it is empty or paused.
type lane struct {
	width, busy int
	again, new  []chore

	timer   *time.Timer // set while it is paused
	pause   time.Duration
	cause   error
	refused time.Time // since when the cause has been a refusal
	wakes   int
}

// lanes does chores in order of arrival within each key.
type lanes struct {
	group *work.Group

	mu  sync.Mutex
	all map[laneKey]*lane
}

func newLanes(group *work.Group) *lanes { return &lanes{group: group, all: map[laneKey]*lane{}} }

func (ls *lanes) push(key laneKey, width int, c chore) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.all[key]
	if l == nil {
		l = new(lane)
		ls.all[key] = l
	}
	l.width, l.new = width, append(l.new, c)
	ls.staff(key, l)
}

// look returns how many chores a lane has, and why it last paused.
func (ls *lanes) look(key laneKey) (chores int, cause error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.all[key]; l != nil {
		return l.busy + len(l.again) + len(l.new), l.cause
	}
	return 0, nil
}

// moving notes that a chore of the lane has got through, though it may take long yet.
func (ls *lanes) moving(key laneKey) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.all[key]; l != nil && l.timer == nil {
		l.cause = nil
	}
}

// staff starts the chores that may start, and forgets a lane that has none.
func (ls *lanes) staff(key laneKey, l *lane) {
	for l.timer == nil && l.busy < l.width && len(l.again)+len(l.new) > 0 {
		queue := &l.again
		if len(l.again) == 0 {
			queue = &l.new
		}
		c, wakes := (*queue)[0], l.wakes
		(*queue)[0], *queue = nil, (*queue)[1:]
		var refused time.Duration
		if !l.refused.IsZero() {
			refused = time.Since(l.refused)
		}
		l.busy++
		ls.group.Go(func() { ls.finish(key, l, c, wakes, c(refused)) })
	}
	if l.busy+len(l.again)+len(l.new) == 0 {
		delete(ls.all, key)
	}
}

func (ls *lanes) finish(key laneKey, l *lane, c chore, wakes int, err error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	defer ls.staff(key, l)
	if l.busy--; err == nil {
		if l.timer == nil {
			l.pause, l.cause = 0, nil
		}
		if time.Since(l.refused) < grace || time.Since(l.refused) > 2*grace { // in between, those behind fail too
			l.refused = time.Time{}
		}
		return
	}
	l.again, l.cause = append(l.again, c), err
	if _, refusal := errors.AsType[*doubtful](err); !refusal {
		l.refused = time.Time{}
	} else if l.refused.IsZero() {
		l.refused = time.Now()
	}
	if l.timer != nil || l.wakes != wakes {
		return
	}
	longest := 2 * time.Second
	if errors.Is(err, protocol.Unreachable) {
		longest = time.Minute
	}
	l.pause = min(max(2*l.pause, 20*time.Millisecond), longest)
	l.timer = time.AfterFunc(l.pause, func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.resume(key, l)
	})
}

func (ls *lanes) resume(key laneKey, l *lane) {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
		ls.staff(key, l)
	}
}

// wake ends the pause of the lanes that are wanted.
func (ls *lanes) wake(wanted func(laneKey) bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for key, l := range ls.all {
		if wanted(key) {
			l.wakes, l.pause = l.wakes+1, 0
			ls.resume(key, l)
		}
	}
}

// A doubtful is a refusal that counts only when it has lasted for the grace.
type doubtful struct{ error }

func (d *doubtful) Unwrap() error { return d.error }
