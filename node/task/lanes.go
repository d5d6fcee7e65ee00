package task

import (
	"container/list"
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

// A seat is a task's one place in the lanes, which guard it. The zero value is empty.
type seat struct {
	chore chore
	round int // goes up when the chore is replaced or withdrawn
	key   laneKey
	queue *list.List // nil unless it waits
	place *list.Element
}

func (s *seat) join(queue *list.List) { s.queue, s.place = queue, queue.PushBack(s) }

func (s *seat) leave() { s.queue.Remove(s.place); s.queue, s.place = nil, nil }

// A lane is a queue with a few goroutines, and none while it is empty or paused.
type lane struct {
	width, busy int
	again, new  list.List // of seats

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

// push gives a seat a chore, in place of any that it has. With first, it goes ahead of the untried ones.
func (ls *lanes) push(key laneKey, width int, s *seat, first bool, c chore) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.vacate(s)
	l := ls.all[key]
	if l == nil {
		l = new(lane)
		ls.all[key] = l
	}
	if l.width, s.key, s.chore = width, key, c; first {
		s.join(&l.again)
	} else {
		s.join(&l.new)
	}
	ls.staff(key, l)
}

// resize changes how many of a lane's chores are done at once.
func (ls *lanes) resize(key laneKey, width int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.all[key]; l != nil {
		l.width = width
		ls.staff(key, l)
	}
}

// withdraw takes a seat's chore away, so that a lane that stands still holds nothing of tasks that are gone.
func (ls *lanes) withdraw(s *seat) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.vacate(s)
}

func (ls *lanes) vacate(s *seat) {
	if s.round, s.chore = s.round+1, nil; s.queue != nil {
		s.leave()
		ls.staff(s.key, ls.all[s.key])
	}
}

func (l *lane) waiting() int { return l.again.Len() + l.new.Len() }

// look returns how many chores a lane has, and why it last paused.
func (ls *lanes) look(key laneKey) (chores int, cause error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.all[key]; l != nil {
		return l.busy + l.waiting(), l.cause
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
	for l.timer == nil && l.busy < l.width && l.waiting() > 0 {
		queue := &l.again
		if queue.Len() == 0 {
			queue = &l.new
		}
		s := queue.Front().Value.(*seat)
		s.leave()
		c, round, wakes := s.chore, s.round, l.wakes
		var refused time.Duration
		if !l.refused.IsZero() {
			refused = time.Since(l.refused)
		}
		l.busy++
		ls.group.Go(func() { ls.finish(key, l, s, round, wakes, c(refused)) })
	}
	if l.busy+l.waiting() == 0 {
		if delete(ls.all, key); l.timer != nil {
			l.timer.Stop()
			l.timer = nil
		}
	}
}

func (ls *lanes) finish(key laneKey, l *lane, s *seat, round, wakes int, err error) {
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
	if l.cause = err; s.round == round {
		s.join(&l.again)
	}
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
