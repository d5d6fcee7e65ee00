package negotiate

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const (
	mandatePrefix = "/negotiate/mandate/" // side: the file
	sessionPrefix = "/negotiate/session/" // id: session

	// Under partsOf a session:
	mandatePart = "mandate"  // the file that it opened with
	dealPart    = "deal"     // with one signature or both
	eventPart   = "event/"   // seq: anp.Event
	draftPart   = "draft/"   // number: draft
	placedPart  = "placed/"  // a draft's number, modulo maxUnsent: its seq
	refusedPart = "refused/" // likewise: refusal
)

func partsOf(id string) string { return "/negotiate/part/" + id + "/" }

// A session is what is rewritten with each change to a negotiation. It does not grow with the log.
type session struct {
	ID       string       `json:"id"`
	As       anp.Actor    `json:"as"`
	With     protocol.Key `json:"with"`
	Host     bool         `json:"host,omitzero"`
	HTTP     bool         `json:"http,omitzero"`
	URL      string       `json:"url,omitempty"` // of a host over HTTP
	Sandbox  bool         `json:"sandbox,omitzero"`
	Stranger bool         `json:"stranger,omitzero"` // one opened it
	Agent    string       `json:"agent,omitempty"`
	AgentID  string       `json:"agent_id,omitempty"`
	Opened   time.Time    `json:"opened"`
	Updated  time.Time    `json:"updated"`

	// What the log comes to.
	anp.Chain `json:"chain"`
	Table     anp.Table `json:"table"`
	Expires   time.Time `json:"expires,omitzero"` // of the latest offer
	Moved     int       `json:"moved"`            // the last event that was no message
	Bytes     int64     `json:"bytes"`
	Party     string    `json:"party"`
	Spoke     bool      `json:"spoke,omitzero"` // this side has done more than declare its mandate

	// The opener's drafts, by number. A host has only Sent.
	Drafted  int  `json:"drafted,omitzero"`
	Sent     int  `json:"sent,omitzero"`     // the last that the host has placed or refused
	Changing int  `json:"changing,omitzero"` // the last that ends the offer that stands
	Closing  bool `json:"closing,omitzero"`

	Theirs   jsontext.Value `json:"theirs,omitzero"` // the other side's last checkpoint
	TheirSeq int            `json:"their_seq,omitzero"`
	Told     int            `json:"told,omitzero"`     // the seq of the opener's checkpoint that the host has
	Contrary jsontext.Value `json:"contrary,omitzero"` // their checkpoint that broke the session
	Broken   bool           `json:"broken,omitzero"`
	Trouble  string         `json:"trouble,omitempty"`

	Shown int `json:"shown,omitzero"` // the offer that the operator has seen, and has not countered or declined

	AcceptedBy    anp.Actor     `json:"accepted_by,omitempty"`
	Countersigned bool          `json:"countersigned,omitzero"` // this side has signed second, and waits to hear whether in time
	Deal          string        `json:"deal,omitempty"`
	DealDue       bool          `json:"deal_due,omitzero"` // the other side lacks the deal as this side has it
	Got           protocol.Hash `json:"got,omitzero"`      // a deal from the host, which the opener has yet to acknowledge
}

func (s *session) status() Status {
	switch {
	case s.Broken:
		return Broken
	case s.Deal != "":
		return Agreed
	case s.Closed && !s.Countersigned:
		return Closed
	case s.AcceptedBy != "":
		return Accepted
	}
	return Ongoing
}

func (s *session) view() Session {
	v := Session{
		ID: s.ID, Status: s.status(), As: s.As, With: s.With, Party: s.Party, Host: s.Host, HTTP: s.HTTP, URL: s.URL,
		Sandbox: s.Sandbox, Agent: s.Agent, Opened: s.Opened, Updated: s.Updated, Events: s.Seq,
		AcceptedBy: s.AcceptedBy, Countersigned: s.Countersigned, Deal: s.Deal, Trouble: s.Trouble,
	}
	if s.hasOffer() {
		v.Offer, v.OfferBy = s.Table.OfferSeq, s.Table.OfferBy
		v.Expired = !s.hasBothSigned() && !s.Expires.IsZero() && !time.Now().Before(s.Expires)
	}
	if !s.Host {
		v.Unsent = s.Drafted - s.Sent
	} else if !s.HTTP {
		v.Unsent = s.Seq - s.TheirSeq
	}
	return v
}

// hasOffer reports whether one stands, expired or not.
func (s *session) hasOffer() bool { return s.Table.OfferSeq != 0 && !s.Table.Declined && !s.Closed }

func (s *session) hasBothSigned() bool { return s.Deal != "" || s.Countersigned }

func (s *session) isLive() bool { return !s.Closed && !s.Closing && !s.Broken }

// isDue reports whether this side has something to deliver.
func (s *session) isDue() bool {
	switch {
	case s.Broken:
		return false
	case s.Host:
		// Until the host speaks it has no news, and does not look for an opener that has gone.
		return !s.HTTP && (s.Spoke && s.TheirSeq < s.Seq || s.DealDue)
	}
	return s.Sent < s.Drafted || !s.HTTP && (s.Told < s.Seq || s.DealDue || !s.Got.IsZero())
}

func (s *session) checkSound() error {
	if s.Broken {
		return protocol.Mismatch.Errorf("the negotiation %s is broken: %s", s.ID, s.Trouble).
			WithHint("its log and checkpoints are kept as evidence; open another to go on")
	}
	return nil
}

func (s *session) checkLive() error {
	if err := s.checkSound(); err != nil || s.isLive() {
		return err
	}
	return protocol.Conflict.Errorf("the negotiation %s is closed", s.ID)
}

func errNoSession(id string) error {
	return protocol.NotFound.Errorf("there is no negotiation %.80q", id)
}

// session returns a session, which must not be changed, or nil.
func (d *Desk) session(id string) *session {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.sessions[id]
}

func (d *Desk) where(keep func(*session) bool) (found []*session) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, s := range d.sessions {
		if keep(s) {
			found = append(found, s)
		}
	}
	return found
}

func (d *Desk) publish(id string, s *session) {
	d.mu.Lock()
	if d.sessions[id] = s; s == nil {
		delete(d.sessions, id)
	}
	d.mu.Unlock()
	d.changed.Fire()
}

// An edit is a session being changed, in one transaction with its parts.
type edit struct {
	*session
	desk *Desk
	tx   *store.Tx
}

// edit applies all of change or none, and returns the session as that leaves it on disk.
func (d *Desk) edit(ctx context.Context, id string, change func(*edit) error) (*session, error) {
	done, err := d.editing.Take(ctx, id)
	if err != nil {
		return nil, err
	}
	defer done()
	s := d.session(id)
	if s == nil {
		return nil, errNoSession(id)
	}
	return d.commit(s, change)
}

func (d *Desk) commit(before *session, change func(*edit) error) (*session, error) {
	after, changed := *before, false
	err := d.update(func(tx *store.Tx) error {
		if err := change(&edit{&after, d, tx}); err != nil {
			return err
		} else if changed = !reflect.DeepEqual(before, &after); !changed {
			return nil
		}
		unread := after
		if unread.Shown = before.Shown; !reflect.DeepEqual(before, &unread) { // reading is no news
			after.Updated = time.Now()
		}
		return tx.Save(sessionPrefix+after.ID, &after)
	})
	if err != nil {
		return nil, err
	} else if changed {
		d.publish(after.ID, &after)
	}
	if after.Deal != before.Deal {
		d.config.Agreed()
	}
	return &after, nil
}

// need loads a part of a session that must be there.
func need[T any](r store.Reader, id, part string) (*T, error) {
	value, found, err := store.Load[T](r, partsOf(id)+part)
	if err == nil && !found {
		err = fmt.Errorf("the negotiation %s has no %s", id, part)
	}
	return &value, err
}
