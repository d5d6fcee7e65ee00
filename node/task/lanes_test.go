package task

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

func TestALaneThatStandsStillHoldsNothingOfWithdrawnChores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls, key, head := newLanes(new(work.Group)), laneKey{tool: "down"}, new(seat)
		ls.push(key, 1, head, false, func(time.Duration) error { return protocol.Unavailable })
		for range 1000 {
			s := new(seat)
			ls.push(key, 1, s, false, func(time.Duration) error { t.Error("a withdrawn chore ran"); return nil })
			ls.withdraw(s)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if chores, _ := ls.look(key); chores != 1 {
			t.Fatalf("it holds %d", chores)
		}
		if ls.withdraw(head); len(ls.all) != 0 {
			t.Fatal("the lane is still there")
		}
	})
}

func TestAllThatWaitForAMissingToolGiveUpAfterOneGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls := newLanes(new(work.Group))
		var failed atomic.Int32
		for range 1000 {
			ls.push(laneKey{tool: "missing"}, atOnce, new(seat), false, func(refused time.Duration) error {
				if refused < grace {
					return &doubtful{protocol.NotFound}
				}
				failed.Add(1)
				return nil
			})
		}
		time.Sleep(grace - time.Second)
		early := failed.Load()
		if time.Sleep(5 * time.Second); early != 0 || failed.Load() != 1000 {
			t.Fatalf("%d gave up early, and %d in time", early, failed.Load())
		}
	})
}
