package reputation

import (
	"math"

	"github.com/souk/souk/store"
)

// noteStay records where in the ledger the node came to its present network. The
// ledger goes with a node, and a rating must not tell one network of a call that
// was made in another.
func (b *Book) noteStay() error {
	previous, since, err := stayAt(b.store, math.MaxInt64)
	if err != nil || previous == b.config.Network {
		return err
	}
	if previous != "" {
		// Not by the clock: if that were set back, later calls would stand before the move.
		for row, err := range b.store.Ledger().Newest(0) {
			if err != nil {
				return err
			}
			since = max(since, row.Place+1)
			break
		}
	}
	return b.store.Update(func(tx *store.Tx) error {
		return tx.Save(stayPrefix+store.Number(since), stay{b.config.Network, since})
	})
}

// WasHere reports whether a row of the ledger was written in the node's present network.
func (b *Book) WasHere(r store.Reader, row *store.Row) (bool, error) {
	network, _, err := stayAt(r, row.Place)
	return err == nil && network == b.config.Network, err
}

type stay struct {
	Network string `json:"network"`
	Since   int64  `json:"since"`
}

// stayAt returns the network that the node was in at a place in its ledger.
func stayAt(r store.Reader, place int64) (network string, since int64, err error) {
	for item, err := range r.Scan(store.Range{Prefix: stayPrefix, Reverse: true}) {
		var s stay
		if err == nil {
			err = item.Decode(&s)
		}
		if err != nil || s.Since <= place {
			return s.Network, s.Since, err
		}
	}
	return "", 0, nil
}
