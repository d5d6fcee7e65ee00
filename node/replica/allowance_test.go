package replica

import (
	"slices"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"golang.org/x/time/rate"
)

// flood gossips a note as if from a peer, so many times, and reports whether it was verified.
func (n *testNode) flood(from *testNode, v note, times int) bool {
	before, id, rpc := n.opened.Load(), from.net.Self().PeerID(), new(pubsub.RPC)
	rpc.Publish = slices.Repeat([]*pb.Message{{Topic: new(n.topicName()), Data: v.bytes()}}, times)
	n.r.ration(id, rpc)
	for _, message := range rpc.Publish {
		n.hear(n.t.Context(), id, &pubsub.Message{Message: message})
	}
	return n.opened.Load() > before
}

// hears reports whether the node verifies one more note that a peer gossips.
func (n *testNode) hears(from *testNode) bool {
	return n.flood(from, note{Author: someone(), Invalid: true}, 1)
}

func TestGossipIsLimitedBeforeVerifyingAndAcrossConnections(t *testing.T) {
	n := start(t, Limits{})
	peer := n.meet()
	n.linkTo(peer).allowance[gossiped].SetLimit(0) // so that time does not refill it
	if n.flood(peer, note{Author: someone()}, gossipBurst-1); !n.hears(peer) || n.hears(peer) {
		t.Errorf("it does not stop verifying at %d records", gossipBurst)
	}
	n.disconnect(peer)
	if n.connect(peer); n.hears(peer) {
		t.Error("connecting again refilled the allowance")
	}
}

// meet returns a new peer of the node.
func (n *testNode) meet() *testNode {
	peer := start(n.t, Limits{})
	n.connect(peer)
	quiet(n, peer)
	return peer
}

func TestStrangersShareOneGossipAllowance(t *testing.T) {
	n := start(t, Limits{})
	n.strangers[gossiped].SetLimit(0)
	for i := range crowd + 1 {
		if verified := n.flood(n.meet(), note{Author: someone()}, gossipBurst); verified != (i < crowd) {
			t.Errorf("the note of stranger %d was verified: %t", i+1, verified)
		}
	}
	friend := n.meet()
	if n.voice.Store(friend.net.Self(), 1.0); !n.hears(friend) {
		t.Error("strangers used up the allowance of a peer with a voice")
	}
}

func TestCatchUpIsLimitedBeforeVerifying(t *testing.T) {
	t.Parallel()
	n := start(t, Limits{})
	first, second, friend := n.meet(), n.meet(), n.meet()
	n.voice.Store(friend.net.Self(), 1.0)
	// These allowances never refill.
	n.linkTo(first).allowance[fetched] = rate.NewLimiter(0, 100)
	n.strangers[fetched] = rate.NewLimiter(0, 150)
	offer := func(from *testNode, count int, want int64) {
		t.Helper()
		before := n.opened.Load()
		from.plant(notes(someone(), count)...)
		n.r.pull(t.Context(), n.linkTo(from).peer, func() {}) // it fails if it is over the limit
		if verified := n.opened.Load() - before; verified != want {
			t.Errorf("of %d more records it verified %d, not %d", count, verified, want)
		}
	}
	for _, peer := range []*testNode{first, second, friend} {
		n.linkTo(peer).peer.opening <- struct{}{} // so that no other catch-up begins
		defer func() { <-n.linkTo(peer).peer.opening }()
	}
	offer(first, 100, 100)
	offer(first, 1, 0)
	n.disconnect(first)
	n.connect(first)
	offer(first, 1, 0)
	offer(second, 50, 50)
	offer(second, 1, 0)
	offer(friend, 200, 200)
}
