package discovery

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
)

// asksEarly reports whether n would send a request to a stranger that takes its
// connection, and leaves the greeting unanswered for as long as patience.
func asksEarly(t *testing.T, n *testNode, patience time.Duration) (asked bool) {
	stranger, err := libp2p.New(libp2p.ListenAddrStrings(networktest.Loopback), libp2p.DisableMetrics())
	if err != nil {
		t.Fatal(err)
	}
	defer stranger.Close()
	holding, release := context.WithTimeout(t.Context(), patience)
	defer release()
	stranger.SetStreamHandler("/souk/hello/1", func(s p2p.Stream) {
		<-holding.Done()
		s.Reset()
	})
	key, _ := protocol.PeerKey(stranger.ID())
	if n.connect(t.Context(), key, []string{stranger.Addrs()[0].String()}, func(p2p.Conn) { asked = true; release() }) == nil {
		t.Error("a peer that never greeted was admitted")
	}
	return asked
}

func TestPrivateNetworkAsksNoStrangerEarly(t *testing.T) {
	if !asksEarly(t, start(t), time.Minute) {
		t.Error("in an open network, the request waited for the greeting")
	}
	st := networktest.Store(t)
	private, err := network.Open(network.Config{Listen: []string{networktest.Loopback}}, st, networktest.Log(t))
	if err != nil {
		t.Fatal(err)
	}
	if asksEarly(t, startIn(t, st, private), 300*time.Millisecond) {
		t.Error("in a private network, a request went to a non-member")
	}
}
