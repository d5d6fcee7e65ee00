package negotiate

import (
	"errors"
	"strconv"
	"testing"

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
