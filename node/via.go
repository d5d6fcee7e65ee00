package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// ratingWithin is how long Rate waits for a call's gateway to take the rating.
const ratingWithin = 5 * time.Second

// FindVia returns the tools that a gateway lists for this node and that have each of the words in
// their name or description, by name and then standing. The gateway is not told the words.
func (n *Node) FindVia(ctx context.Context, gateway, words string) ([]discovery.Listing, error) {
	return n.findVia(ctx, nil, gateway, words)
}

// FindVia is the node's, within the agent's grants.
func (a *Agent) FindVia(ctx context.Context, gateway, words string) ([]discovery.Listing, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.findVia(ctx, agent, gateway, words)
}

func (n *Node) findVia(ctx context.Context, agent *access.Agent, gateway, words string) ([]discovery.Listing, error) {
	gateway, err := n.resolveGateway(gateway)
	if err != nil {
		return nil, err
	}
	listings, err := n.stay.Load().path.Listed(ctx, agent, gateway)
	wanted := strings.Fields(strings.ToLower(words))
	listings = slices.DeleteFunc(listings, func(l discovery.Listing) bool {
		text := strings.ToLower(l.Name + " " + l.About + " " + l.Model)
		return slices.ContainsFunc(wanted, func(word string) bool { return !strings.Contains(text, word) })
	})
	slices.SortStableFunc(listings, func(a, b discovery.Listing) int {
		return cmp.Or(strings.Compare(tool.Fold(a.Name), tool.Fold(b.Name)), cmp.Compare(b.Standing, a.Standing))
	})
	return listings, err
}

// resolveGateway spells out a gateway's key that is given as ResolveKey reads one.
func (n *Node) resolveGateway(text string) (string, error) {
	if text == "" || strings.Contains(text, "://") {
		return text, nil
	}
	key, err := n.ResolveKey(text)
	return key.String(), err
}

// namedGateways returns those that the operator named: to believe, or to register with.
func (c *Config) namedGateways() (places []link.Place) {
	for _, key := range c.Gateways {
		places = append(places, link.Place{Key: key})
	}
	for _, text := range c.RegisterWith {
		if place, err := link.ParsePlace(text); err == nil { // Check has refused any other
			places = append(places, place)
		}
	}
	return places
}

// knownGateways returns the keys of the named gateways, as far as the node has learned them.
func (n *Node) knownGateways() (keys []protocol.Key) {
	named := n.config.namedGateways()
	reached, _ := via.Places(n.store) // a store that fails stops the node anyway
	for _, place := range named {
		if i := slices.IndexFunc(reached, func(at link.Place) bool { return at.URL == place.URL }); place.Key.IsZero() && i >= 0 {
			place = reached[i]
		}
		if !place.Key.IsZero() {
			keys = append(keys, place.Key)
		}
	}
	return keys
}

// tellGateway sends a published rating to the gateway that settled its call, if one did. The
// gateway may be away, and the rating has its other ways.
//
// Of a members' tool it is left to hear by gossip. It may have moved unannounced, and would tell
// its new network.
func (n *Node) tellGateway(ctx context.Context, s *stay, row *store.Row, rating *ahp.AnchoredRating) {
	gateway := rating.Settlement.Gateway
	here, _ := s.reputation.WasHere(n.store, row)
	mayBeMembers := !row.Public && (!here || s.network.IsMember(gateway))
	if gateway == rating.Settlement.Provider || mayBeMembers || s.reputation.Shuns(gateway) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ratingWithin)
	defer cancel()
	if err := s.path.SendRating(ctx, rating); err != nil {
		n.log.Warn("a call's gateway did not take its rating", "gateway", gateway, "error", err)
	}
}
