package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// maxDirectory is how many bytes of registrations fit in one answer.
const maxDirectory = link.MaxControl - 64<<10

// A stall is what a provider has registered on one link. It never changes.
type stall struct {
	*party
	size          int64
	registrations []*ahp.Registration
	tools         map[string][]listing // by folded name
}

// A listing is one tool of one registration.
type listing struct {
	*ahp.Capability
	registration *ahp.Registration
	provider     *party
}

// register replaces all that a link had. If it fails the link has nothing listed, since
// the provider no longer offers what it did.
func (g *Gateway) register(p *party, raw []jsontext.Value) error {
	fresh, err := g.openStall(p, raw)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drop(p)
	if err = cmp.Or(err, p.ctx.Err()); err != nil || len(raw) == 0 {
		return err
	}
	if err := g.listed.take(p.claimant, fresh.size); err != nil {
		return err
	}
	g.stalls[p.Peer] = append(g.stalls[p.Peer], fresh)
	return nil
}

func (g *Gateway) openStall(p *party, raw []jsontext.Value) (*stall, error) {
	if p.Role != link.RoleRegister {
		return nil, protocol.WrongType.Errorf("a provider registers on a link to %s", ahp.RegisterPath)
	} else if len(raw) > maxRegistrations {
		return nil, protocol.TooLarge.Errorf("a provider can have at most %d registrations, one for each audience", maxRegistrations)
	}
	s := &stall{party: p, tools: map[string][]listing{}}
	for _, text := range raw {
		r, err := ahp.OpenRegistration(text)
		switch {
		case err != nil:
			return nil, err
		case r.Principal != p.Peer || r.Gateway != g.self || r.Challenge != p.Hello.Challenge:
			return nil, protocol.Mismatch.Errorf("the registration was made for another link")
		case r.Fee < g.fee:
			return nil, protocol.Mismatch.Errorf("the registration accepts a fee of %v, and the gateway's is %v", r.Fee, g.fee)
		}
		if err := cmp.Or(g.serves(p.Peer), g.checkKeys(r)); err != nil {
			return nil, err
		}
		s.size, s.registrations = s.size+int64(len(text)), append(s.registrations, r)
		for i := range r.Tools {
			name := tool.Fold(r.Tools[i].Name)
			s.tools[name] = append(s.tools[name], listing{&r.Tools[i].Capability, r, p})
		}
	}
	return s, nil
}

// checkKeys refuses a registration whose binding has run out or been revoked.
func (g *Gateway) checkKeys(r *ahp.Registration) error {
	return cmp.Or(r.CheckTime(time.Now()), g.config.Network.CheckBinding(r.Keys))
}

func (g *Gateway) unlist(p *party) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drop(p)
}

// drop needs g.mu.
func (g *Gateway) drop(p *party) {
	stalls := g.stalls[p.Peer]
	i := slices.IndexFunc(stalls, func(s *stall) bool { return s.party == p })
	if i < 0 {
		return
	}
	g.listed.give(p.claimant, stalls[i].size)
	if g.stalls[p.Peer] = slices.Delete(stalls, i, i+1); len(stalls) == 1 {
		delete(g.stalls, p.Peer)
	}
}

// stallsOf returns the newest stall of a provider or, for the zero key, of each in order of key.
func (g *Gateway) stallsOf(provider protocol.Key) (found []*stall) {
	g.mu.RLock()
	if provider.IsZero() {
		for _, stalls := range g.stalls {
			found = append(found, stalls[len(stalls)-1])
		}
	} else if stalls := g.stalls[provider]; stalls != nil {
		found = append(found, stalls[len(stalls)-1])
	}
	g.mu.RUnlock()
	slices.SortFunc(found, func(a, b *stall) int { return a.Peer.Compare(b.Peer) })
	return slices.DeleteFunc(found, func(s *stall) bool { return s.IsClosed() || g.serves(s.Peer) != nil })
}

// listings returns a tool of the provider, or of each, if the asker is in its audience.
func (g *Gateway) listings(asker, provider protocol.Key, path string) (found []listing) {
	name := tool.Fold(ahp.ToolName(path))
	for _, s := range g.stallsOf(provider) {
		if i := slices.IndexFunc(s.tools[name], func(l listing) bool { return g.shows(l.registration, asker) }); i >= 0 {
			found = append(found, s.tools[name][i])
		}
	}
	return found
}

func (g *Gateway) shows(r *ahp.Registration, asker protocol.Key) bool {
	net := g.config.Network
	return r.Audience == nil || r.Audience.Admits(asker, net.ID(), net.IsMember(asker))
}

// errNotListed is the same whether a tool is not there or is not for the asker.
func errNotListed(provider protocol.Key, path string) error {
	if provider.IsZero() {
		return protocol.NotFound.Errorf("no provider at this gateway offers the caller %q on its terms", ahp.ToolName(path))
	}
	return protocol.NotFound.Errorf("the gateway lists no provider %s with a tool %q for this caller", provider.Short(), ahp.ToolName(path))
}

// Directory returns the registrations whose audience has the asker, in order of provider.
// The zero key gets the public ones.
func (g *Gateway) Directory(asker protocol.Key) []*ahp.Registration {
	return g.registrations(asker, protocol.Key{})
}

func (g *Gateway) registrations(asker, provider protocol.Key) (found []*ahp.Registration) {
	for _, s := range g.stallsOf(provider) {
		for _, r := range s.registrations {
			if g.shows(r, asker) && (!provider.IsZero() || g.checkKeys(r) == nil) {
				found = append(found, r)
			}
		}
	}
	return found
}

// search answers a question about the directory. Whoever names a provider gets even a
// registration whose keys are no longer good, and so can say what is wrong.
func (g *Gateway) search(asker protocol.Key, q *link.Control) (found []*ahp.Registration, _ error) {
	switch {
	case q.Select && q.Provider.IsZero():
		l, err := g.choose(&ahp.Envelope{Consumer: asker, Tool: q.Tool, Model: q.Model}, false)
		return []*ahp.Registration{l.registration}, err
	case q.Tool == "":
		return slices.DeleteFunc(g.registrations(asker, q.Provider), func(r *ahp.Registration) bool {
			return q.Model != "" && !slices.ContainsFunc(r.Tools, func(t ahp.Listing) bool { return t.Model == q.Model })
		}), nil
	}
	for _, l := range g.listings(asker, q.Provider, q.Tool) {
		if l.has(q.Model) && (!q.Provider.IsZero() || g.checkKeys(l.registration) == nil) {
			found = append(found, l.registration)
		}
	}
	return found, nil
}

func (l listing) has(model string) bool { return model == "" || model == l.Model }

// showDirectory ends a session with its answer, which is counted until it has left.
func (g *Gateway) showDirectory(p *party, s *link.Session, q *link.Control) {
	found, err := g.search(p.Peer, q)
	if err = cmp.Or(g.serves(p.Peer), err); err != nil {
		end(s, link.Abort(err))
		return
	}
	a, size := &link.Control{Type: link.TypeDirectory}, int64(0)
	// An answer ends with a whole provider. Only one that alone fills an answer is cut short.
	whole, last := 0, protocol.Key{}
	for _, r := range found {
		if r.Principal.Compare(q.After) <= 0 {
			continue
		} else if r.Principal != last {
			whole, last = len(a.Registrations), r.Principal
		}
		if more := int64(len(r.Bytes())) + 1; size+more <= maxDirectory {
			size, a.Registrations = size+more, append(a.Registrations, r.Bytes())
		} else if whole > 0 {
			a.Registrations, a.Partial = a.Registrations[:whole], true
			break
		}
	}
	if err := g.answers.take(p.claimant, size); err != nil {
		end(s, link.Abort(err))
		return
	}
	defer g.answers.give(p.claimant, size)
	end(s, a)
}
