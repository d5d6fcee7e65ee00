package via

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

func TestAPinMovesOnlyForward(t *testing.T) {
	st, err := store.OpenMemory(nil, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	net, err := network.Open(network.Config{Name: "test", Listen: []string{networktest.Loopback}}, st, networktest.Log(t))
	if err != nil {
		t.Fatal(err)
	}
	defer net.Close()
	provider, now := protocol.GenerateSigner(), time.Now()
	for i, step := range []struct {
		key     byte
		hours   time.Duration
		revoked bool
		refusal string
	}{
		{1, -1, false, "expired"},
		{1, 2, false, ""},
		{2, 4, false, ""},
		{1, 2, false, "older"},
		{3, 4, false, "older"},
		{2, 3, false, ""}, // the pinned key, before its binding was renewed
		{3, 5, true, "revoked"},
		{2, 4, false, ""},
	} {
		key := ahp.EncryptKey{step.key}
		r := &ahp.Registration{RegistrationBody: ahp.RegistrationBody{Principal: provider.Key(), Keys: ahp.Bind(provider, key, now.Add(step.hours*time.Hour))}}
		if step.revoked {
			r.Revocations = []ahp.Revocation{ahp.Revoke(provider, key, now)}
		}
		err := NewPool(Config{Store: st, Network: net}).Pin(r) // a new pool knows only what is stored
		if step.refusal == "" && err != nil || step.refusal != "" && (!errors.Is(err, protocol.Expired) || !strings.Contains(err.Error(), step.refusal)) {
			t.Errorf("step %d: want %q, got %v", i, step.refusal, err)
		}
	}
}
