package negotiate

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

func webStore(t *testing.T) *store.Store {
	st, err := store.OpenMemory(nil, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func TestANonceIsKeptForItsLifeAndThenDropped(t *testing.T) {
	st := webStore(t)
	spend := func(nonce string, uptime time.Duration) error {
		return st.Update(func(tx *store.Tx) error { return spendNonce(tx, protocol.Derive("test", nonce), uptime) })
	}
	for at := 10 * time.Minute; at < 5*time.Hour; at += 23*time.Minute - time.Second {
		nonce := at.String()
		if err := errors.Join(spend(nonce, at), spend(nonce+" later", at+anp.NonceLife)); err != nil {
			t.Fatal(err)
		}
		for _, again := range []time.Duration{at, at + anp.NonceLife, at - 10*time.Minute} { // the last is after a crash
			if !errors.Is(spend(nonce, again), protocol.Unauthorized) {
				t.Errorf("spent at %v, it is good at %v", at, again)
			}
		}
	}
	kept := 0
	for item := range st.Scan(store.Range{Prefix: nonces.Prefix}) {
		if !strings.HasSuffix(item.Name, "/") {
			kept++
		}
	}
	if kept > 3 {
		t.Errorf("%d nonces are kept", kept)
	}
}

func TestOnlyUndecidedRegistrationsArePushedOut(t *testing.T) {
	st := webStore(t)
	err := st.Update(func(tx *store.Tx) error {
		for i := range maxUnverified + 4 {
			r := Registration{ID: strconv.Itoa(i), Key: st.Signer().Key(), Status: SandboxOnly}
			if i < 2 {
				r.Status = []Clearance{Verified, Revoked}[i]
			}
			if err := errors.Join(enterRing(tx, r.ID), tx.Save(registrationPrefix+r.ID, r)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []bool{true, true, false, false, true} {
		if _, kept, _ := st.Get(registrationPrefix + strconv.Itoa(i)); kept != want {
			t.Errorf("registration %d is kept: %v", i, kept)
		}
	}
}
