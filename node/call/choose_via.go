package call

import (
	"context"
	"errors"
	"slices"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// Who gets a call that goes through a gateway.

// A route is how a call goes through a gateway.
type route struct {
	link.Place
	Rail  string `json:"rail"`
	Alias string `json:"alias,omitempty"` // of the throwaway key, if the call is unlinked
}

// routeOf reads a request's Via, Rail and Unlinked. It returns nil if they name no gateway.
func routeOf(r *Request) (*route, error) {
	switch {
	case r.Via == "" && (r.Rail != "" || r.Unlinked):
		return nil, protocol.Malformed.Errorf("only a call through a gateway can name its rail or be unlinked").WithHint("name one with --via")
	case r.Via == "":
		return nil, nil
	case ahp.IsAddress(r.Tool):
		return nil, protocol.Malformed.Errorf("a tool that is given by URL is called there, and not through a gateway")
	case r.Carrier != nil || r.UnderDeal:
		return nil, protocol.Malformed.Errorf("a task, or a call under a deal, cannot go through a gateway")
	case !slices.Contains([]string{"", ahp.RailBalance, ahp.RailCashu, ahp.RailL402}, r.Rail):
		return nil, protocol.Malformed.Errorf("%.40q is no rail: choose balance, cashu or l402", r.Rail)
	case r.Unlinked && r.Rail != "" && r.Rail != ahp.RailCashu:
		return nil, protocol.Malformed.Errorf("an unlinked call is paid only by cashu, since %s tells the gateway who paid", r.Rail)
	}
	place, err := link.ParsePlace(r.Via)
	way := &route{Place: place, Rail: r.Rail}
	if r.Unlinked {
		way.Rail, way.Alias = ahp.RailCashu, ahp.NewNonce()
	} else if r.Rail == "" {
		way.Rail = ahp.RailBalance
	}
	return way, err
}

func (r *route) isUnlinked() bool { return r != nil && r.Alias != "" }

// checkGateway refuses a gateway that is shunned, or that an agent may not have the node dial.
func (p *Path) checkGateway(agent *access.Agent, at link.Place) error {
	if err := p.CheckCallee(at.Key); err != nil {
		return err
	} else if agent == nil || via.IsAmong(p.Gateways, at) || at.URL != "" && agent.AllowsServer(at.URL) {
		return nil
	}
	return protocol.Forbidden.Errorf("the agent %q may not call through the gateway %s", agent.Name, at).
		WithHint("the operator can add its key to `gateways` in the settings, or else %s", grantHint(agent, "--url URL"))
}

// enterGateway returns a link to a gateway that the agent may use. It must be left.
func (p *Path) enterGateway(ctx context.Context, agent *access.Agent, way *route) (*via.Gate, error) {
	if err := p.checkGateway(agent, way.Place); err != nil {
		return nil, err
	}
	gate, err := p.gates.Enter(ctx, way.Place, way.Alias)
	if err != nil {
		return nil, err
	} else if err := p.CheckCallee(gate.Peer); err != nil {
		gate.Leave()
		return nil, err
	}
	return gate, nil
}

// followRoute has a call with an id go the way that it went before.
func (e *errand) followRoute() error {
	before := e.once.memo.Value.Target.Gateway
	if e.route != nil && (before == nil || e.Unlinked && !before.isUnlinked()) {
		return protocol.Conflict.Errorf("the call with this id was first sent another way").WithHint("send it as it was sent then, or with a new id")
	}
	e.route = before
	return nil
}

// chooseVia is choose among the providers that a gateway lists.
func (p *Path) chooseVia(ctx context.Context, e *errand) (to target, err error) {
	for retried := false; ; retried = true {
		if e.gate == nil || e.gate.IsClosed() {
			if e.gate, err = p.enterGateway(ctx, e.agent, e.route); err != nil {
				return target{}, err
			}
			e.route.Key = e.gate.Peer // a link that is dialled again must lead to the same gateway
		}
		w := &passage{path: p, errand: e, gate: e.gate}
		to, err = w.choose(ctx)
		if err == nil || retried || !w.remembered && !e.gate.IsClosed() {
			return to, err
		}
		e.gate.Forget()
	}
}

func (w *passage) choose(ctx context.Context) (to target, err error) {
	e := w.errand
	var offer via.Offer
	bound := e.once != nil && e.once.memo != nil
	switch {
	case bound:
		to = e.once.memo.Value.Target
		offer, err = w.offerOf(ctx, to.Provider)
	case !e.Provider.IsZero():
		offer, err = w.offerOf(ctx, e.Provider)
	default:
		offer, err = w.offerByName(ctx)
	}
	if err == nil {
		err = w.path.gates.Pin(offer.Registration)
	}
	if err == nil && e.Check != nil && !bound {
		err = e.Check(offer.Capability)
	}
	if err != nil {
		return target{}, err
	}
	listing := w.path.listingOf(offer)
	if !bound {
		to = targetOf(listing)
		to.Gateway = &route{w.gate.Place, e.route.Rail, e.route.Alias}
	}
	to.Private = to.Private || listing.Private || e.route.isUnlinked()
	to.Public = !to.Private && offer.Registration.Audience == nil
	to.Key, to.passage, w.key = offer.Registration.Keys.Encrypt, w, offer.Registration.Keys.Encrypt
	w.safe, w.forAll, w.public = to.Safe, !to.Private, to.Public
	return to, nil
}

func (p *Path) listingOf(o via.Offer) discovery.Listing {
	r := o.Registration
	l := discovery.Listing{Provider: r.Principal, ProviderName: r.Name, EncryptKey: r.Keys.Encrypt, Capability: o.Capability}
	l.Private = l.Private || r.Audience != nil && r.Audience.MembersOf != p.Network.ID()
	return l
}

// offers asks the directory about the call's tool. An unknown provider or tool gives none.
func (w *passage) offers(ctx context.Context, q via.Query) ([]via.Offer, error) {
	q.Tool = ahp.ToolPath(tool.Fold(w.errand.Tool))
	offers, remembered, err := w.gate.Offers(ctx, q)
	if w.remembered = w.remembered || remembered; errors.Is(err, protocol.NotFound) {
		return nil, nil
	}
	return offers, err
}

func (w *passage) offerOf(ctx context.Context, provider protocol.Key) (via.Offer, error) {
	p, e := w.path, w.errand
	switch refusal := p.CheckCallee(provider); {
	case provider == p.self:
		return via.Offer{}, protocol.Malformed.Errorf("a node calls its own tools with no gateway")
	case refusal != nil:
		return via.Offer{}, refusal
	case slices.Contains(e.passed, provider):
		return via.Offer{}, protocol.Unavailable.Errorf("%s did not take the call", provider.Short())
	}
	offers, err := w.offers(ctx, via.Query{Provider: provider})
	if err != nil {
		return via.Offer{}, err
	} else if len(offers) == 0 || !p.Allows(e.agent, p.listingOf(offers[0])) {
		return via.Offer{}, protocol.NotFound.Errorf("%s does not offer %q through the gateway %s", provider.Short(), e.Tool, w.gate.Peer.Short())
	}
	return offers[0], nil
}

// offerByName gives a bare name to a known key as chooseByName would. Only with Anyone, and
// no such key, does the gateway select.
func (w *passage) offerByName(ctx context.Context) (via.Offer, error) {
	p, e := w.path, w.errand
	before, err := p.choices.of(p.Store, e.Tool)
	if err != nil {
		return via.Offer{}, err
	}
	offers, err := w.offers(ctx, via.Query{})
	if err != nil {
		return via.Offer{}, err
	}
	open := func(o via.Offer) bool {
		key := o.Registration.Principal
		return key != p.self && !slices.Contains(e.passed, key) && p.Allows(e.agent, p.listingOf(o))
	}
	var all, known []discovery.Listing
	for _, o := range offers {
		if !open(o) {
			continue
		}
		l := p.listingOf(o)
		if all = append(all, l); p.mayTakeName(l.Provider, before) || e.Anyone && p.knows(l.Provider) {
			if l.Provider == before.Usual && !p.Reputation.Verdict(l.Provider).InDisrepute {
				return o, nil
			}
			known = append(known, l)
		}
	}
	switch e.trial = len(known) == 0; { // a gateway's choice does not become the name's usual provider
	case len(known) > 0:
		all = known
	case len(all) == 0:
		return via.Offer{}, protocol.NotFound.Errorf("nobody offers %q through the gateway %s", e.Tool, w.gate.Peer.Short())
	case !e.Anyone:
		return via.Offer{}, p.nobodyOffers(e, all)
	case len(all) > 1:
		selected, err := w.offers(ctx, via.Query{Select: true})
		if err != nil {
			return via.Offer{}, err
		} else if len(selected) > 0 && open(selected[0]) && !p.Reputation.Verdict(selected[0].Registration.Principal).InDisrepute {
			return selected[0], nil
		}
	}
	best := p.best(all, 0).Provider
	return offers[slices.IndexFunc(offers, func(o via.Offer) bool { return o.Registration.Principal == best })], nil
}

// Listed returns the tools that a gateway lists and that the agent, or with nil the operator, may call.
func (p *Path) Listed(ctx context.Context, agent *access.Agent, gateway string) (listings []discovery.Listing, _ error) {
	place, err := link.ParsePlace(gateway)
	if err != nil {
		return nil, err
	}
	gate, err := p.enterGateway(ctx, agent, &route{Place: place})
	if err != nil {
		return nil, err
	}
	offers, _, err := gate.Offers(ctx, via.Query{})
	for _, o := range offers {
		if l := p.listingOf(o); p.Allows(agent, l) {
			l.Standing = p.Reputation.Score(l.Provider)
			listings = append(listings, l)
		}
	}
	return listings, err
}
