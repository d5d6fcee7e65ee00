package call

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// surveyWait is how long the first Reachable waits for peers to say what they offer.
const surveyWait = 2 * time.Second

// grantHint gives no command to paste: one flag alone would also lift the agent's --tools.
func grantHint(agent *access.Agent, flag string) string {
	change, list := "agent add", "agent list"
	if agent.Device != "" {
		change, list = "devices grant", "devices"
	}
	return "the operator can run `souk " + change + " " + agent.Name + "` with " + flag + " and the flags of its present grants, which `souk " + list + "` shows"
}

// checkGrants refuses what an agent may not ask, before anyone else hears of it.
func (p *Path) checkGrants(e *errand) error {
	switch agent, r := e.agent, e.Request; {
	case agent == nil:
	case e.byURL():
		if !agent.AllowsAddress(e.address) {
			return protocol.Forbidden.Errorf("the agent %q may not call %s", agent.Name, e.address.Origin+e.address.Path).
				WithHint("%s", grantHint(agent, "--url URL"))
		}
	case !agent.AllowsTool(r.Tool):
		return protocol.Forbidden.Errorf("the agent %q may not call %q", agent.Name, r.Tool).
			WithHint("%s", grantHint(agent, "--tools PATTERN"))
	case !agent.Strangers && (r.Anyone || !r.Provider.IsZero() && !p.knows(r.Provider)):
		return protocol.Forbidden.Errorf("the agent %q may call only members and trusted keys", agent.Name).
			WithHint("%s", grantHint(agent, "--strangers"))
	}
	return nil
}

// Allows reports whether an agent, or with nil the operator, may call a listing. A
// tool that the node shares with certain keys is for its agents only if it is among them.
func (p *Path) Allows(agent *access.Agent, l discovery.Listing) bool {
	switch {
	case p.shuns(l.Provider):
		return false
	case agent == nil:
		return true
	case l.Provider == p.self && l.Private && p.isForOthers(l.Name):
		return false
	}
	return (agent.Strangers || p.knows(l.Provider)) && agent.AllowsTool(l.Name)
}

// isForOthers reports whether the node has no tool of this name for its agents.
func (p *Path) isForOthers(name string) bool {
	it := p.Shelf.find(name, p.self)
	return it == nil || len(it.To) > 0 && !slices.Contains(it.To, p.self)
}

// errNotOffered has discovery's words for a tool that is absent, so that it gives none away.
func errNotOffered(provider protocol.Key, name string) error {
	return protocol.NotFound.Errorf("%s does not offer %q", provider.Short(), name)
}

// A maker is the agent that made a call, as the ledger has it. The zero value is the operator.
type maker struct {
	Agent   string `json:"agent,omitempty"`
	AgentID string `json:"agent_id,omitempty"`
}

func (e *errand) maker() maker {
	if e.agent == nil {
		return maker{}
	}
	return maker{e.agent.Name, e.agent.ID()}
}

// censor keeps an agent from learning, by suggestion, of tools that it may not call.
func (p *Path) censor(agent *access.Agent, err error) error {
	if agent == nil || !errors.Is(err, protocol.NotFound) {
		return err
	}
	problem := protocol.ProblemOf(err)
	problem.Suggestions = slices.DeleteFunc(problem.Suggestions, func(name string) bool {
		return !slices.ContainsFunc(p.Discovery.Known(name), func(l discovery.Listing) bool { return p.Allows(agent, l) })
	})
	return problem
}

// Reachable returns, by name, the tools that an agent can call by bare name, each as
// listed by the provider that would get the call. Only its first use waits for peers.
func (p *Path) Reachable(agent *access.Agent) ([]discovery.Listing, error) {
	p.surveyed.Do(func() { p.survey(surveyWait) })
	if p.choices.searchIsDue("") {
		p.tasks.Go(func() { p.survey(time.Minute) })
	}
	before, err := p.storedChoices()
	if err != nil {
		return nil, err
	}
	byName := map[string][]discovery.Listing{}
	for _, l := range p.Discovery.Listings(p.knows) {
		if name := tool.Fold(l.Name); p.Allows(agent, l) {
			byName[name] = append(byName[name], l)
		}
	}
	reachable := make([]discovery.Listing, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		vendors, err := p.Deals.Vendors(name)
		if err != nil {
			return nil, err
		} else if chosen, found := p.foresee(byName[name], vendors, before[name]); found {
			chosen.Standing = p.Reputation.Score(chosen.Provider)
			reachable = append(reachable, chosen)
		}
	}
	return reachable, nil
}

// foresee returns which of known keys' listings of one name chooseByName would take.
func (p *Path) foresee(listings []discovery.Listing, vendors []protocol.Key, before choice) (_ discovery.Listing, found bool) {
	slices.SortFunc(listings, func(a, b discovery.Listing) int { return a.Provider.Compare(b.Provider) })
	if i := slices.IndexFunc(listings, func(l discovery.Listing) bool { return slices.Contains(vendors, l.Provider) }); i >= 0 {
		return listings[i], true
	}
	listings = slices.DeleteFunc(listings, func(l discovery.Listing) bool { return !p.mayTakeName(l.Provider, before) })
	usual := slices.IndexFunc(listings, func(l discovery.Listing) bool { return l.Provider == before.Usual })
	switch {
	case len(listings) == 0:
		return discovery.Listing{}, false
	case len(listings) == 1:
		return listings[0], true
	case usual >= 0 && !p.Reputation.Verdict(before.Usual).InDisrepute:
		return listings[usual], true
	}
	return p.best(listings, 0), true
}

// survey has the catalogue learn what connected peers and trusted keys offer.
func (p *Path) survey(wait time.Duration) {
	ctx, cancel := context.WithTimeout(p.ctx, wait)
	defer cancel()
	p.Discovery.Find(ctx, "") // whatever it found by then will do
}
