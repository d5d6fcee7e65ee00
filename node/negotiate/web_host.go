package negotiate

import (
	"context"
	"crypto/subtle"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// WebPrefix starts the path of each of ANP's endpoints.
const WebPrefix = "/api/agent/v1/"

// CheckHosting reports why the node answers nothing over HTTP. Live sessions outlast the mandate.
func (d *Desk) CheckHosting() error {
	err := d.checkBuying()
	if err != nil && len(d.where(func(s *session) bool { return s.Host && s.HTTP && !s.Sandbox })) > 0 {
		return nil
	}
	return err
}

// checkBuying reports why the node takes on nothing new over HTTP, where the host is the buyer.
// It runs before any limit, so it does not parse the mandate.
func (d *Desk) checkBuying() error {
	_, found, err := d.config.Store.Get(mandatePrefix + string(anp.Buyer))
	if !found && err == nil {
		return protocol.NotFound.Errorf("this server opens no negotiations: it has no mandate as buyer")
	}
	return err
}

// webOpening is the body of a request for a session.
type webOpening struct {
	Target struct {
		Org     string `json:"org_handle,omitempty"`
		Sandbox bool   `json:"sandbox,omitzero"`
	} `json:"target"`
	Envelope jsontext.Value `json:"envelope"`
}

// Open takes the body of a request for a session, and returns the log with both mandates.
func (v *Visitor) Open(ctx context.Context, body []byte) (_ *anp.Log, err error) {
	var asked webOpening
	if err := v.desk.checkBuying(); err != nil {
		return nil, err
	} else if err := protocol.Decode(body, &asked, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	} else if (asked.Target.Org != "") == asked.Target.Sandbox {
		return nil, protocol.Malformed.Errorf("target must have either an org_handle or sandbox: true")
	} else if _, err := anp.ParseMandate(asked.Envelope); err != nil {
		return nil, fmt.Errorf("envelope: %w", err)
	}
	// The envelope goes in as it came, since the visitor compares it with the one it sent.
	payload, err := json.Marshal(map[string]any{
		"protocol": anp.Protocol, "envelope": asked.Envelope,
		"agent": anp.Identity{ID: v.who.ID, Name: v.who.AgentName, Fingerprint: v.who.Fingerprint},
	})
	if err != nil {
		return nil, err
	}
	first := &draft{Draft: anp.Draft{Kind: anp.KindOpen, Payload: payload}}
	opening := visit{id: uuid.NewString(), from: v.who.Key, as: anp.Vendor, first: first, http: true}
	if asked.Target.Sandbox {
		opening.sandbox, err = parseMandate([]byte(sandboxMandate))
	} else {
		opening.known, err = true, v.checkInvited(asked.Target.Org)
	}
	if err != nil {
		return nil, err
	}
	s, err := v.desk.hostOpen(ctx, opening)
	if err != nil {
		return nil, err
	}
	return v.Log(s.ID)
}

// checkInvited lets a verified agent with the right handle pass. Only the right handle brings
// an agent before the operator, so that strangers cannot fill the queue.
func (v *Visitor) checkInvited(handle string) error {
	right, made, err := v.desk.config.Store.Get(orgKey)
	switch {
	case err != nil:
		return err
	case !made || subtle.ConstantTimeCompare(right, []byte(handle)) != 1:
		return errRefused()
	case v.who.Status == Verified:
		return nil
	}
	if err := v.desk.askToVerify(v.who); err != nil {
		v.desk.config.Log.Warn("an invited agent is not put before the operator", "agent", v.who.ID, "err", err)
	}
	return errRefused()
}

func (v *Visitor) session(id string) (*session, error) {
	s := v.desk.session(id)
	if s == nil || !s.Host || !s.HTTP || s.With != v.who.Key {
		return nil, errRefused()
	}
	return s, nil
}

// Append takes the body of an event, and returns the log with it and any answer of the sandbox.
func (v *Visitor) Append(ctx context.Context, id string, body []byte) (*anp.Log, error) {
	s, err := v.session(id)
	if err != nil {
		return nil, err
	}
	next := new(draft)
	if err := protocol.Decode(body, &next.Draft, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	if s.Sandbox {
		err = v.desk.play(ctx, id, next)
	} else {
		_, err = v.desk.hostAppend(ctx, id, next)
	}
	if err != nil {
		return nil, err
	}
	return v.Log(id)
}

// Status returns how many events a session of the visitor's has, and the last one's hash.
func (v *Visitor) Status(id string) (events int, head anp.Hash, _ error) {
	s, err := v.session(id)
	if err != nil {
		return 0, anp.Hash{}, err
	}
	return s.Seq, s.Head, nil
}

// Log returns the document of a session of the visitor's.
func (v *Visitor) Log(id string) (*anp.Log, error) {
	s, err := v.session(id)
	if err != nil {
		return nil, err
	}
	return v.desk.logOf(s)
}
