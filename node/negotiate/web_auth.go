package negotiate

import (
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

var nonces = store.Recent{Prefix: "/negotiate/web/nonce/", Life: anp.NonceLife}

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
	if err := request.Verify(r.Key, time.Now()); err != nil || !known || r.Status == Revoked || d.checkWelcome(r.Key) != nil {
		d.config.Log.Debug("a signed request is refused", "agent", r.ID, "status", r.Status, "err", err)
		return nil, errRefused()
	}
	err = d.config.Store.Update(func(tx *store.Tx) error {
		return spendNonce(tx, protocol.Derive("anp nonce", r.ID, request.Nonce), d.config.Store.Uptime())
	})
	if err != nil {
		return nil, err
	}
	return &Visitor{d, &r}, nil
}

// IsVerified reports whether the operator has verified the agent with this id. Only those whom
// the agent has told, or shown a log, know the id.
func (d *Desk) IsVerified(agentID string) bool {
	r, _, _ := store.Load[Registration](d.config.Store, registrationPrefix+agentID)
	return r.Status == Verified
}

// spendNonce refuses a nonce that was spent.
func spendNonce(tx *store.Tx, nonce protocol.Hash, uptime time.Duration) error {
	if _, spent, err := nonces.Get(tx, uptime, nonce.String()); err != nil {
		return err
	} else if spent {
		return errRefused()
	}
	return nonces.Put(tx, uptime, nonce.String(), nil)
}
