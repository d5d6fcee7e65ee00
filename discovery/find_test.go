package discovery

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

var farFuture = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)

func TestFoundAtOnceThroughAThirdNode(t *testing.T) {
	for i := range 12 {
		b := start(t)
		a, c := start(t, b), start(t, b)
		a.share(about("Upper Case", "Turns text into capitals"))
		switch i % 4 {
		case 0:
			c.mustFind(t, "capital", "Upper Case")
		case 1:
			c.mustFind(t, "", "Upper Case")
		case 2:
			if got := c.Lookup(t.Context(), "upper_case", func(Listing) bool { return true }); len(got) != 1 {
				t.Errorf("Lookup = %v", got)
			}
		case 3:
			if l, err := c.Offer(t.Context(), a.self, "upper-case"); err != nil || l.EncryptKey.IsZero() || l.ProviderName != "test" {
				t.Errorf("Offer = %v, %v", l, err)
			}
		}
		a.down()
		b.down()
		c.down()
	}
}

func TestChangesReachPeersAndCoalesce(t *testing.T) {
	a := start(t)
	b := start(t, a)
	b.mustFind(t, "")
	for _, c := range manyTools("tool", 200) {
		a.share(c)
	}
	if len(a.Known("TOOL 199")) != 1 {
		t.Error("the node does not know its own tool")
	}
	eventually(t, "the peer hears", func() bool { return len(b.Known("tool-199")) == 1 })
	if m, _ := a.publicManifest(); m.Seq > 50 {
		t.Errorf("200 changes made %d manifests", m.Seq)
	}
	a.with(func() { a.tools = nil })
	a.Changed()
	eventually(t, "the peer hears of the withdrawal", func() bool { return len(b.Known("tool-199")) == 0 })
}

func TestSharedAloneAndHandedToNewNeighbours(t *testing.T) {
	a := start(t)
	a.share(about("upper", "capitals"))
	b := start(t, a)
	holds := func(n *testNode) func() bool {
		return func() bool {
			return n.provides(a, nameKey("upper")) && n.provides(a, wordKey("capit")) &&
				n.kad.held(n.ctx, valueKey(manifestNamespace, a.self)) != nil
		}
	}
	eventually(t, "the first peer holds the records", holds(b))
	eventually(t, "the copy is counted", func() bool { return a.Status().ManifestStored == 1 })
	eventually(t, "a later peer holds them too", holds(start(t, b)))
}

// crowd returns more nodes than any one keeps close.
func crowd(t *testing.T) []*testNode {
	nodes := []*testNode{start(t)}
	for range bucketSize + 5 {
		nodes = append(nodes, start(t, nodes[0]))
	}
	return nodes
}

// estrange makes seeker forget all that it knows of other.
func estrange(t *testing.T, seeker, other *testNode) {
	host, id := seeker.net.Host(), other.self.PeerID()
	eventually(t, "they are apart", func() bool {
		host.Network().ClosePeer(id)
		return !seeker.net.IsConnected(other.self) && !other.net.IsConnected(seeker.self)
	})
	seeker.kad.RoutingTable().RemovePeer(id)
	seeker.links.addrs.Remove(other.self)
	seeker.kad.providers.Remove(id)
	host.Peerstore().ClearAddrs(id)
}

func TestWideSearch(t *testing.T) {
	nodes := crowd(t)
	provider, seeker := nodes[1], nodes[len(nodes)-1]
	eventually(t, "the seeker knows the crowd", func() bool {
		seeker.meetNeighbours()
		return seeker.Status().RoutingTable > bucketSize+2
	})
	provider.share(append(manyTools("bulk", 20), about("weather", "Forecasts rain"))...)
	eventually(t, "every key is with the peer closest to it", func() bool {
		for _, key := range providerKeys(provider.offered(protocol.Key{})) {
			closest := provider.kad.RoutingTable().NearestPeer(kbucket.ConvertKey(key))
			if !nodes[slices.IndexFunc(nodes, func(n *testNode) bool { return n.self.PeerID() == closest })].provides(provider, key) {
				return false
			}
		}
		return true
	})

	estrange(t, seeker, provider)
	seeker.mustFind(t, "forecasting", "weather")
	estrange(t, seeker, provider)
	if got := seeker.Lookup(t.Context(), "Bulk 7", nil); len(got) != 1 || got[0].Provider != provider.self {
		t.Errorf("Lookup = %v", got)
	}
	estrange(t, seeker, provider)
	_, err := seeker.Offer(t.Context(), provider.self, "wether")
	if !errors.Is(err, protocol.NotFound) || !slices.Equal(protocol.ProblemOf(err).Suggestions, []string{"weather"}) {
		t.Errorf("Offer of a mistyped name: %#v", err)
	}

	provider.with(func() { provider.audience = seeker.self })
	provider.share(ahp.Capability{Name: "secret", Private: true})
	seeker.with(func() { seeker.contacts = []protocol.Key{provider.self} })
	estrange(t, seeker, provider)
	seeker.mustFind(t, "secret", "secret")

	// Its provider records remain, since none can be withdrawn.
	provider.down()
	seeker.mustFind(t, "weather")
	if _, err := seeker.Offer(t.Context(), provider.self, "weather"); !errors.Is(err, protocol.Unreachable) {
		t.Errorf("Offer of a dead provider: %v", err)
	}
}

func TestSilentPeerHoldsNothingUp(t *testing.T) {
	a := start(t)
	b, silent := start(t, a), start(t, a)
	b.share(about("upper", ""))
	silent.share(about("upper-too", ""))
	a.mustFind(t, "upper", "upper", "upper-too")
	silent.fallSilent(t)

	began := time.Now()
	a.mustFind(t, "upper", "upper")
	if stored, err := b.PublishReceipt(t.Context(), newReceipt(t)); stored != 1 || err != nil {
		t.Errorf("PublishReceipt = %d, %v", stored, err)
	}
	if took := time.Since(began); took >= requestTimeout {
		t.Errorf("they waited %v for the silent peer", took)
	}
}

func TestPrivateToolLeaksNothing(t *testing.T) {
	a := start(t)
	friend, other := start(t, a), start(t, a)
	a.share(about("open", ""))
	other.mustFind(t, "", "open")
	before := other.catalogue.get(a.self).hash

	var notes atomic.Int32
	watcher := bare(t, func(n *network.Network, _ *protocol.Signer) {
		n.Host().SetStreamHandler(manifestProtocol, func(s p2p.Stream) {
			defer s.Close()
			var got note
			if network.ReadJSON(s, maxNote, &got); got.Changed {
				notes.Add(1)
			}
		})
	}, a)
	if _, err := (&Discovery{net: watcher}).talk(t.Context(), a.self, note{}); err != nil {
		t.Fatal(err)
	}

	a.with(func() { a.audience = friend.self })
	a.share(ahp.Capability{Name: "secret", Private: true})
	friend.mustFind(t, "secret", "secret")
	a.mustFind(t, "secret", "secret")
	other.mustFind(t, "secret")
	_, err := other.Offer(t.Context(), a.self, "secrets")
	if !errors.Is(err, protocol.NotFound) || protocol.ProblemOf(err).Suggestions != nil {
		t.Errorf("Offer: %#v", err)
	}
	if other.catalogue.get(a.self).hash != before || other.provides(a, nameKey("secret")) || notes.Load() != 0 {
		t.Error("the private tool changed what outsiders see")
	}
	a.share(about("second", ""))
	eventually(t, "a public change is announced", func() bool { return notes.Load() == 1 })
}

// serving returns a peer that answers every request for its manifest with answer's.
func serving(t *testing.T, to *testNode, answer func(*protocol.Signer) []byte) *network.Network {
	return bare(t, func(n *network.Network, signer *protocol.Signer) {
		n.Host().SetStreamHandler(manifestProtocol, func(s p2p.Stream) {
			defer s.Close()
			network.ReadMessage(s, maxNote)
			network.WriteMessage(s, answer(signer))
		})
	}, to)
}

func TestBadManifestsOnAStreamAreRefused(t *testing.T) {
	n, stranger := start(t), protocol.GenerateSigner()
	for cause, answer := range map[string]func(*protocol.Signer) []byte{
		"was given as that of": func(*protocol.Signer) []byte { return manifestBy(t, stranger, nil).Bytes() },
		"was made for": func(s *protocol.Signer) []byte {
			return manifestBy(t, s, func(m *ahp.ManifestBody) { m.For = stranger.Key() }).Bytes()
		},
		"over the limit": func(*protocol.Signer) []byte { return make([]byte, ahp.MaxManifest+1) },
		"invalid JSON":   func(*protocol.Signer) []byte { return []byte("{") },
	} {
		serving(t, n, answer)
		eventually(t, "the log says "+cause, func() bool { return n.logged(cause) })
	}
	start(t, n).share(about("sound", ""))
	n.mustFind(t, "", "sound")
}

func TestFirstHandManifestChecksNoClockOrSequence(t *testing.T) {
	n := start(t)
	var seq atomic.Int64
	seq.Store(9)
	serving(t, n, func(s *protocol.Signer) []byte {
		return manifestBy(t, s, func(m *ahp.ManifestBody) {
			m.Seq, m.Expires = seq.Load(), 1
			m.Capabilities[0].Name = fmt.Sprint("v", m.Seq)
		}).Bytes()
	})
	n.mustFind(t, "", "v9")
	seq.Store(2)
	n.mustFind(t, "", "v2")
}

func TestRestartedPeerIsFetchedAgain(t *testing.T) {
	b := start(t)
	a := start(t, b)
	a.share(about("old", ""))
	b.mustFind(t, "", "old")
	a.down()
	before, _ := a.publicManifest()
	eventually(t, "the peer is unlisted", func() bool { return len(b.Known("old")) == 0 })
	if !slices.Contains(b.Keys(), a.self) {
		t.Error("its key is forgotten")
	}
	a = startOn(t, a.config.Store, b)
	a.share(about("new", ""))
	eventually(t, "its new tool is known", func() bool { return len(b.Known("new")) == 1 })
	if after, _ := a.publicManifest(); after.Seq <= before.Seq {
		t.Errorf("seq went from %d to %d", before.Seq, after.Seq)
	}
}

func TestStandingOrdersEqualMatches(t *testing.T) {
	n := start(t)
	low, high, loose := start(t, n), start(t, n), start(t, n)
	low.share(about("upper", ""))
	high.share(about("Upper", ""))
	loose.share(about("shout", "upper case"))
	n.with(func() { n.standings = map[protocol.Key]float64{low.self: -0.5, high.self: 0.5, loose.self: 1} })
	n.mustFind(t, "upper", "Upper", "upper", "shout")
}
