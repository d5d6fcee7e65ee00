package negotiate

import (
	"errors"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const noncePrefix = "/negotiate/web/nonce/"

// errRefused is the one answer to whatever could tell a prober who is registered, or which
// sessions and handles exist.
func errRefused() error { return protocol.Unauthorized.Errorf("refused") }

// A Visitor is a registered agent, for the length of one signed request over HTTP.
type Visitor struct {
	desk *Desk
	who  *Registration
}

// Authenticate checks a signed request of the agent with this id, and spends its nonce for good.
// Whatever is wrong with it, the error is the same Unauthorized problem.
func (d *Desk) Authenticate(agentID string, request anp.Request) (*Visitor, error) {
	r, known, err := store.Load[Registration](d.config.Store, registrationPrefix+strings.ToLower(agentID))
	if err != nil {
		return nil, err
	} else if !known {
		r.Key = d.self // so that an unknown agent takes as long to refuse as a bad signature
	}
	if err = request.Verify(r.Key, time.Now()); err == nil && known && r.Status != Revoked && d.checkWelcome(r.Key) == nil {
		date, _ := anp.ParseTime(request.Timestamp) // which Verify has read
		err = d.config.Store.Update(func(tx *store.Tx) error {
			return d.nonces.Spend(tx, protocol.Derive("anp nonce", r.ID, request.Nonce), date)
		})
		if err == nil {
			return &Visitor{d, &r}, nil
		} else if !errors.Is(err, protocol.Replay) && !errors.Is(err, protocol.Expired) {
			return nil, err
		}
	}
	d.config.Log.Debug("a signed request is refused", "agent", r.ID, "status", r.Status, "err", err)
	return nil, errRefused()
}

// IsVerified reports whether the operator has verified the agent with this id. Only those whom
// the agent has told, or shown a log, know the id.
func (d *Desk) IsVerified(agentID string) bool {
	r, _, _ := store.Load[Registration](d.config.Store, registrationPrefix+agentID)
	return r.Status == Verified
}
