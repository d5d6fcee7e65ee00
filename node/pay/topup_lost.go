package pay

import (
	"cmp"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// lostTopUps is how much each provider has lately denied getting. It may have that all the same,
// so it counts against the per-provider limit as a balance does.
var lostTopUps = store.Recent{Prefix: "/pay/lost/", Life: 24 * time.Hour}

func (w *Wallet) lostTo(r store.Reader, provider protocol.Key) (protocol.Amount, error) {
	text, found, err := lostTopUps.Get(r, w.store.Uptime(), provider.String())
	if !found {
		return 0, err
	}
	return protocol.ParseAmount(string(text), "sat")
}

func (w *Wallet) noteLost(tx *store.Tx, provider protocol.Key, amount protocol.Amount) error {
	if amount == 0 {
		return nil
	}
	before, err := w.lostTo(tx, provider)
	return cmp.Or(err, lostTopUps.Put(tx, w.store.Uptime(), provider.String(), []byte((before+amount).String())))
}
