package via

import (
	"context"
	"fmt"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	maxListed     = 64                  // answers that a link remembers
	maxListedSize = link.MaxControl / 4 // bytes of one
	listedFor     = 30 * time.Second    // after which it asks again
)

// A Query is a question to a gateway's directory. The zero value asks for all of it.
type Query struct {
	Tool     string // an ahp.ToolPath
	Provider protocol.Key
	Select   bool // only the provider that the gateway would select
}

// An Offer is one tool of a registration that has been verified. Whether its keys may still be
// used is for Pin to say.
type Offer struct {
	ahp.Capability
	Registration *ahp.Registration
}

type listed struct {
	offers []Offer
	at     time.Time
}

// Offers returns what the gateway lists for this consumer, which must not be changed. It reports
// whether that is an earlier answer, as it may be for a tool until Forget.
func (g *Gate) Offers(ctx context.Context, q Query) (offers []Offer, remembered bool, _ error) {
	if before, found := g.listed.Get(q); found && time.Since(before.at) < listedFor {
		return before.offers, true, nil
	}
	answer, err := g.Ask(ctx, &link.Control{Type: link.TypeDirectory, Tool: q.Tool, Provider: q.Provider, Select: q.Select})
	if err != nil {
		return nil, false, err
	}
	size := 0
	for _, raw := range answer.Registrations {
		size += len(raw)
		r, err := ahp.OpenRegistration(raw)
		switch {
		case err != nil:
			return nil, false, fmt.Errorf("the directory of the gateway %s is refused: %w", g.Peer.Short(), err)
		case r.Gateway != g.Peer:
			return nil, false, protocol.Mismatch.Errorf("the gateway %s lists a registration that %s made with another", g.Peer.Short(), r.Principal.Short())
		case !q.Provider.IsZero() && r.Principal != q.Provider:
		case q.Tool == "":
			for _, t := range r.Tools {
				offers = append(offers, Offer{t.Capability, r})
			}
		default:
			if t := r.Find(q.Tool); t != nil {
				offers = append(offers, Offer{*t, r})
			}
		}
	}
	if len(offers) > 0 && q.Tool != "" && !q.Select && size <= maxListedSize {
		g.listed.Add(q, listed{offers, time.Now()})
	}
	return offers, false, nil
}

// Forget has the next questions go to the gateway.
func (g *Gate) Forget() { g.listed.Purge() }
