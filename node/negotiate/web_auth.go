package negotiate

import (
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const noncePrefix = "/negotiate/web/nonce/" // period/hash: nothing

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

// spendNonce refuses a nonce that was spent. Nonces are kept by periods of uptime, which no
// change of the clock hastens, and a period is dropped whole once the next has passed too.
func spendNonce(tx *store.Tx, nonce protocol.Hash, uptime time.Duration) error {
	now := int64(uptime/anp.NonceLife) + 1
	period := func(n int64) string { return noncePrefix + store.Number(n) + "/" }
	for _, n := range []int64{now - 1, now, now + 1} { // a crash sets the uptime back
		if _, spent, err := tx.Get(period(n) + nonce.String()); err != nil {
			return err
		} else if spent {
			return errRefused()
		}
	}
	for oldest, err := range tx.Scan(store.Range{Prefix: noncePrefix}) {
		if err != nil {
			return err
		} else if n, _, _ := strings.Cut(oldest.Name, "/"); n < store.Number(now-1) {
			tx.DeletePrefix(noncePrefix + n + "/")
		}
		break
	}
	tx.Put(period(now)+nonce.String(), nil)
	return nil
}
