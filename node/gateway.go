package node

import (
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
)

// Gateway returns the node's role as a blind gateway, or nil unless Config.Gateway is set.
// It takes links over libp2p by itself, and WebSockets from whoever serves them.
func (n *Node) Gateway() *gateway.Gateway { return n.stay.Load().gateway }

func (s *stay) openGateway(n *Node) {
	if n.config.Gateway == nil {
		return
	}
	policy, isAHP := n.config.Policy.(reputation.AHP)
	if !isAHP {
		policy = reputation.DefaultAHP()
	}
	feed := n.Feed(policy)
	s.gateway = gateway.Open(gateway.Config{
		Settings: *n.config.Gateway, Store: n.store, Network: s.network, Reputation: s.reputation, Wallet: n.wallet, Log: n.log,
		Post: feed.Post, Drain: &n.traffic.Drain,
		Standing: func(provider protocol.Key) (reputation.Verdict, protocol.Amount) {
			verdict, rated, _ := feed.current(s).judge(provider)
			return verdict, rated
		},
	})
	s.parts = append(s.parts, s.gateway)
}
