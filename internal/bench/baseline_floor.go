package main

import (
	"context"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"

	"github.com/souk/souk/internal/sim"
)

// floor does only what no search that shows its providers to be alive can leave out. It asks so
// many providers one question each. Those that are connected it asks at once, and the rest after
// one round trip to the DHT, whose quickest answer is taken to name them all.
func (b *bazaar) floor(n *sim.Node, asked int) func(context.Context) int {
	return func(ctx context.Context) int {
		ctx = context.WithoutCancel(ctx)
		kad, answers := n.Discovery().DHT(), make(chan error, asked)
		var far []*sim.Node
		for _, provider := range b.Nodes[:offerers] {
			if !n.Network().IsConnected(provider.Key()) {
				far = append(far, provider)
			} else if asked > 0 {
				asked--
				go func() { answers <- kad.Ping(ctx, provider.Key().PeerID()) }()
			}
		}
		if asked > 0 {
			holders := kad.RoutingTable().NearestPeers(kbucket.ConvertKey(string(nameCID(soughtOne).Hash())), 4)
			named := make(chan error, len(holders))
			for _, id := range holders {
				go func() { named <- kad.Ping(ctx, id) }()
			}
			must(b.t, <-named)
		}
		for _, provider := range far[:asked] {
			kad.Host().Peerstore().AddAddrs(provider.Key().PeerID(), provider.Network().Addrs(), time.Minute)
			go func() { answers <- n.Discovery().Reach(ctx, provider.Key()) }()
		}
		for range wanted {
			must(b.t, <-answers)
		}
		return wanted
	}
}
