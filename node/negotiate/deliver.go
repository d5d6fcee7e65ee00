package negotiate

import (
	"context"
	"errors"
	"time"

	"github.com/souk/souk/protocol"
)

const (
	// patience is how long a command waits for the other side, before it leaves the rest to the background.
	patience     = 10 * time.Second
	dialPatience = 2 * time.Second // of that, to connect
	visitTimeout = 2 * time.Minute
)

// begin admits a task that uses the network. Its context ends with the desk, and at visitTimeout.
func (d *Desk) begin(ctx context.Context) (_ context.Context, done func(), _ error) {
	ctx, leave, err := d.tasks.Begin(ctx, d.ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	return ctx, func() { cancel(); leave() }, nil
}

// deliver brings the two sides of a session level: an opener asks, and a host has the opener ask.
func (d *Desk) deliver(ctx context.Context, id string) error {
	ctx, done, err := d.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	switch s := d.session(id); {
	case s == nil:
		return errNoSession(id)
	case !s.Host:
		err = d.sync(ctx, id)
	case s.isDue():
		_, err = d.peers.exchange(ctx, s, &question{Session: id, News: true})
	}
	if errors.Is(err, protocol.NotFound) {
		d.edit(ctx, id, (*edit).endTransit) // if this fails, the answer comes again
	}
	return err
}

// hurry is deliver for somebody who waits. What it leaves undone goes on in the background.
func (d *Desk) hurry(ctx context.Context, id string) error {
	defer func() {
		if s := d.session(id); s != nil && s.isDue() {
			d.due.Ring()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s := d.session(id); s != nil && !s.HTTP && !d.config.Network.IsConnected(s.With) {
		brief, cancel := context.WithTimeout(ctx, dialPatience)
		defer cancel()
		if d.config.Discovery.Reach(brief, s.With) != nil {
			return protocol.Unreachable.Errorf("%s cannot be reached now", s.With.Short())
		}
	}
	return d.deliver(ctx, id)
}

// refresh asks for news, if the other side is the one to have any.
func (d *Desk) refresh(ctx context.Context, s *session) error {
	if s.Host || s.Broken || s.Closed {
		return nil
	}
	return d.hurry(ctx, s.ID)
}

// deliverAll visits each party that something is due to, and reports whether there was none.
// It does not wait, so one that is down holds up no other.
func (d *Desk) deliverAll() (done bool) {
	byParty := map[protocol.Key][]string{}
	for _, s := range d.where((*session).isDue) {
		byParty[s.With] = append(byParty[s.With], s.ID)
	}
	for party, ids := range byParty {
		d.tasks.Go(func() { d.visit(party, ids) })
	}
	return len(byParty) == 0
}

func (d *Desk) visit(party protocol.Key, ids []string) {
	done, free := d.visiting.Try(party.String())
	if !free {
		return
	}
	defer done()
	for _, id := range ids {
		if err := d.deliver(d.ctx, id); err != nil {
			d.config.Log.Debug("a negotiation is not delivered yet", "session", id, "err", err)
			if protocol.ProblemOf(err).Kind() == protocol.Unreachable {
				return
			}
		}
	}
}
