package negotiate

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// logOf returns ANP's document of a session, up to the event that s has.
func (d *Desk) logOf(s *session) (*anp.Log, error) {
	events := make([]anp.Event, 0, s.Seq)
	for event, err := range store.All[anp.Event](d.config.Store, partsOf(s.ID)+eventPart) {
		if err != nil {
			return nil, err
		} else if events = append(events, *event); len(events) == s.Seq {
			return s.Chain.Log(s.Sandbox, events), nil
		}
	}
	return nil, errNoSession(s.ID) // it was forgotten meanwhile
}

// record also returns the session as the record has it.
func (d *Desk) record(ctx context.Context, id string) (*Record, *session, error) {
	done, err := d.editing.Take(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	s, st := d.session(id), d.config.Store
	if s == nil {
		return nil, nil, errNoSession(id)
	}
	r := &Record{Session: s.view()}
	if r.Log, err = d.logOf(s); err != nil {
		return nil, nil, err
	}
	r.Overreach = anp.Overreach(r.Log)
	if s.URL == "" { // an outside host could give out an id twice, and have two logs signed under it
		own, err := d.checkpoint(st, s, s.Seq)
		if err != nil {
			return nil, nil, err
		}
		for _, c := range []jsontext.Value{own, s.Theirs, s.Contrary} {
			if c != nil {
				r.Checkpoints = append(r.Checkpoints, c)
			}
		}
	}
	if s.Deal != "" {
		if r.Deal, _, err = st.Get(partsOf(id) + dealPart); err != nil {
			return nil, nil, err
		}
	}
	for _, part := range []string{refusedPart, draftPart} {
		for unsent, err := range store.All[refusal](st, partsOf(id)+part) {
			if err != nil {
				return nil, nil, err
			}
			view := Draft{Kind: unsent.Kind, Payload: unsent.Payload}
			if unsent.Problem != nil {
				view.Refusal = unsent.Problem.Error()
			}
			r.Drafts = append(r.Drafts, view)
		}
	}
	return r, s, nil
}

// Evidence returns what is kept beside the log, in the form of its file.
func (r *Record) Evidence() anp.Evidence {
	return anp.Evidence{Checkpoints: r.Checkpoints, Deal: r.Deal}
}
