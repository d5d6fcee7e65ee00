package store

import (
	"runtime"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// fullGroup is how many updates make a sync worth starting at once. Waiting for
// more would leave the processor with nothing to do while the disk works.
const fullGroup = 8

// A syncGroup is the updates that wait for one sync.
type syncGroup struct {
	size atomic.Int32
	done chan struct{}
}

// sync returns when everything applied so far is on disk, or the store has failed.
//
// The first to ask starts a group, and lets whoever else is ready to run join it
// before it syncs. On an idle node that costs nothing, and on a busy one a sync
// takes more processor time than the rest of an update.
func (s *Store) sync() {
	var group *syncGroup
	for group == nil {
		if group = s.gathering.Load(); group == nil {
			s.gathering.CompareAndSwap(nil, &syncGroup{done: make(chan struct{})})
		}
	}
	size := group.size.Add(1)
	if size == 1 {
		runtime.Gosched()
	}
	// Whoever closes the group syncs after every member has applied its writes.
	if (size == 1 || size == fullGroup) && s.gathering.CompareAndSwap(group, nil) {
		if err := s.data.DB.LogData(nil, pebble.Sync); err != nil {
			s.fail(err)
		}
		close(group.done)
	}
	<-group.done
}
