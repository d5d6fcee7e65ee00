package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
)

func TestRatingReachesEveryLiveNodeAsOthersComeAndGo(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(1)
		for i := 1; i < 20; i++ {
			net.Add(node.Config{Network: OpenNetwork, Peers: net.Nodes[i/2].Addrs()})
		}
		rater, provider := net.Nodes[18], net.Nodes[19]
		share(t, provider, "upper", "")
		time.Sleep(10 * time.Second)
		expect := func(when string, want int, nodes []*Node) {
			t.Helper()
			for _, n := range nodes {
				if got := n.Reputation().Standing(provider.Key()).Ratings; got != want {
					t.Errorf("%s, node %d holds %d ratings, not %d", when, slices.Index(net.Nodes, n), got, want)
				}
			}
		}

		// Those that go are the ones by which the others joined.
		for round, away := range [][]*Node{net.Nodes[:2], net.Nodes[2:4]} {
			result, err := rater.Call(t.Context(), node.Request{Tool: "upper", Provider: provider.Key()})
			if err != nil {
				t.Fatal(err)
			}
			Kill(away...)
			if _, err := rater.Rate(t.Context(), result.Receipt.ID, 5); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * time.Second)
			live := slices.DeleteFunc(slices.Clone(net.Nodes), func(n *Node) bool { return slices.Contains(away, n) })
			expect("two seconds after a rating", round+1, live)

			time.Sleep(time.Minute)
			expect("while it is away", round, away)
			Revive(away...)
			time.Sleep(2 * time.Minute)
			expect("two minutes after it came back", round+1, away)
		}
	})
}

func TestAMemberHasAVoiceFromItsJoiningUntilItsKick(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		founder, provider, rater := net.Add(node.Config{}), net.Add(node.Config{}), net.Add(node.Config{})
		for _, n := range []*Node{provider, rater} {
			must(0, n.Join(t.Context(), must(founder.Network().Invite(network.Invitation{})).String(), node.JoinOptions{}))
		}
		share(t, provider, "upper", "")
		time.Sleep(10 * time.Second)
		result := must(rater.Call(t.Context(), node.Request{Tool: "upper", Provider: provider.Key()}))
		must(rater.Rate(t.Context(), result.Receipt.ID, 5))
		time.Sleep(2 * time.Second)
		if got := founder.Reputation().Standing(provider.Key()); got.Standing <= 0 {
			t.Errorf("rated by a new member, the provider stands at %+v", got)
		}
		must(0, founder.Network().Kick(t.Context(), rater.Key()))
		time.Sleep(2 * time.Second)
		if got := founder.Reputation().Standing(provider.Key()); got.Standing != 0 {
			t.Errorf("rated by one who was kicked, the provider stands at %+v", got)
		}
	})
}
