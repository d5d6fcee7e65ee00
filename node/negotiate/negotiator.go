package negotiate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// pollEvery is how often Wait asks a host over HTTP, which cannot tell of its news.
const pollEvery = 2 * time.Second

// A Negotiator is the desk as the operator or one agent may use it. Wherever it takes a
// session's id, any start of one that names a single session will do. It is safe for concurrent use.
type Negotiator struct {
	desk  *Desk
	agent *access.Agent
}

// As returns the negotiator of an agent, or with nil the operator's. Each of its methods goes
// by the agent's grants as they are then.
func (d *Desk) As(agent *access.Agent) *Negotiator { return &Negotiator{d, agent} }

func (n *Negotiator) current() (*access.Agent, error) {
	if n.agent == nil {
		return nil, nil
	}
	return n.desk.config.Agents.Holding(n.agent.Token)
}

// visible returns the sessions that the negotiator may see, of those whose id has this start.
func (n *Negotiator) visible(prefix string) ([]*session, error) {
	agent, err := n.current()
	if err != nil {
		return nil, err
	}
	var id string
	if agent != nil {
		id = agent.ID()
	}
	return n.desk.where(func(s *session) bool {
		return len(s.ID) >= len(prefix) && strings.EqualFold(s.ID[:len(prefix)], prefix) &&
			(agent == nil || s.AgentID == id || agent.Negotiations && s.Host && !s.Sandbox)
	}), nil
}

func (n *Negotiator) find(id string) (*session, error) {
	id = strings.TrimSpace(id)
	found, err := n.visible(id)
	if err != nil {
		return nil, err
	} else if at := slices.IndexFunc(found, func(s *session) bool { return s.ID == id }); at >= 0 {
		return found[at], nil
	}
	switch {
	case id == "" || len(found) == 0:
		return nil, errNoSession(id)
	case len(found) > 1:
		return nil, protocol.Malformed.Errorf("%d negotiations start with %.40q", len(found), id).WithHint("give more of the id")
	}
	return found[0], nil
}

// List returns the negotiations, oldest first.
func (n *Negotiator) List() ([]Session, error) {
	found, err := n.visible("")
	slices.SortFunc(found, func(a, b *session) int { return cmp.Or(a.Opened.Compare(b.Opened), cmp.Compare(a.ID, b.ID)) })
	list := make([]Session, len(found))
	for i, s := range found {
		list[i] = s.view()
	}
	return list, err
}

// Get returns a negotiation as this node last knew it.
func (n *Negotiator) Get(id string) (Session, error) {
	s, err := n.find(id)
	if err != nil {
		return Session{}, err
	}
	return s.view(), nil
}

// Wait returns a negotiation once it has more than after events, or its status has changed, or
// it can change no more. If ctx ends first, it returns the negotiation as it is, with ctx's error.
// It goes on when the node moves; to act after that, ask the node for a new Negotiator.
func (n *Negotiator) Wait(ctx context.Context, id string, after int) (Session, error) {
	first, err := n.find(id)
	if err != nil {
		return Session{}, err
	}
	var poll <-chan time.Time
	if first.URL != "" {
		poll = time.Tick(pollEvery)
	}
	for {
		changed := n.desk.changed.Next()
		s, err := n.find(first.ID)
		if err != nil {
			return Session{}, err
		} else if s.Seq > after || s.status() != first.status() || s.Closed || s.Broken {
			return s.view(), nil
		}
		select {
		case <-changed:
		case <-poll:
			n.desk.deliver(ctx, s.ID) // a host that is down has no news
		case <-ctx.Done():
			return s.view(), ctx.Err()
		case <-n.desk.ctx.Done():
			next := n.desk.config.Next(ctx)
			if next == nil {
				return s.view(), cmp.Or(ctx.Err(), work.ErrStopping())
			}
			n = next.As(n.agent)
		}
	}
}

// Log returns all of a negotiation. It first asks the host for news, if it can. The operator
// has then been shown the offer that stands: see Accept.
func (n *Negotiator) Log(ctx context.Context, id string) (*Record, error) {
	return n.log(ctx, id, true)
}

// Watch is Log for a view that keeps itself up to date, in which a newer offer may go unnoticed.
func (n *Negotiator) Watch(ctx context.Context, id string) (*Record, error) {
	return n.log(ctx, id, false)
}

func (n *Negotiator) log(ctx context.Context, id string, read bool) (*Record, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	stale := n.desk.refresh(ctx, s)
	record, s, err := n.desk.record(ctx, s.ID)
	if err != nil {
		return nil, err
	} else if stale != nil {
		record.Stale = stale.Error()
	}
	n.show(ctx, s, s.signable(), read)
	return record, nil
}

// LatestOffer returns the offer that a counter would answer, which may be one of this side's that
// is yet to be delivered. It first asks the host for news, if it can.
func (n *Negotiator) LatestOffer(ctx context.Context, id string) (*anp.Offer, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	n.desk.refresh(ctx, s) // without news, it is what this node has
	var latest *anp.Offer
	_, err = n.desk.edit(ctx, s.ID, func(e *edit) error {
		payload, err := e.latestOffer()
		if err == nil {
			latest, err = anp.ParseOffer(payload)
		}
		return err
	})
	return latest, err
}
