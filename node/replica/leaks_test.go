package replica

import (
	"context"
	"runtime"
	"testing"
	"time"
)

func TestAContextThatGossipAbandonsIsFreedAndOneInUseEnds(t *testing.T) {
	life, end := context.WithCancel(t.Context())
	used, cancel := context.WithCancel(forgetfulContext{life})
	defer cancel()
	inUse := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapObjects)
	}
	const streams = 20_000
	before := inUse()
	for range streams {
		_, abandoned := context.WithCancel(forgetfulContext{life})
		_ = abandoned
	}
	for deadline := time.Now().Add(10 * time.Second); inUse()-before > streams/2; time.Sleep(10 * time.Millisecond) { // cleanups run in the background
		if time.Now().After(deadline) {
			t.Fatalf("%d streams have left %d objects", streams, inUse()-before)
		}
	}
	end()
	select {
	case <-used.Done():
	case <-time.After(10 * time.Second):
		t.Error("a context that is in use did not end with its parent")
	}
}
