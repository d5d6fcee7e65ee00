package main

import (
	"context"
	"slices"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"

	"github.com/souk/souk/internal/sim"
)

// floor does only what no search that shows its providers to be alive can leave out. It makes
// one round trip to the DHT, whose quickest answer is taken to name every provider. Then it asks
// so many of them for their manifests, those that are connected first.
func (b *bazaar) floor(n *sim.Node, asked int) func(context.Context) int {
	return func(ctx context.Context) int {
		kad := n.Discovery().DHT()
		holders := kad.RoutingTable().NearestPeers(kbucket.ConvertKey(string(nameCID(soughtOne).Hash())), 4)
		answers := make(chan error, len(holders))
		for _, id := range holders {
			go func() { answers <- kad.Ping(ctx, id) }()
		}
		<-answers

		var near, far []*sim.Node
		for _, provider := range b.Nodes[:offerers] {
			if n.Network().IsConnected(provider.Key()) {
				near = append(near, provider)
			} else {
				far = append(far, provider)
			}
		}
		reached := make(chan error, asked)
		for _, provider := range slices.Concat(near, far)[:asked] {
			kad.Host().Peerstore().AddAddrs(provider.Key().PeerID(), provider.Network().Addrs(), time.Minute)
			go func() { reached <- n.Discovery().Reach(context.WithoutCancel(ctx), provider.Key()) }()
		}
		for range wanted {
			if err := <-reached; err != nil {
				b.t.Error(err)
			}
		}
		return wanted
	}
}
