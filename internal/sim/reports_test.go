package sim

import (
	"testing"
	"time"

	"github.com/souk/souk/node"
)

// Ways in which what was said early has been lost in other systems.

func TestAToolSharedAloneIsFoundWithinTwoSecondsOfMeeting(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(2)
		alone, peer := net.Nodes[0], net.Nodes[1]
		share(t, alone, "upper", "Capitalises text")
		time.Sleep(10 * time.Minute) // so that its tries at publishing are far apart
		met := time.Now()
		connect(t, alone, peer)
		if found := providers(t, peer, "capitalise"); len(found) != 1 || time.Since(met) > 2*time.Second {
			t.Errorf("%v after they met, the peer has found %v", time.Since(met), found)
		}
	})
}

func TestARatingMadeAloneOrJustAfterAStartReachesEveryone(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(1)
		for i := range 4 {
			net.Add(node.Config{Network: OpenNetwork, Peers: net.Nodes[i].Addrs()})
		}
		provider := net.Nodes[0]
		share(t, provider, "upper", "")
		for i, alone := range []bool{false, true} {
			rater := net.Add(node.Config{Network: OpenNetwork, Peers: provider.Addrs()})
			result, err := rater.Call(t.Context(), node.Request{Tool: "upper", Provider: provider.Key()})
			if err != nil {
				t.Fatal(err)
			}
			if alone {
				net.Partition(rater)
				time.Sleep(2 * time.Minute)
				if peers := rater.Network().Peers(); len(peers) > 0 {
					t.Fatalf("the rater still has the peers %v", peers)
				}
			}
			if _, err := rater.Rate(t.Context(), result.Receipt.ID, 5); err != nil {
				t.Fatal(err)
			}
			net.Heal()
			time.Sleep(2 * time.Minute) // less than the catch-up that comes on a timer
			for j, n := range net.Nodes {
				if got := n.Reputation().Standing(provider.Key()).Ratings; got != i+1 {
					t.Errorf("made alone: %v; node %d holds %d ratings", alone, j, got)
				}
			}
		}
	})
}
