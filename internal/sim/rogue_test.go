package sim

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/libp2p/go-libp2p/core/crypto"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	p2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sized returns the first, or under the race detector the second.
func sized[T any](usual, small T) T {
	if raceDetector {
		return small
	}
	return usual
}

// A subject is a node whose store a test can look into.
type subject struct {
	*Node
	store *store.Store
}

// idleRail is how: a node shows its store to each rail.
type idleRail struct{ pay.Rail }

func (idleRail) Name() string                  { return "idle" }
func (idleRail) Accepts() (ahp.Offer, bool)    { return ahp.Offer{}, false }
func (idleRail) Recover(context.Context) error { return nil }
func (idleRail) Watch(func())                  {}

func (n *Net) addSubject(config node.Config) (s subject) {
	config.Rails = append(config.Rails, func(st *store.Store) (pay.Rail, error) {
		s.store = st
		return idleRail{}, nil
	})
	s.Node = n.Add(config)
	return s
}

// stored returns the bytes of the node's keys and values, but for the ledger's, the ids of tasks,
// which are kept for a week, and keys that contain any of except.
func (s subject) stored(except ...string) (bytes int) {
	except = slices.Concat(except, []string{"/ledger/", "/task/ran/"})
	for item, err := range s.store.Scan(store.Range{}) {
		if name := must(item, err).Name; !slices.ContainsFunc(except, func(part string) bool { return strings.Contains(name, part) }) {
			bytes += len(item.Name) + len(item.Value)
		}
	}
	return bytes
}

// heap returns the bytes that the whole process has in use.
func heap() int {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// A rogue is a key with a bare QUIC connection to a node. It answers nothing that the node asks.
type rogue struct {
	transport.CapableConn
	signer  *protocol.Signer
	streams []p2p.MuxedStream
}

// A gang is rogues that come and go together.
type gang struct {
	*Net
	rogues  []*rogue
	sockets []*quicreuse.ConnManager
}

// connect returns a new rogue that has yet to greet.
func (g *gang) connect(to *Node) *rogue {
	if len(g.rogues)%100 == 0 { // a node limits the connections of one address
		g.sockets = append(g.sockets, must(g.Net.sockets(g.place(), quic.StatelessResetKey{}, quic.TokenGeneratorKey{})))
	}
	r := &rogue{signer: protocol.GenerateSigner()}
	seed := r.signer.Seed()
	identity := must(crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed[:])))
	dialler := must(p2pquic.NewTransport(identity, g.sockets[len(g.sockets)-1], nil, nil, nil))
	r.CapableConn = must(dialler.Dial(g.t.Context(), to.Network().Addrs()[0], to.Key().PeerID()))
	g.rogues = append(g.rogues, r)
	return r
}

// stranger returns a rogue that an open network has admitted.
func (g *gang) stranger(to *Node) *rogue {
	r := g.connect(to)
	r.ask("/souk/hello/1", map[string]any{"proof": protocol.Derive("hello", r.signer.Key().String(), to.Key().String(), OpenNetwork)}, new(any))
	return r
}

// member returns a rogue that a private network has.
func (g *gang) member(of *Node) *rogue {
	r, token := g.connect(of), must(of.Network().Invite(network.Invitation{}))
	var granted struct {
		Certificate jsontext.Value `json:"certificate"`
	}
	r.ask("/souk/join/1", map[string]any{"network": token.Network, "secret": protocol.Base64.EncodeToString(token.Secret[:])}, &granted)
	r.ask("/souk/hello/1", map[string]any{"network": token.Network, "certificate": granted.Certificate}, new(any))
	return r
}

func (g *gang) leave() {
	for _, r := range g.rogues {
		r.Close()
	}
	for _, s := range g.sockets {
		s.Close()
	}
	g.rogues, g.sockets = nil, nil
}

func announce(size int) []byte     { return binary.AppendUvarint(nil, uint64(size)) }
func message(text string) []byte   { return append(announce(len(text)), text...) }
func jsonMessage(value any) []byte { return message(string(must(json.Marshal(value)))) }

// open starts a stream with some bytes. With no protocol it does not name one.
func (r *rogue) open(id string, first []byte) p2p.MuxedStream {
	s := must(r.OpenStream(context.Background()))
	if id != "" {
		first = slices.Concat(message(id+"\n"), first)
	}
	s.Write(append(message("/multistream/1.0.0\n"), first...)) // the node may have refused it
	r.streams = append(r.streams, s)
	return s
}

// talk is open, for a stream whose answers will be read.
func (r *rogue) talk(id string, first []byte) io.ReadWriteCloser {
	s := r.open(id, first)
	for range 2 {
		network.ReadMessage(s, 100) // if this fails, so does the next read
	}
	return s
}

func (r *rogue) ask(id string, question, answer any) {
	s := r.talk(id, jsonMessage(question))
	defer s.Close()
	if err := network.ReadJSON(s, 1<<20, answer); err != nil {
		panic(err)
	}
}

// callFrame starts a call of the tool "upper".
func (r *rogue) callFrame(to *Node, body bool, params []byte) []byte {
	e := ahp.Envelope{Consumer: r.signer.Key(), Provider: to.Key(), Tool: "/tool/upper", Ceiling: "0", Nonce: ahp.NewNonce()}
	return must(ahp.AppendFrame(nil, &ahp.Frame{Type: ahp.Req, Envelope: e.InFrame(), Body: body}, params))
}

// served checks that a node finds and calls a provider's tool "upper" within a few round trips
// more than a search waits for a silent peer.
func served(t *testing.T, who string, n, provider *Node, params any) {
	t.Helper()
	began := time.Now()
	if !slices.Contains(providers(t, n, "upper"), provider.Key()) {
		t.Errorf("%s does not find the tool", who)
	}
	if _, err := n.Call(t.Context(), node.Request{Tool: "upper", Provider: provider.Key(), Params: params}); err != nil {
		t.Errorf("%s cannot call: %v", who, err)
	}
	if took := time.Since(began); took > 2*time.Second {
		t.Errorf("%s took %v to find and call", who, took)
	}
}

// remove closes a node, and keeps nothing of it.
func (n *Net) remove(gone *Node) {
	gone.Close()
	n.Nodes = slices.DeleteFunc(n.Nodes, func(other *Node) bool { return other == gone })
	gone.Node = nil
}
