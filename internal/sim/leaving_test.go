package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peerstore"
)

// Only the waiter can dial, as if it were behind a NAT, and its operator named nobody.
func TestANodeWithNoPeersSoonFindsOneThatWasLongAway(t *testing.T) {
	if raceDetector {
		t.Skip("its hours of timers take too long")
	}
	for name, test := range map[string]struct {
		trusted bool
		within  time.Duration
	}{"a stranger": {false, 8 * time.Minute}, "a known peer": {true, time.Minute}} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, net *Net) {
				net.Grow(2)
				waiter, away := net.Nodes[0], net.Nodes[1]
				if test.trusted {
					if err := waiter.Reputation().Trust(away.Key(), ""); err != nil {
						t.Fatal(err)
					}
				}
				connect(t, waiter, away)
				away.Passive.Store(true)
				waiter.Passive.Store(true) // a dial that fails at once is cheap to simulate
				waiter.Network().Host().Network().ClosePeer(away.Key().PeerID())
				time.Sleep(5 * time.Hour)
				if waiter.Network().IsConnected(away.Key()) {
					t.Fatal("they never parted")
				}
				waiter.Passive.Store(false)
				time.Sleep(test.within)
				if !waiter.Network().IsConnected(away.Key()) {
					t.Errorf("it is still alone after %v", test.within)
				}
			})
		})
	}
}

func TestAPeerThatLeavesTheMeshIsNotProtectedForEver(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(2)
		resident, visitor := net.Nodes[0], net.Nodes[1]
		id, conns := visitor.Key().PeerID(), resident.Network().Host().ConnManager()
		const tag = "pubsub:/souk/replica/1/ratings"
		connect(t, visitor, resident)
		time.Sleep(5 * time.Second)
		if !conns.IsProtected(id, tag) {
			t.Fatal("GossipSub does not protect its mesh by that tag")
		}
		net.remove(visitor)
		time.Sleep(time.Minute)
		if conns.IsProtected(id, tag) {
			t.Error("it is still protected")
		}
	})
}

func TestAddressesOfAPeerThatLeftAreDropped(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(1)
		book, left, named := net.Nodes[0].Network().Host().Peerstore(), madeUp(), madeUp()
		book.AddAddrs(named, nowhere, peerstore.PermanentAddrTTL)
		// As libp2p does when a peer comes and goes.
		book.AddAddrs(left, nowhere, peerstore.ConnectedAddrTTL)
		book.UpdateAddrs(left, peerstore.ConnectedAddrTTL, peerstore.RecentlyConnectedAddrTTL)
		time.Sleep(61 * time.Minute)
		if held := book.PeersWithAddrs(); slices.Contains(held, left) || !slices.Contains(held, named) {
			t.Errorf("it holds %v, where %v has left and %v is for good", held, left, named)
		}
	})
}
