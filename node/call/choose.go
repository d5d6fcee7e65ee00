package call

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
)

// usualTimeout is how long a name's usual provider has to turn up before the
// others are considered.
const usualTimeout = 3 * time.Second

// rivalsTimeout is how long a search goes on for better providers once it has a stranger
// that will do. To its end, it would wait for every dead peer.
const rivalsTimeout = 400 * time.Millisecond

// choosePeer returns the provider that had this id before, or the one that is named, or the best.
func (p *Path) choosePeer(ctx context.Context, e *errand) (target, error) {
	if e.once != nil && e.once.memo != nil {
		// The first outcome is there to be had even if the tool no longer is.
		to := e.once.memo.Value.Target
		if err := p.CheckCallee(to.Provider); err != nil {
			return target{}, err
		} else if !p.Allows(e.agent, discovery.Listing{Provider: to.Provider, Capability: ahp.Capability{Name: to.Tool}}) {
			return target{}, protocol.Forbidden.Errorf("the agent %q may no longer call %s, which had this call", e.agent.Name, to.Provider.Short())
		}
		if _, err := p.Discovery.Offer(ctx, to.Provider, to.Tool); err != nil && !errors.Is(err, protocol.NotFound) {
			return target{}, err
		}
		return to, nil
	}
	var listing discovery.Listing
	var err error
	switch {
	case e.Provider.IsZero():
		listing, err = p.chooseByName(ctx, e)
	case slices.Contains(e.passed, e.Provider):
		err = protocol.Unavailable.Errorf("%s did not take the call", e.Provider.Short())
	default:
		listing, err = p.Discovery.Offer(ctx, e.Provider, e.Tool)
	}
	if err != nil {
		return target{}, err
	}
	if !p.Allows(e.agent, listing) {
		return target{}, errNotOffered(listing.Provider, e.Tool)
	}
	if e.Check != nil {
		if err := e.Check(listing.Capability); err != nil {
			return target{}, err
		}
	}
	return targetOf(listing), nil
}

// CheckCallee refuses a provider or a gateway that is blocked, kicked or revoked, by whatever way it is reached.
func (p *Path) CheckCallee(key protocol.Key) error {
	switch {
	case !p.shuns(key):
		return nil
	case p.Reputation.Blocks(key):
		return protocol.Forbidden.Errorf("%s is blocked", key.Short()).WithHint("`souk unblock` lifts that")
	}
	return protocol.Forbidden.Errorf("%s was kicked, or has revoked its key", key.Short())
}

// chooseByName gives a bare name to the vendor of a deal, to the provider that had it last, or else to the
// best of those that may have it. Otherwise whoever squats a name would get the call.
func (p *Path) chooseByName(ctx context.Context, e *errand) (discovery.Listing, error) {
	before, err := p.choices.of(p.Store, e.Tool)
	if err != nil {
		return discovery.Listing{}, err
	}
	vendors, err := p.Deals.Vendors(e.Tool)
	if err != nil {
		return discovery.Listing{}, err
	}
	for _, vendor := range vendors { // the operator signed for them
		if (e.Anyone || p.knows(vendor)) && !slices.Contains(e.passed, vendor) && !p.shuns(vendor) {
			if listing, err := p.askUsual(ctx, vendor, e.Tool); err == nil && p.Allows(e.agent, listing) {
				return listing, nil
			}
		}
	}
	may := func(l discovery.Listing) bool {
		return !slices.Contains(e.passed, l.Provider) && p.Allows(e.agent, l) && (e.Anyone || p.mayTakeName(l.Provider, before))
	}
	var turn int64
	if e.Anyone && len(e.passed) == 0 && before.Usual != p.self {
		if turn = p.choices.nextTurn(e.Tool); reputation.IsTrialTurn(turn) {
			p.lookAround(e.Tool)
		}
	}

	// The usual provider loses its place by being away or falling into disrepute,
	// and a stranger also to any better one at hand.
	var listings []discovery.Listing
	if usual := before.Usual; !usual.IsZero() && may(discovery.Listing{Provider: usual, Capability: ahp.Capability{Name: e.Tool}}) && !p.Reputation.Verdict(usual).InDisrepute {
		if listing, err := p.askUsual(ctx, usual, e.Tool); err == nil && may(listing) {
			if p.knows(usual) && !reputation.IsTrialTurn(turn) {
				return listing, nil
			}
			listings = append(listings, listing)
		}
	}
	stays := len(listings) > 0
	if listings = append(listings, p.Discovery.Known(e.Tool)...); !stays {
		listings = p.widen(ctx, e.Tool, listings, may)
	}
	allowed := slices.DeleteFunc(slices.Clone(listings), func(l discovery.Listing) bool { return !may(l) })
	if len(allowed) == 0 {
		return discovery.Listing{}, p.nobodyOffers(e, listings)
	}
	chosen := p.best(allowed, turn)
	e.trial = stays && reputation.IsTrialTurn(turn) && p.Reputation.Verdict(chosen.Provider).Untried
	if stays && !e.trial && p.knows(before.Usual) {
		return allowed[0], nil
	}
	return chosen, nil
}

// mayTakeName reports whether a bare name may go to a provider without Anyone.
func (p *Path) mayTakeName(key protocol.Key, before choice) bool {
	return key == p.self || p.Reputation.Trusts(key) ||
		p.Network.IsMember(key) && (before.Usual.IsZero() || slices.Contains(before.Served, key))
}

// widen searches the network, unless the providers at hand will do: a known key is
// among them, or they are what a search has just found.
func (p *Path) widen(ctx context.Context, name string, atHand []discovery.Listing, may func(discovery.Listing) bool) []discovery.Listing {
	known := func(l discovery.Listing) bool { return may(l) && p.knows(l.Provider) }
	if slices.ContainsFunc(atHand, known) || slices.ContainsFunc(atHand, may) && !p.choices.searchIsDue(name) {
		return atHand
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := sync.OnceFunc(func() { time.AfterFunc(rivalsTimeout, cancel) })
	return p.Discovery.Lookup(ctx, name, func(l discovery.Listing) bool {
		if may(l) {
			found()
		}
		return known(l)
	})
}

// lookAround has the catalogue learn of a name's new providers, for later trials.
func (p *Path) lookAround(name string) {
	if p.choices.searchIsDue(name) {
		p.tasks.Go(func() { p.Discovery.Lookup(p.ctx, name, nil) })
	}
}

func (p *Path) askUsual(ctx context.Context, usual protocol.Key, name string) (discovery.Listing, error) {
	if !p.Network.IsConnected(usual) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, usualTimeout)
		defer cancel()
	}
	return p.Discovery.Offer(ctx, usual, name)
}

// best returns this node's own listing, or else reputation's choice. There must be one.
func (p *Path) best(listings []discovery.Listing, turn int64) discovery.Listing {
	chosen := p.self
	of := func(l discovery.Listing) bool { return l.Provider == chosen }
	if !slices.ContainsFunc(listings, of) {
		candidates := make([]reputation.Candidate, len(listings))
		for i, l := range listings {
			candidates[i] = reputation.Candidate{Provider: l.Provider, Verdict: p.Reputation.Verdict(l.Provider), Known: p.knows(l.Provider), Price: l.Price}
		}
		chosen = reputation.Choose(candidates, turn).Provider
	}
	return listings[slices.IndexFunc(listings, of)]
}

// nobodyOffers explains why a name has no provider, given those who may not have it.
func (p *Path) nobodyOffers(e *errand, others []discovery.Listing) error {
	name := e.Tool
	if e.agent != nil {
		others = slices.DeleteFunc(others, func(l discovery.Listing) bool { return !p.Allows(e.agent, l) })
	}
	unblocked := slices.DeleteFunc(slices.Clone(others), func(l discovery.Listing) bool { return p.Reputation.Blocks(l.Provider) })
	if len(unblocked) == 0 && len(others) > 0 {
		return protocol.NotFound.Errorf("only blocked keys offer %q", name).WithHint("`souk unblock %s` lifts a block", others[0].Provider.Short())
	}
	if len(unblocked) > 0 {
		best := p.best(unblocked, 0)
		return protocol.NotFound.Errorf("nobody you trust offers %q", name).
			WithHint("%s does: call %q, trust that key, or add --anyone", best.Provider.Short(), best.Name+"@"+best.Provider.Short())
	}
	problem := protocol.NotFound.Errorf("nobody offers %q", name)
	if problem.Suggestions = p.Discovery.Suggest(name); len(problem.Suggestions) == 0 && len(p.Network.Peers()) == 0 {
		problem.WithHint("this node has no peers; `souk doctor` says why")
	}
	return problem
}
