package replay

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

func admit(st *store.Store, m *msg.Message) (first bool, err error) {
	err = st.Update(func(tx *store.Tx) (err error) {
		first, err = Open(st, "/test/", time.Hour).Admit(tx, m)
		return err
	})
	return first, err
}

func sign(t *testing.T, s *msg.Signer, payload string) *msg.Message {
	m, err := s.Sign(msg.Body{ID: "one", Type: "note", Recipient: msg.Anyone, Payload: []byte(payload)})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestAMessageIsNewOnceAcrossRestarts(t *testing.T) {
	dir, ann, bob := t.TempDir(), msg.Ed25519(protocol.GenerateSigner()), msg.Ed25519(protocol.GenerateSigner())
	original := sign(t, ann, `{"a":1}`)
	for _, step := range []struct {
		name  string
		m     *msg.Message
		first bool
		err   error
	}{
		{"the first", original, true, nil},
		{"a retry", sign(t, ann, `{ "a": 1.0 }`), false, nil},
		{"a replay", original, false, protocol.Replay},
		{"another message under its id", sign(t, ann, `{"a":2}`), false, protocol.Conflict},
		{"another sender's with that id", sign(t, bob, `{"a":2}`), true, nil},
	} {
		st, err := store.Open(dir, store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if first, err := admit(st, step.m); first != step.first || !errors.Is(err, step.err) {
			t.Errorf("%s: first %v, %v", step.name, first, err)
		}
		st.Close()
	}
}

func TestIDsAreKeptWhileRetriesMayComeAndThenGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, err := store.OpenMemory(nil, store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer st.Close()
		ann := msg.Ed25519(protocol.GenerateSigner())
		for i, pause := range []time.Duration{59 * time.Minute, time.Hour, time.Hour, 5 * time.Hour} {
			time.Sleep(pause)
			if first, err := admit(st, sign(t, ann, `{}`)); err != nil || first != (i == 0 || i == 3) {
				t.Errorf("after %v: first %v, %v", pause, first, err)
			}
		}
		kept := 0
		for range st.Scan(store.Range{Prefix: "/test/"}) {
			kept++
		}
		if kept != 2 { // the period, and its one id
			t.Errorf("%d keys are kept", kept)
		}
	})
}
