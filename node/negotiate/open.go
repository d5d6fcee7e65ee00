package negotiate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/anp"
)

// Open starts a negotiation. The other side must be there to answer.
func (n *Negotiator) Open(ctx context.Context, o Opening) (*Session, error) {
	d := n.desk
	agent, err := n.current()
	if err != nil {
		return nil, err
	}
	if err := d.checkOpening(&o, agent); err != nil {
		return nil, err
	}
	m, err := d.mandateFor(&o)
	if err != nil {
		return nil, err
	}
	s := &session{As: o.As, With: o.With, HTTP: o.URL != "", URL: o.URL, Sandbox: o.Sandbox}
	if agent != nil {
		s.Agent, s.AgentID = agent.Name, agent.ID()
	}
	ctx, done, err := d.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := d.makeRoom(ctx, s); err != nil {
		return nil, err
	}
	reply, err := d.wayOf(s).open(ctx, &o, m)
	if err != nil {
		return nil, err
	}
	s.ID, s.With = reply.id, reply.host
	if err := d.checkWelcome(s.With); err != nil {
		return nil, err
	}
	s, err = d.create(ctx, s, m, func(e *edit) error {
		if err := e.takeEvents(&reply.answer); err != nil {
			return err
		} else if e.Seq < 2 {
			return protocol.Malformed.Errorf("the host did not answer with its mandate")
		}
		return cmp.Or(e.takeHostsCheckpoint(&reply.answer), e.checkSound())
	})
	if err != nil {
		return nil, err
	}
	if s.isDue() {
		d.hurry(ctx, s.ID) // the checkpoint can also go later
	}
	view := s.view()
	return &view, nil
}

func (d *Desk) wayOf(s *session) way {
	if s.HTTP {
		return d.web
	}
	return d.peers
}

func (d *Desk) checkOpening(o *Opening, agent *access.Agent) error {
	byURL := o.URL != ""
	switch {
	case byURL != o.With.IsZero():
		return protocol.Malformed.Errorf("a negotiation is with either a key or a URL")
	case o.With == d.self:
		return protocol.Malformed.Errorf("a node does not negotiate with itself")
	case !byURL && (o.Org != "" || o.Sandbox):
		return protocol.Malformed.Errorf("an org handle and the sandbox are for a host at a URL")
	case byURL && (o.Org != "") == o.Sandbox:
		return protocol.Malformed.Errorf("a host at a URL needs either an org handle or the sandbox")
	case byURL && o.As == anp.Buyer:
		return protocol.Malformed.Errorf("over HTTP only the vendor opens a negotiation")
	case agent == nil:
		return nil
	case o.Mandate != nil:
		return protocol.Forbidden.Errorf("the agent %q may not bring a mandate of its own", agent.Name)
	case byURL && !allowsServer(agent, o.URL):
		return protocol.Forbidden.Errorf("the agent %q may not negotiate with %.200q", agent.Name, o.URL).
			WithHint("the operator can grant it that server with --url")
	case !byURL && !agent.Strangers && !d.config.Reputation.Knows(o.With):
		return protocol.Forbidden.Errorf("the agent %q may negotiate only with members and trusted keys", agent.Name).
			WithHint("the operator can trust the key, or grant the agent --strangers")
	}
	return nil
}

// allowsServer reports whether the agent was granted the whole server of a URL, or the URL itself.
func allowsServer(agent *access.Agent, url string) bool {
	asked, err := ahp.ParseAddress(url)
	return err == nil && asked.Query == "" && slices.ContainsFunc(agent.URLs, func(text string) bool {
		granted, err := ahp.ParseAddress(text)
		return err == nil && granted.Origin == asked.Origin && (granted.Path == "" || granted.Path == asked.Path)
	})
}

// mandateFor settles which side the opener takes, and returns its mandate.
func (d *Desk) mandateFor(o *Opening) (*mandate, error) {
	if o.As == "" {
		given, err := d.Mandates()
		if err != nil {
			return nil, err
		}
		if o.As = anp.Buyer; o.URL != "" || o.Mandate == nil && len(given) == 1 && given[anp.Vendor] != nil {
			o.As = anp.Vendor
		}
	}
	if err := checkSide(o.As); err != nil {
		return nil, err
	} else if o.Mandate != nil {
		return parseMandate(o.Mandate)
	}
	m, err := d.mandateAs(o.As)
	if m == nil && err == nil {
		err = protocol.Forbidden.Errorf("the node has no mandate to negotiate as %s", o.As.Word()).
			WithHint("the operator can give one with `souk negotiate mandate FILE`")
	}
	return m, err
}

// create keeps a new session, with what fill adds to it.
func (d *Desk) create(ctx context.Context, s *session, m *mandate, fill func(*edit) error) (*session, error) {
	if err := anp.CheckSessionID(s.ID); err != nil {
		return nil, err
	} else if s.With == d.self {
		return nil, protocol.Malformed.Errorf("a node does not negotiate with itself")
	}
	d.admitting.Lock()
	defer d.admitting.Unlock()
	if d.session(s.ID) != nil {
		return nil, protocol.Conflict.Errorf("the node already has a negotiation %s", s.ID)
	} else if err := d.makeRoom(ctx, s); err != nil {
		return nil, err
	}
	s.Opened, s.Chain = time.Now(), anp.Chain{Session: s.ID, Vendor: d.self, Buyer: s.With}
	if s.As == anp.Buyer {
		s.Vendor, s.Buyer = s.With, d.self
	}
	return d.commit(s, func(e *edit) error {
		e.tx.Put(partsOf(s.ID)+mandatePart, m.file)
		return fill(e)
	})
}
