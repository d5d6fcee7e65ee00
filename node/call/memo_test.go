package call

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func stranger() *caller { return &caller{Key: protocol.GenerateSigner().Key()} }

func TestSweepForgetsOnlyWhatHasExpired(t *testing.T) {
	st, who := networktest.Store(t), stranger()
	const memos = 2*sweepBatch + 10
	err := st.Update(func(tx *store.Tx) (err error) {
		for i := range memos {
			m := &memo[string]{Expires: int64(100 + i), Caller: who, Bytes: 7}
			err = errors.Join(err, m.create(tx, fmt.Sprint("served/", i)), charge(tx, who, usage{Bytes: 7}))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	left := func(seconds int) (keys int) {
		for more := true; more; {
			if more, err = sweep(st, time.Duration(seconds)*time.Second); err != nil {
				t.Fatal(err)
			}
		}
		for range st.Scan(store.Range{Prefix: "/call/"}) {
			keys++
		}
		return keys
	}
	const accounts = 3
	for _, step := range []struct{ seconds, keys int }{{99, 2*memos + accounts}, {100 + memos - 2, 2 + accounts}, {100 + memos, 0}} {
		if got := left(step.seconds); got != step.keys {
			t.Errorf("after %d s there are %d keys, not %d", step.seconds, got, step.keys)
		}
	}
}

func TestStrangersShareOneAllowance(t *testing.T) {
	st := networktest.Store(t)
	add := func(c *caller, more usage) error {
		return st.Update(func(tx *store.Tx) error { return charge(tx, c, more) })
	}
	first := stranger()
	if err := add(first, usage{IDs: onceOnlyIDs.stranger}); err != nil {
		t.Fatal(err)
	}
	if p := protocol.ProblemOf(add(first, usage{IDs: 1})); p == nil || p.Limit != onceOnlyIDs.name {
		t.Errorf("one id too many gave %+v", p)
	}
	for range keptBytes.strangers / keptBytes.stranger {
		if err := add(stranger(), usage{Bytes: keptBytes.stranger}); err != nil {
			t.Fatal(err)
		}
	}
	known := stranger()
	if p := protocol.ProblemOf(add(known, usage{Bytes: 1})); p == nil || p.Limit != keptBytes.name {
		t.Errorf("a fresh key gave %+v", p)
	}
	if known.Known = true; add(known, usage{Bytes: 1}) != nil {
		t.Error("strangers crowded out a known key")
	}

	var running allowance
	for range runningCalls.strangers {
		if err := running.take(*stranger()); err != nil {
			t.Fatal(err)
		}
	}
	if err := running.take(*stranger()); !errors.Is(err, protocol.Limit) || running.take(*known) != nil {
		t.Errorf("with the strangers' calls all running, another got %v", err)
	}
}
