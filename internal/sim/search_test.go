package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
)

func TestSearchTakesSeveralHops(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(60)
		provider := net.Nodes[0]
		share(t, provider, "upper", "Capitalises text")
		net.Settle()
		// The querier knows only one node, and that one holds no record of the word.
		word := protocol.Derive("search word", "capitalis")
		way := net.Nodes[1+slices.IndexFunc(net.Nodes[1:], func(n *Node) bool {
			held, _ := n.Discovery().DHT().ProviderStore().GetProviders(t.Context(), append([]byte{0x12, 0x20}, word[:]...))
			return len(held) == 0
		})]
		querier := net.Add(node.Config{Network: OpenNetwork, Peers: way.Addrs()})

		if got := providers(t, querier, "capitalise"); !slices.Equal(got, []protocol.Key{provider.Key()}) {
			t.Errorf("found %v", got)
		}
		Kill(provider)
		if got := providers(t, querier, "capitalise"); got != nil {
			t.Errorf("listed the dead %v", got)
		}
		Revive(provider)
		time.Sleep(5 * time.Second)
		if got := providers(t, querier, "capitalise"); len(got) != 1 {
			t.Errorf("after the provider came back, found %v", got)
		}
	})
}

func TestNewToolIsFoundWithAFifthDead(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(60)
		net.Settle()
		Kill(net.Nodes[48:]...)
		provider, querier := net.Nodes[0], net.Nodes[1]

		shared := time.Now()
		share(t, provider, "upper", "Capitalises text")
		time.Sleep(time.Second)
		_, err := querier.Call(t.Context(), node.Request{Tool: "upper", Anyone: true})
		if took := time.Since(shared); err != nil || took > 2*time.Second {
			t.Errorf("%v after it was shared, the call ended with %v", took, err)
		}
	})
}

// connect joins a node to others, and lets them swap what they will.
func connect(t *testing.T, n *Node, others ...*Node) {
	t.Helper()
	for _, other := range others {
		if err := n.Network().Connect(t.Context(), other.Key(), other.Network().Addrs()[0].String()); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(time.Second)
}

func TestWeakMatchesNearbyDoNotEndASearch(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(60)
		querier, best, weak := net.Nodes[0], net.Nodes[1], net.Nodes[2:32]
		share(t, best, "best", "Legal contracts")
		for i, n := range weak {
			share(t, n, fmt.Sprint("weak", i), []string{"Legal", "Contracts"}[i%2])
		}
		net.Settle()
		connect(t, querier, net.Nodes[2:]...)

		began := time.Now()
		if got := providers(t, querier, "legal contracts"); len(got) == 0 || got[0] != best.Key() {
			t.Errorf("the best match is not first of the %d found", len(got))
		}
		// One to the holders of the words, and two to a provider that is not connected.
		if took := time.Since(began); took > 3*61*time.Millisecond {
			t.Errorf("the search took %v, which is more than three round trips", took)
		}
	})
}

func TestPassingPeersManifestIsFetchedOnlyWhenWanted(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		net.Grow(80)
		for _, n := range net.Nodes[1:] {
			share(t, n, "upper", "")
		}
		net.Settle()
		querier := net.Nodes[0]
		table := querier.Discovery().DHT().RoutingTable()
		inTable := func(n *Node) bool { return table.Find(n.Key().PeerID()) != "" }
		others := net.Nodes[1:]
		neighbour := others[slices.IndexFunc(others, inTable)]
		passing := others[slices.IndexFunc(others, func(n *Node) bool { return !inTable(n) })]
		connect(t, querier, neighbour, passing)

		if known := querier.Discovery().Known("upper"); len(known) != 1 || known[0].Provider != neighbour.Key() {
			t.Errorf("the catalogue holds %d listings, not just the neighbour's", len(known))
		}
		if got := providers(t, querier, ""); !slices.Contains(got, passing.Key()) {
			t.Errorf("a list of all connected peers' tools has only those of %v", got)
		}
		share(t, passing, "lower", "")
		time.Sleep(time.Second)
		if len(querier.Discovery().Known("lower")) != 1 {
			t.Error("a manifest that was once wanted is not kept current")
		}
	})
}

// A call waits only so long for a better provider than the one at hand, so this needs the simulator's clock.
func TestAnyoneStillPrefersATrustedKey(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		stranger := net.Add(node.Config{Network: OpenNetwork})
		consumer := net.Add(node.Config{Network: OpenNetwork, Peers: stranger.Addrs()})
		friend := net.Add(node.Config{Network: OpenNetwork, Peers: stranger.Addrs()})
		if err := consumer.Reputation().Trust(friend.Key(), ""); err != nil {
			t.Fatal(err)
		}
		servedBy := func(name string, want *Node) {
			t.Helper()
			if result, err := consumer.Call(t.Context(), node.Request{Tool: name, Anyone: true}); err != nil || result.Receipt.Provider != want.Key() {
				t.Errorf("%s was not served by %s: %v", name, want.Key(), err)
			}
		}
		share(t, stranger, "first", "")
		share(t, stranger, "second", "")
		time.Sleep(5 * time.Second)
		share(t, friend, "first", "") // which is not yet in the consumer's catalogue
		servedBy("first", friend)

		servedBy("second", stranger)
		share(t, friend, "second", "")
		time.Sleep(5 * time.Second)
		servedBy("second", friend)
	})
}
