package discovery

import (
	"bytes"
	"strings"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	record "github.com/libp2p/go-libp2p-record"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// put asks one peer to store a value, and reports whether it did.
func (n *testNode) put(t *testing.T, at *testNode, key string, value []byte) bool {
	messenger, _ := pb.NewProtocolMessenger(n.kad.MessageSender())
	return messenger.PutValue(t.Context(), at.self.PeerID(), record.MakePutRecord(key, value)) == nil
}

func TestStoredManifests(t *testing.T) {
	holder := start(t)
	sender, owner := start(t, holder), protocol.GenerateSigner()
	key := valueKey(manifestNamespace, owner.Key())
	for _, c := range []struct {
		what   string
		signer *protocol.Signer
		edit   func(*ahp.ManifestBody)
		stored bool
		logged string
	}{
		{"another's", protocol.GenerateSigner(), nil, false, "was given as that of"},
		{"one for a caller", owner, func(m *ahp.ManifestBody) { m.For = holder.self }, false, "was made for"},
		{"a large one", owner, func(m *ahp.ManifestBody) { m.Capabilities = manyTools(strings.Repeat("x", 90), 600) }, false, "over the DHT's limit"},
		{"a sound one", owner, nil, true, ""},
		{"the same again", owner, nil, true, ""},
		{"an older one", owner, func(m *ahp.ManifestBody) { m.Seq = 4 }, false, ""},
		{"a newer one", owner, func(m *ahp.ManifestBody) { m.Seq = 6 }, true, ""},
	} {
		if got := sender.put(t, holder, key, manifestBy(t, c.signer, c.edit).Bytes()); got != c.stored || !holder.logged(c.logged) {
			t.Errorf("%s: stored %v, cause logged %v", c.what, got, holder.logged(c.logged))
		}
	}
	id := sender.self.PeerID()
	if sender.put(t, holder, "/pk/"+string(id), []byte(id)[2:]) {
		t.Error("the library's own namespace is open")
	}
}

func TestExpiredManifestIsNotFollowed(t *testing.T) {
	holder := start(t)
	seeker, owner := start(t, holder), protocol.GenerateSigner()
	old := manifestBy(t, owner, func(m *ahp.ManifestBody) { m.Expires = 1 })
	seeker.put(t, holder, valueKey(manifestNamespace, owner.Key()), old.Bytes())
	if _, err := seeker.Offer(t.Context(), owner.Key(), "upper"); err == nil || !seeker.logged("it expired") {
		t.Errorf("Offer: %v; cause logged: %v", err, seeker.logged("it expired"))
	}
}

func TestLargeManifestIsCutForTheDHTAlone(t *testing.T) {
	a := start(t)
	b := start(t, a)
	tools := manyTools("tool", 400)
	for i := range tools {
		tools[i].About, tools[i].InputSchema = strings.Repeat("long ", 80), []byte(`{"type":"object"}`)
	}
	a.share(tools...)
	eventually(t, "a partial copy is stored", func() bool {
		m, err := openStoredManifest(a.self, b.kad.held(b.ctx, valueKey(manifestNamespace, a.self)))
		return err == nil && m.Partial && len(m.Capabilities) > 200
	})
	if l, err := b.Offer(t.Context(), a.self, "tool-99"); err != nil || !bytes.Equal(l.InputSchema, tools[99].InputSchema) {
		t.Errorf("Offer = %v, %v", l, err)
	}
}

func TestAllowanceIsPerPeerAndRepublishingIsFree(t *testing.T) {
	holder := start(t)
	greedy, other := start(t, holder), start(t, holder)
	hand := func(n *testNode, p *parcel) bool {
		n.hand(t.Context(), holder.self.PeerID(), []*parcel{p})
		return p.stored.Swap(0) == 1
	}
	parcels := func(name string) []*parcel {
		r := newReceipt(t)
		return []*parcel{newParcel(sealOf(r.ID).key(), sealOf(r.ID).close(r.Bytes())), newParcel(nameKey(name), nil)}
	}
	early, late := parcels("early"), parcels("late")
	for _, p := range early {
		if !hand(greedy, p) {
			t.Fatal("refused within the allowance")
		}
	}
	a := holder.kad.allowanceOf(greedy.self.PeerID())
	a.values.ReserveN(time.Now(), valueAllowance)
	a.values.ReserveN(time.Now(), valueAllowance)
	a.providers.ReserveN(time.Now(), providerAllowance)
	for i := range early {
		if again, more, another := hand(greedy, early[i]), hand(greedy, late[i]), hand(other, late[i]); !again || more || !another {
			t.Errorf("record %d: republished %v, over the allowance %v, from another peer %v", i, again, more, another)
		}
	}
}

func TestProviderAddressesOutlastThePeerstore(t *testing.T) {
	holder := start(t)
	provider := start(t, holder)
	provider.share(about("upper", ""))
	eventually(t, "the record is stored", func() bool { return holder.provides(provider, nameKey("upper")) })
	provider.down()
	messenger, _ := pb.NewProtocolMessenger(start(t, holder).kad.MessageSender())
	holder.net.Host().Peerstore().ClearAddrs(provider.self.PeerID())
	got, _, err := messenger.GetProviders(t.Context(), holder.self.PeerID(), []byte(nameKey("upper")))
	if err != nil || len(got) != 1 || len(got[0].Addrs) == 0 {
		t.Errorf("GetProviders = %v, %v", got, err)
	}
}
