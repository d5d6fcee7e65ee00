package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	gossip "github.com/libp2p/go-libp2p-pubsub/pb"
	record "github.com/libp2p/go-libp2p-record"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func protoMessage(m proto.Message) []byte { return message(string(must(proto.Marshal(m)))) }

// manifestOf signs a manifest of about so many bytes.
func manifestOf(signer *protocol.Signer, body ahp.ManifestBody, size int) []byte {
	body.Principal, body.Keys = signer.Key(), ahp.Bind(signer, ahp.EncryptKey{9}, time.Now().Add(time.Hour))
	for i := range size / ahp.MaxAbout {
		body.Capabilities = append(body.Capabilities, ahp.Capability{Name: fmt.Sprint("t", i), About: strings.Repeat("x", ahp.MaxAbout-200)})
	}
	return must(ahp.SignManifest(signer, body)).Bytes()
}

func manifestKey(of protocol.Key) string { return "/manifest/" + string(of[:]) }

// withFort runs a test on a fort of the open network.
func withFort(t *testing.T, test func(*testing.T, *fort)) {
	Run(t, func(t *testing.T, net *Net) {
		net.Limited = true
		f := newFort(t, net, OpenNetwork)
		defer f.leave()
		test(t, f)
	})
}

func TestOneKeyStoresOnlyItsAllowanceInTheDHT(t *testing.T) {
	if raceDetector {
		t.Skip("it is about size")
	}
	withFort(t, func(t *testing.T, f *fort) {
		r := f.stranger(f.Node)
		before, s := f.stored(), r.talk(kadProtocol, nil)
		for range 600 {
			owner := protocol.GenerateSigner()
			key := manifestKey(owner.Key())
			put := pb.NewMessage(pb.Message_PUT_VALUE, []byte(key), 0)
			put.Record = record.MakePutRecord(key, manifestOf(owner, ahp.ManifestBody{}, 64<<10))
			s.Write(protoMessage(put))
			if _, err := network.ReadMessage(s, 1<<20); err != nil {
				break
			}
		}
		if grown := f.stored() - before; grown < 31<<20 || grown > 33<<20 {
			t.Errorf("it stored %d bytes of values, where 32 MiB are allowed", grown)
		}

		s = r.talk(kadProtocol, nil)
		keyOf := func(i int) []byte { return fmt.Append(nil, "key", i) }
		for i := range 8300 {
			add := pb.NewMessage(pb.Message_ADD_PROVIDER, keyOf(i), 0)
			add.ProviderPeers = pb.RawPeerInfosToPBPeers([]peer.AddrInfo{{ID: r.LocalPeer(), Addrs: f.Network().Addrs()}})
			s.Write(protoMessage(add))
		}
		time.Sleep(time.Second)
		for i, want := range map[int]int{8191: 1, 8200: 0} {
			if held := must(f.Discovery().DHT().ProviderStore().GetProviders(t.Context(), keyOf(i))); len(held) != want {
				t.Errorf("its provider record %d is held %d times, where 8,192 are allowed", i, len(held))
			}
		}
		f.holdsOut(t)
	})
}

func TestOneWordHoldsOnlySoManyProviders(t *testing.T) {
	withFort(t, func(t *testing.T, f *fort) {
		held, word := f.Discovery().DHT().ProviderStore(), []byte("word")
		for range 1023 {
			if err := held.AddProvider(t.Context(), word, peer.AddrInfo{ID: madeUp()}); err != nil {
				t.Fatal(err)
			}
		}
		for range 3 {
			r, add := f.stranger(f.Node), pb.NewMessage(pb.Message_ADD_PROVIDER, word, 0)
			add.ProviderPeers = pb.RawPeerInfosToPBPeers([]peer.AddrInfo{{ID: r.LocalPeer(), Addrs: f.Network().Addrs()}})
			r.talk(kadProtocol, protoMessage(add))
		}
		time.Sleep(time.Second)
		if count := len(must(held.GetProviders(t.Context(), word))); count != 1024 {
			t.Errorf("it holds %d", count)
		}
	})
}

func TestGossipFloodIsDroppedBeforeItIsRemembered(t *testing.T) {
	withFort(t, func(t *testing.T, f *fort) {
		s := f.stranger(f.Node).talk(gossipProtocol, nil)
		time.Sleep(10 * time.Second)
		before, topic := heap(), "/souk/replica/1/ratings"
		for batch := range sized(500, 20) {
			var rpc gossip.RPC
			for i := range 200 {
				rpc.Publish = append(rpc.Publish, &gossip.Message{Topic: &topic, Data: fmt.Append(nil, batch, i)})
			}
			if _, err := s.Write(protoMessage(&rpc)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		if grown := heap() - before; grown > 4<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}

		result := must(f.friend.Call(t.Context(), node.Request{Tool: "upper", Provider: f.Key()}))
		must(f.friend.Rate(t.Context(), result.Receipt.ID, 5))
		time.Sleep(100 * time.Millisecond) // too soon for a catch-up
		if f.Reputation().Standing(f.Key()).Ratings != 1 {
			t.Error("an honest rating did not arrive")
		}
	})
}

func TestLargestManifestIsNotFetchedAtAPeersBidding(t *testing.T) {
	withFort(t, func(t *testing.T, f *fort) {
		pest := f.addSubject(node.Config{Network: OpenNetwork})
		manifest, host := manifestOf(pest.store.Signer(), ahp.ManifestBody{}, ahp.MaxManifest/sized(1, 2)), pest.Network().Host()
		var sent atomic.Int64
		host.SetStreamHandler("/souk/manifest/1", func(s p2p.Stream) {
			defer s.Close()
			if network.ReadJSON(s, 1<<10, new(any)) == nil && network.Remote(s) == f.Key() {
				sent.Add(int64(len(manifest)))
				network.WriteMessage(s, manifest)
			}
		})
		connect(t, pest.Node, f.Node)
		const seconds = 5
		for range 10 * seconds {
			s := must(host.NewStream(t.Context(), f.Key().PeerID(), "/souk/manifest/1"))
			s.Write(message(`{"changed":true}`))
			s.Close()
			time.Sleep(100 * time.Millisecond)
		}
		// The first, then 8 MiB, and 1 MiB a second.
		if most := int64(len(manifest) + (8+seconds+1)<<20); sent.Load() > most || len(f.Discovery().Known("t1")) != 1 {
			t.Errorf("the node fetched %d bytes, where %d are allowed, and lists %v", sent.Load(), most, f.Discovery().Known("t1"))
		}
		f.remove(pest.Node)
	})
}

func TestStrangersCallsThatNeverEndLeaveRoomForFriends(t *testing.T) {
	withFort(t, func(t *testing.T, f *fort) {
		var running atomic.Int32
		shareSlow(t, f.Node, &running)
		for range 5 {
			r := f.stranger(f.Node)
			for range 70 {
				r.open(callProtocol, r.callFrame(f.Node, true, nil))
			}
		}
		time.Sleep(time.Second)
		if running.Load() != 256 {
			t.Errorf("%d calls run, where 256 are allowed", running.Load())
		}
		served(t, "its friend", f.friend, f.Node, nil)
		stranger := f.Add(node.Config{Network: OpenNetwork, Peers: f.Addrs()})
		if _, err := stranger.Call(t.Context(), node.Request{Tool: "upper", Provider: f.Key()}); !errors.Is(err, protocol.Limit) {
			t.Errorf("one more stranger got %v", err)
		}
		time.Sleep(time.Minute)
		served(t, "a stranger, once their time is up,", stranger, f.Node, nil)
	})
}

// shareSlow makes "upper" a tool that reads its body, for up to half a minute.
func shareSlow(t *testing.T, n *Node, running *atomic.Int32) {
	read := func(_ context.Context, _ tool.Writer, r *tool.Request) error {
		running.Add(1)
		defer running.Add(-1)
		if r.Body == nil {
			return nil
		}
		_, err := io.Copy(io.Discard, r.Body)
		return err
	}
	if err := n.Share(tool.Tool{Name: "upper", Public: true, Timeout: 30 * time.Second, Handler: tool.HandlerFunc(read)}); err != nil {
		t.Fatal(err)
	}
}
