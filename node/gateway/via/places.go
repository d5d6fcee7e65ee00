package via

import (
	"slices"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const placePrefix = "/via/place/" // gateway: link.Place

// Remember stores where a gateway has proved its key, so that the node can ask it about money
// later, knowing only that key.
func (p *Pool) Remember(at link.Place) error {
	if before, _, err := p.Place(at.Key); err != nil || before == at {
		return err
	}
	defer p.config.Learned()
	return p.config.Store.Update(func(tx *store.Tx) error { return tx.Save(placePrefix+at.Key.String(), at) })
}

// Place returns where a gateway was last reached, if the key is one's.
func (p *Pool) Place(gateway protocol.Key) (_ link.Place, found bool, _ error) {
	return store.Load[link.Place](p.config.Store, placePrefix+gateway.String())
}

// Places returns every gateway that the node has reached under its own key.
func Places(st *store.Store) (places []link.Place, _ error) {
	for at, err := range store.All[link.Place](st, placePrefix) {
		if err != nil {
			return nil, err
		}
		places = append(places, *at)
	}
	return places, nil
}

// IsAmong reports whether a place is one of those named: it has the URL of one, or is only the key of one.
func IsAmong(named []link.Place, at link.Place) bool {
	return slices.ContainsFunc(named, func(n link.Place) bool {
		return at.URL != "" && at.URL == n.URL || at.URL == "" && at.Key == n.Key
	})
}
