package sim

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func share(t *testing.T, n *Node, name, about string) {
	t.Helper()
	quiet := func(context.Context, tool.Writer, *tool.Request) error { return nil }
	if err := n.Share(tool.Tool{Name: name, About: about, Public: true, Handler: tool.HandlerFunc(quiet)}); err != nil {
		t.Fatal(err)
	}
}

func providers(t *testing.T, n *Node, query string) (keys []protocol.Key) {
	t.Helper()
	listings, err := n.Find(t.Context(), query)
	if err != nil {
		t.Error(err)
	}
	for _, l := range listings {
		keys = append(keys, l.Provider)
	}
	return keys
}

func TestRoundTripsAndCounts(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		a := net.Add(node.Config{Network: OpenNetwork})
		b := net.Add(node.Config{Network: OpenNetwork})
		joining := Count(net.Nodes, func() {
			if err := b.Network().Connect(t.Context(), a.Key(), a.Network().Addrs()[0].String()); err != nil {
				t.Fatal(err)
			}
			time.Sleep(5 * time.Second)
		})
		if joining[Dial] != 1 || joining.Total("/hello/") != 1 || joining.Total("/manifest/") < 2 {
			t.Errorf("a join sent %v", joining)
		}
		if a.Bytes() == 0 || a.Bytes() != b.Bytes() {
			t.Errorf("the two ends counted %d and %d bytes", a.Bytes(), b.Bytes())
		}

		began := time.Now()
		pings := Count(net.Nodes, func() {
			for range 10 {
				if err := b.Discovery().DHT().Ping(t.Context(), a.Key().PeerID()); err != nil {
					t.Fatal(err)
				}
			}
		})
		if pings.Total("/kad/") != 10 {
			t.Errorf("ten requests on one stream were counted as %v", pings)
		}
		if trip := time.Since(began) / 10; trip < 40*time.Millisecond || trip > 61*time.Millisecond {
			t.Errorf("a round trip took %v", trip)
		}
	})
}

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

func TestPartitionHealsByItself(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		first := net.Add(node.Config{Network: OpenNetwork})
		for range 5 {
			net.Add(node.Config{Network: OpenNetwork, Peers: first.Addrs()})
		}
		time.Sleep(5 * time.Second)
		// The node that introduced them is gone, so no configured peer leads across.
		Kill(first)
		west, east := net.Nodes[1], net.Nodes[5]
		net.Partition(net.Nodes[1:3]...)
		time.Sleep(3 * time.Minute)
		share(t, east, "upper", "")
		if got := providers(t, west, "upper"); got != nil || west.Network().IsConnected(east.Key()) {
			t.Fatalf("the partition does not hold: found %v", got)
		}

		net.Heal()
		time.Sleep(2 * time.Minute)
		if len(west.Discovery().Known("upper")) != 1 {
			t.Errorf("two minutes after the partition ended, the west has only the peers %v", west.Network().Peers())
		}
	})
}
