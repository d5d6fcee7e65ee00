package network_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func start(t *testing.T, st *store.Store, config network.Config) *network.Network {
	t.Helper()
	if config.Listen == nil {
		config.Listen = []string{networktest.Loopback}
	}
	n, err := network.Open(config, st, networktest.Log(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	n.Host().SetStreamHandler("/secret", func(s p2p.Stream) {
		io.WriteString(s, "secret")
		s.Close()
	})
	if err := n.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestSameNameIsAdmitted(t *testing.T) {
	for _, listen := range []string{networktest.Loopback, "/ip4/127.0.0.1/udp/0/quic-v1"} {
		a := start(t, networktest.Store(t), network.Config{Name: "bazaar", Listen: []string{listen}})
		b := start(t, networktest.Store(t), network.Config{Name: "bazaar", Listen: []string{listen}, Peers: a.DialAddrs()})
		<-b.FirstDials()
		s, err := b.Host().NewStream(t.Context(), a.Self().PeerID(), "/secret")
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(s); string(got) != "secret" {
			t.Errorf("over %s read %q", listen, got)
		}
		if !slices.Equal(a.Peers(), []protocol.Key{b.Self()}) {
			t.Errorf("peers are %v", a.Peers())
		}
	}
}

func TestAnotherNameIsAnotherNetwork(t *testing.T) {
	for _, names := range [][2]string{{"bazaar", "market"}, {"", ""}, {"bazaar", ""}, {"", "bazaar"}} {
		a := start(t, networktest.Store(t), network.Config{Name: names[0]})
		b := start(t, networktest.Store(t), network.Config{Name: names[1], Peers: a.DialAddrs()})
		<-b.FirstDials()
		if failures := b.DialFailures(); len(failures) != 1 || !strings.Contains(failures[0].Error(), "another network") {
			t.Errorf("%q: failures are %v", names, failures)
		}
		if len(a.Peers())+len(b.Peers()) > 0 {
			t.Errorf("%q: peers are %v and %v", names, a.Peers(), b.Peers())
		}
	}
}

func TestWrongGreetingGetsNoStream(t *testing.T) {
	a := start(t, networktest.Store(t), network.Config{Name: "bazaar"})
	stranger, err := libp2p.New(libp2p.NoListenAddrs)
	if err != nil {
		t.Fatal(err)
	}
	defer stranger.Close()
	if err := stranger.Connect(t.Context(), peer.AddrInfo{ID: a.Self().PeerID(), Addrs: a.Addrs()}); err != nil {
		t.Fatal(err)
	}
	secret, err := stranger.NewStream(t.Context(), a.Self().PeerID(), "/secret")
	if err != nil {
		t.Fatal(err)
	}
	secret.Write([]byte("please"))
	hello, err := stranger.NewStream(t.Context(), a.Self().PeerID(), "/souk/hello/1")
	if err != nil {
		t.Fatal(err)
	}
	network.WriteJSON(hello, map[string]any{"proof": protocol.HashOf([]byte("guess"))})
	if got, err := io.ReadAll(secret); len(got) > 0 || err == nil {
		t.Errorf("a stranger read %q, %v", got, err)
	}
}

func TestPortIsKeptAndPeerIsRedialled(t *testing.T) {
	st := networktest.Store(t)
	a := start(t, st, network.Config{Name: "bazaar"})
	addrs := a.DialAddrs()
	b := start(t, networktest.Store(t), network.Config{Name: "bazaar", Peers: addrs})
	<-b.FirstDials()
	a.Close()
	networktest.Eventually(t, "B misses A", func() bool { return len(b.DialFailures()) == 1 })

	a = start(t, st, network.Config{Name: "bazaar"})
	if !slices.Equal(a.DialAddrs(), addrs) {
		t.Fatalf("addresses were %v, and are %v", addrs, a.DialAddrs())
	}
	networktest.Eventually(t, "B is back", func() bool { return a.IsConnected(b.Self()) })
}

func TestTakenPortIsAnError(t *testing.T) {
	a := start(t, networktest.Store(t), network.Config{})
	n, err := network.Open(network.Config{Listen: []string{a.Addrs()[0].String()}}, networktest.Store(t), networktest.Log(t))
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	if err := n.Start(t.Context()); !errors.Is(err, protocol.Unavailable) {
		t.Errorf("listening on a taken port gave %v", err)
	}
}

func TestBadSettings(t *testing.T) {
	for _, config := range []network.Config{
		{Name: " padded"},
		{Name: "two\nlines"},
		{Listen: []string{"127.0.0.1:80"}},
		{Peers: []string{"/ip4/127.0.0.1/tcp/1"}},
		{Peers: []string{"/p2p/" + protocol.GenerateSigner().Key().PeerID().String()}},
	} {
		if err := config.Check(); !errors.Is(err, protocol.Malformed) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}

func FuzzReadMessage(f *testing.F) {
	f.Add([]byte("\x03abc"))
	f.Add([]byte("\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := network.ReadMessage(bytes.NewReader(data), 100)
		if err != nil {
			return
		}
		var again bytes.Buffer
		network.WriteMessage(&again, message)
		if len(message) > 100 || !bytes.HasPrefix(data, again.Bytes()) {
			t.Errorf("%q was read as %q", data, message)
		}
	})
}
