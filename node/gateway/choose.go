package gateway

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
)

// Established is how much a stranger must have earned here, or settled anywhere in rated
// calls, to be no newcomer (AHP 9.6). While a tool has another provider in good repute, all
// its newcomers together get one selection in reputation.TrialEvery.
const Established = 1000 * protocol.Sat

// choose selects a provider for terms that name none: by standing, then price, then the
// round trip of its link. If they are priced, only one whose price they cover.
func (g *Gateway) choose(e *ahp.Envelope, priced bool) (listing, error) {
	var candidates []reputation.Candidate
	offers := map[protocol.Key]listing{}
	for _, l := range g.listings(e.Consumer, protocol.Key{}, e.Tool) {
		provider, price := l.provider.Peer, l.CeilingFor(e.MaxIn, e.MaxOut)
		if !l.has(e.Model) || g.checkKeys(l.registration) != nil || priced && (price > ceilingOf(e) || l.checkPrice(e) != nil) {
			continue
		}
		earned, err := pay.Shared(g.config.Store, provider)
		if err != nil {
			return listing{}, errNoLedger()
		}
		verdict, rated := g.config.Standing(provider)
		verdict.Untried = max(earned, rated) < Established && !g.config.Reputation.Knows(provider)
		verdict.Calls = reputation.Calls{OK: 1, Millis: float64(l.provider.RTT()) / float64(time.Millisecond)}
		offers[provider], candidates = l, append(candidates, reputation.Candidate{Provider: provider, Verdict: verdict, Price: price})
	}
	if len(candidates) == 0 {
		return listing{}, errNotListed(protocol.Key{}, e.Tool)
	}
	return offers[pick(candidates, g.nextTurn(e.Consumer, e.Tool)).Provider], nil
}

// pick keeps newcomers to their turns, whatever their standing or price.
func pick(candidates []reputation.Candidate, turn int64) reputation.Candidate {
	proven := slices.DeleteFunc(slices.Clone(candidates), func(c reputation.Candidate) bool { return c.Untried || c.InDisrepute })
	if len(proven) > 0 && !reputation.IsTrialTurn(turn) {
		candidates = proven
	}
	return reputation.Choose(candidates, turn)
}

// nextTurn counts each consumer's selections apart, from a random start, so that a newcomer
// cannot ask until its turn is the next one that somebody else gets.
func (g *Gateway) nextTurn(consumer protocol.Key, path string) int64 {
	name := consumer.String() + tool.Fold(ahp.ToolName(path))
	g.mu.Lock()
	defer g.mu.Unlock()
	turn, found := g.selections.Get(name)
	if !found {
		turn = rand.Int64N(reputation.TrialEvery)
	}
	g.selections.Add(name, turn+1)
	return turn + 1
}
