package call

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
)

// usualTimeout is how long a name's usual provider has to turn up before the
// others are considered.
const usualTimeout = 3 * time.Second

// choose decides who gets the call, and so who sees its data.
func (p *Path) choose(ctx context.Context, e *errand) (target, error) {
	if e.once != nil && e.once.memo != nil {
		// The first outcome is there to be had even if the tool no longer is.
		to := e.once.memo.Value.Target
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
	return targetOf(listing)
}

// chooseByName gives a bare name to the provider that had it last, or else to the
// best of those that may have it. Otherwise whoever squats a name would get the call.
func (p *Path) chooseByName(ctx context.Context, e *errand) (discovery.Listing, error) {
	before, err := p.choices.of(p.Store, e.Tool)
	if err != nil {
		return discovery.Listing{}, err
	}
	may := func(key protocol.Key) bool {
		switch {
		case slices.Contains(e.passed, key):
			return false
		case e.Anyone, key == p.self, p.Reputation.Trusts(key):
			return true
		}
		return p.Network.IsMember(key) && (before.Usual.IsZero() || slices.Contains(before.Served, key))
	}

	allowed := func(l discovery.Listing) bool { return may(l.Provider) }
	known := func(l discovery.Listing) bool { return allowed(l) && p.knows(l.Provider) }

	// The usual provider loses its place by being away or falling into disrepute,
	// and a stranger also to any known key.
	if usual := before.Usual; !usual.IsZero() && may(usual) && p.Reputation.Score(usual) >= 0 &&
		(p.knows(usual) || !slices.ContainsFunc(p.Discovery.Known(e.Tool), known)) {
		if listing, err := p.askUsual(ctx, usual, e.Tool); err == nil {
			return listing, nil
		}
	}
	// A stranger at hand will do only if no known key is left to ask.
	enough := known
	if !slices.ContainsFunc(p.Reputation.Trusted(), func(c reputation.Contact) bool { return may(c.Key) }) && p.Network.IsOpen() {
		enough = allowed
	}
	listings := p.Discovery.Known(e.Tool)
	if !slices.ContainsFunc(listings, enough) {
		listings = p.Discovery.Lookup(ctx, e.Tool, enough)
	}
	var best *discovery.Listing
	for i, l := range listings {
		if allowed(l) && (best == nil || p.prefer(l.Provider, best.Provider) > 0) {
			best = &listings[i]
		}
	}
	if best == nil {
		return discovery.Listing{}, p.nobodyOffers(e.Tool, listings)
	}
	return *best, nil
}

func (p *Path) askUsual(ctx context.Context, usual protocol.Key, name string) (discovery.Listing, error) {
	if !p.Network.IsConnected(usual) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, usualTimeout)
		defer cancel()
	}
	return p.Discovery.Offer(ctx, usual, name)
}

// prefer is positive if a is the better provider: this node itself, then a known
// key before a stranger, then the higher standing.
func (p *Path) prefer(a, b protocol.Key) int {
	closeness := func(key protocol.Key) int {
		switch {
		case key == p.self:
			return 2
		case p.knows(key):
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(closeness(a), closeness(b)), cmp.Compare(p.Reputation.Score(a), p.Reputation.Score(b)))
}

// nobodyOffers explains why a name has no provider, given those who may not have it.
func (p *Path) nobodyOffers(name string, others []discovery.Listing) error {
	if len(others) > 0 {
		best := slices.MaxFunc(others, func(a, b discovery.Listing) int { return p.prefer(a.Provider, b.Provider) })
		return protocol.NotFound.Errorf("nobody you trust offers %q", name).
			WithHint("%s does: call %q, trust that key, or add --anyone", best.Provider.Short(), best.Name+"@"+best.Provider.Short())
	}
	problem := protocol.NotFound.Errorf("nobody offers %q", name)
	if problem.Suggestions = p.Discovery.Suggest(name); len(problem.Suggestions) == 0 && len(p.Network.Peers()) == 0 {
		problem.WithHint("this node has no peers; `souk doctor` says why")
	}
	return problem
}
