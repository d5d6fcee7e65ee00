package via

import (
	"bytes"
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

	maxPages     = 256       // answers to one query
	maxDirectory = 128 << 20 // bytes of them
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
	registrations, size, err := g.registrations(ctx, q)
	if err != nil {
		return nil, false, err
	}
	for _, r := range registrations {
		switch {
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

// registrations returns the whole answer to a query, page by page, and its size. Asking for
// trusted keys by name would be shorter, and tell the gateway whom the node trusts.
func (g *Gate) registrations(ctx context.Context, q Query) (all []*ahp.Registration, size int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, link.AskWithin)
	defer cancel()
	question := &link.Control{Type: link.TypeDirectory, Tool: q.Tool, Provider: q.Provider, Select: q.Select}
	for range maxPages {
		answer, err := g.Ask(ctx, question)
		if err != nil {
			return nil, 0, err
		}
		for _, raw := range answer.Registrations {
			r, err := g.open(raw, q)
			if err != nil {
				return nil, 0, fmt.Errorf("the directory of the gateway %s is refused: %w", g.Peer.Short(), err)
			}
			all, size, question.After = append(all, r), size+len(raw), r.Principal
		}
		if !answer.Partial {
			return all, size, nil
		} else if size > maxDirectory {
			break
		}
	}
	return nil, 0, protocol.TooLarge.Errorf("the directory of the gateway %s is longer than %d MiB or %d answers", g.Peer.Short(), maxDirectory>>20, maxPages).
		WithHint("a call that names its provider, as TOOL@KEY, does not read it")
}

// open verifies a registration. One that was selected is in the tool's listing, and so has been verified, unless it is newer.
func (g *Gate) open(raw []byte, q Query) (*ahp.Registration, error) {
	if q.Select {
		before, _ := g.listed.Peek(Query{Tool: q.Tool})
		for _, o := range before.offers {
			if bytes.Equal(o.Registration.Bytes(), raw) {
				return o.Registration, nil
			}
		}
	}
	return ahp.OpenRegistration(raw)
}

// Forget has the next questions go to the gateway.
func (g *Gate) Forget() { g.listed.Purge() }
