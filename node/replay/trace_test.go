package replay

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const year = 365 * 24 * time.Hour

// A host is a memory of nonces whose two clocks are the test's.
type host struct {
	*Memory
	store  *store.Store
	uptime time.Duration
	now    time.Time
	taken  map[string]time.Time
}

func newHost(t *testing.T) *host {
	st, err := store.OpenMemory(nil, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	h := &host{Memory: Open(st, "/test/", anp.NonceLife), store: st, now: time.Unix(1_800_000_000, 0), taken: map[string]time.Time{}}
	h.Memory.uptime = func() time.Duration { return h.uptime }
	return h
}

func (h *host) spend(nonce string, date time.Time) error {
	return h.store.UpdateLazily(func(tx *store.Tx) error { return h.Spend(tx, protocol.Derive("test", nonce), date) })
}

// serve takes new nonces, one at each step, from senders whose clocks are as far off as they may be.
func (h *host) serve(count int, step time.Duration) (refused int) {
	for i := range count {
		h.uptime, h.now = h.uptime+step, h.now.Add(step)
		nonce, date := fmt.Sprint(h.uptime, len(h.taken)), h.now.Add(time.Duration(i%3-1)*(anp.MaxSkew-time.Millisecond))
		if h.spend(nonce, date) != nil {
			refused++
		} else {
			h.taken[nonce] = date
		}
	}
	return refused
}

func (h *host) count(prefix string) (keys, size int) {
	for item := range h.store.Scan(store.Range{Prefix: prefix}) {
		if !strings.HasSuffix(item.Name, "/") {
			keys, size = keys+1, size+len(item.Value)
		}
	}
	return keys, size
}

func TestANonceIsKeptForItsLifeAndThenDropped(t *testing.T) {
	h := newHost(t)
	spend := func(nonce string, uptime time.Duration) error {
		h.uptime = uptime
		return h.spend(nonce, h.now.Add(uptime))
	}
	for at := 10 * time.Minute; at < 5*time.Hour; at += 23*time.Minute - time.Second {
		nonce := at.String()
		if err := errors.Join(spend(nonce, at), spend(nonce+" later", at+anp.NonceLife)); err != nil {
			t.Fatal(err)
		}
		for _, again := range []time.Duration{at, at + anp.NonceLife, at - 10*time.Minute} { // the last is after a crash
			if !errors.Is(spend(nonce, again), protocol.Replay) {
				t.Errorf("spent at %v, it is good at %v", at, again)
			}
		}
	}
	if kept, _ := h.count("/test/"); kept > 3 {
		t.Errorf("%d nonces are kept", kept)
	}
}

func TestNoJumpOfTheClockLetsAReplayInOrShutsSendersOut(t *testing.T) {
	h := newHost(t)
	for i, jump := range []time.Duration{0, -11 * time.Minute, -time.Hour, 5 * year, time.Hour, -5 * year, -20 * year, 20 * year, -3 * time.Hour} {
		h.now = h.now.Add(jump)
		if refused := h.serve(100, time.Duration(10+20*i)*time.Second); refused > 0 {
			t.Errorf("after a jump of %v, %d new nonces are refused", jump, refused)
		}
		h.uptime -= time.Duration(i%2) * 10 * time.Minute // a crash
		for nonce, date := range h.taken {                // each as if the clock were set to its date
			if err := h.spend(nonce, date); !errors.Is(err, protocol.Replay) && !(errors.Is(err, protocol.Expired) && strings.Contains(err.Error(), "clock")) {
				t.Fatalf("after a jump of %v, the replay of %v gives %v", jump, date, err)
			}
		}
	}
}

func TestAFullTraceRefusesOnlyTheDatesThatAreForgotten(t *testing.T) {
	h := newHost(t)
	if err := h.store.Update(func(tx *store.Tx) error {
		for row := range int64(filterRows) {
			tx.Put(h.trace.prefix+store.Number(row), bytes.Repeat([]byte{0xff}, rowBytes))
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	for _, jump := range []time.Duration{0, 5 * year, -5 * year} {
		h.now = h.now.Add(jump)
		if refused := h.serve(300, 7*time.Second) + h.serve(100, 5*time.Hour); refused > 0 {
			t.Errorf("after a jump of %v, %d new nonces are refused", jump, refused)
		}
	}
	if _, size := h.count(h.trace.prefix); size > 1<<20+2<<10 {
		t.Errorf("the trace takes %d bytes", size)
	}
}
