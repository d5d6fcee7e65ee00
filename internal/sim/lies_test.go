package sim

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	kbucket "github.com/libp2p/go-libp2p-kbucket"
	record "github.com/libp2p/go-libp2p-record"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// nowhere is a place on the simulated network at which nothing answers.
var nowhere = []ma.Multiaddr{ma.StringCast("/ip4/11.255.0.1/udp/7685/quic-v1")}

func madeUp() peer.ID {
	var key protocol.Key
	rand.Read(key[:])
	return key.PeerID()
}

func peersAt(addrs []ma.Multiaddr, ids ...peer.ID) []*pb.Message_Peer {
	var infos []peer.AddrInfo
	for _, id := range ids {
		infos = append(infos, peer.AddrInfo{ID: id, Addrs: addrs})
	}
	return pb.RawPeerInfosToPBPeers(infos)
}

// madeUpNear returns peers that do not exist, the closest to key of a few thousand.
func madeUpNear(key []byte, count int) []peer.ID {
	ids := make([]peer.ID, 3000)
	for i := range ids {
		ids[i] = madeUp()
	}
	return kbucket.SortClosestPeers(ids, kbucket.ConvertKey(string(key)))[:count]
}

// nearest returns nodes by their distance from a key of the DHT, the closest first.
func nearest(nodes []*Node, key string) []*Node {
	distance := func(n *Node) []byte {
		return kbucket.Xor(kbucket.ConvertPeerID(n.Key().PeerID()), kbucket.ConvertKey(key))
	}
	return slices.SortedFunc(slices.Values(nodes), func(a, b *Node) int { return bytes.Compare(distance(a), distance(b)) })
}

// lie has nodes answer every request of the DHT so.
func lie(liars []*Node, answer func(reply *pb.Message)) {
	for _, n := range liars {
		n.Network().Host().SetStreamHandler(kadProtocol, func(s p2p.Stream) {
			defer s.Reset()
			for {
				var request pb.Message
				if raw, err := network.ReadMessage(s, 1<<20); err != nil || pb.Unmarshal(raw, &request) != nil {
					return
				}
				reply := pb.NewMessage(request.GetType(), request.GetKey(), 0)
				answer(reply)
				s.Write(protoMessage(reply))
			}
		})
	}
}

// seeker readies a node that has never heard of the provider, and hears the liars first.
func seeker(t *testing.T, n, provider *Node, liars []*Node) *Node {
	n.Discovery().DHT().RoutingTable().RemovePeer(provider.Key().PeerID())
	n.Network().Host().Peerstore().ClearAddrs(provider.Key().PeerID())
	for _, liar := range liars {
		n.Discovery().DHT().RoutingTable().TryAddPeer(liar.Key().PeerID(), true, false)
	}
	connect(t, n, liars...)
	if n.Network().IsConnected(provider.Key()) {
		t.Fatal("the seeker has met the provider")
	}
	return n
}

// liars is how many of the eight holders that a search asks may lie.
const liars = 7

func TestSearchSeesThroughLyingHolders(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(40)
		name := protocol.Derive("tool name", "upper")
		nodes := nearest(net.Nodes, "\x12\x20"+string(name[:]))
		provider := nodes[len(nodes)-1]
		share(t, provider, "upper", "")
		net.Settle()
		provider.Passive.Store(true)

		for i, test := range []struct {
			name   string
			answer func(*pb.Message)
		}{
			{"withhold the record", func(*pb.Message) {}},
			{"make up providers with no address", func(m *pb.Message) { m.ProviderPeers = peersAt(nil, madeUpNear(m.Key, 1024)...) }},
			{"make up providers that are silent", func(m *pb.Message) { m.ProviderPeers = peersAt(nowhere, madeUpNear(m.Key, 200)...) }},
			{"give the provider a false address", func(m *pb.Message) {
				m.ProviderPeers = peersAt(nowhere, append(madeUpNear(m.Key, 20), provider.Key().PeerID())...)
			}},
			{"make up closer peers with no address", func(m *pb.Message) { m.CloserPeers = peersAt(nil, madeUpNear(m.Key, 20)...) }},
			{"make up closer peers that are silent", func(m *pb.Message) { m.CloserPeers = peersAt(nowhere, madeUpNear(m.Key, 20)...) }},
			{"never answer", func(*pb.Message) { time.Sleep(20 * time.Second) }},
		}[:sized(7, 2)] {
			lie(nodes[:liars], test.answer)
			n := seeker(t, nodes[len(nodes)-2-i], provider, nodes[:liars])
			var found []discovery.Listing
			began := time.Now()
			sent := Count([]*Node{n}, func() {
				found = n.Discovery().Lookup(t.Context(), "upper", func(discovery.Listing) bool { return true })
			})
			took := time.Since(began)
			t.Log(test.name, took, sent[Dial])
			if len(found) != 1 || found[0].Provider != provider.Key() || took > 5*time.Second || sent[Dial] > 400 {
				t.Errorf("when holders %s, %d are found, in %v and %d dials", test.name, len(found), took, sent[Dial])
			}
		}
	})
}

func TestForgedAndStaleManifestsMisleadNobody(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		provider := net.addSubject(node.Config{Network: OpenNetwork})
		net.Grow(30)
		net.Settle()
		provider.Passive.Store(true)
		key, signer := manifestKey(provider.Key()), provider.store.Signer()
		nodes := nearest(net.Nodes[1:], key)
		later := ahp.ManifestBody{Seq: 1000, Expires: time.Now().Add(time.Hour).Unix(), Addrs: []string{nowhere[0].String()}}
		expired, older := later, later
		expired.Expires, older.Seq = time.Now().Add(-24*time.Hour).Unix(), 0

		for i, test := range []struct {
			name     string
			value    []byte
			believed bool // until a better one comes
		}{
			{"another key's", manifestOf(protocol.GenerateSigner(), later, 0), false},
			{"an altered", bytes.Replace(manifestOf(signer, older, 0), []byte(`"seq":0`), []byte(`"seq":9`), 1), false},
			{"an expired", manifestOf(signer, expired, 0), false},
			{"an older", manifestOf(signer, older, 0), true},
		} {
			lie(nodes[:liars], func(m *pb.Message) { m.Record = record.MakePutRecord(key, test.value) })
			n := seeker(t, nodes[len(nodes)-1-i], provider.Node, nodes[:liars])
			began := time.Now()
			if err := n.Discovery().Reach(t.Context(), provider.Key()); err != nil || time.Since(began) > 2*time.Second {
				t.Errorf("given %s manifest, it took %v and ended with %v", test.name, time.Since(began), err)
			}
			known := fmt.Sprint(n.Network().Host().Peerstore().Addrs(provider.Key().PeerID()))
			if tried := bytes.Contains([]byte(known), []byte(later.Addrs[0])); tried && !test.believed {
				t.Errorf("the address in %s manifest was taken up", test.name)
			}
		}
	})
}
