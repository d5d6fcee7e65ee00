package via

import (
	"cmp"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const pinPrefix = "/via/pin/" // provider: its newest ahp.Binding

// pins are those in use, as they are stored.
type pins = *lru.Cache[protocol.Key, ahp.Binding]

func newPins() pins {
	recent, _ := lru.New[protocol.Key, ahp.Binding](1024)
	return recent
}

// Pin refuses a registration whose key has expired, was revoked, or is older than one that the
// node has seen of its provider. Otherwise that key is the provider's pin from now on.
func (p *Pool) Pin(r *ahp.Registration) error {
	if p.config.Network.IsBarred(r.Principal) {
		return protocol.Expired.Errorf("the key %s has been revoked, or removed from the network", r.Principal.Short())
	} else if err := cmp.Or(r.CheckTime(time.Now()), p.config.Network.CheckBinding(r.Keys)); err != nil {
		return err
	}
	if pinned, _ := p.pins.Get(r.Principal); pinned == r.Keys {
		return nil
	}
	return p.config.Store.Update(func(tx *store.Tx) error {
		key := pinPrefix + r.Principal.String()
		pinned, found, err := store.Load[ahp.Binding](tx, key)
		switch {
		case err != nil:
			return err
		case !found || r.Keys.NotAfter > pinned.NotAfter:
			pinned, err = r.Keys, tx.Save(key, r.Keys)
		case r.Keys.Encrypt != pinned.Encrypt:
			return protocol.Expired.Errorf("the gateway lists an older encryption key of %s than the one that this node has pinned", r.Principal.Short())
		}
		p.pins.Add(r.Principal, pinned)
		return err
	})
}
