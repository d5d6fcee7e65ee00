package cashu

import (
	"context"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

// refresh asks for the mint's keysets, and saves the mint if they are news.
func (m *mint) refresh(ctx context.Context) (changed bool, _ error) {
	var reply struct {
		Keysets cashu.Keysets `json:"keysets"`
	}
	if err := m.ask(ctx, "/v1/keysets", nil, &reply); err != nil {
		return false, err
	}
	keysets := slices.Clone(m.Keysets)
	for i := range keysets {
		keysets[i].Active = false // unless it is still listed
	}
	for _, k := range reply.Keysets {
		if i := slices.IndexFunc(keysets, func(old cashu.Keyset) bool { return old.ID == k.ID }); i >= 0 {
			keysets[i] = k
		} else if k.Unit == cashu.Unit && k.Known() && len(keysets) < maxKeysets {
			keysets = append(keysets, k)
		}
	}
	if len(keysets) == 0 {
		return false, protocol.Mismatch.Errorf("the mint %s has no keyset for sat", m.URL)
	} else if slices.Equal(keysets, m.Keysets) {
		return false, nil
	}
	m.Keysets = keysets
	return true, m.store.Update(m.save)
}

func (m *mint) save(tx *store.Tx) error {
	others := 0
	for other, err := range store.All[mint](tx, mintPrefix) {
		if err != nil {
			return err
		} else if other.URL == m.URL {
			continue
		} else if others++; others >= maxMints {
			return protocol.TooLarge.Errorf("a node has at most %d mints", maxMints)
		}
		if slices.ContainsFunc(m.Keysets, func(k cashu.Keyset) bool { return slices.ContainsFunc(other.Keysets, k.Collides) }) {
			return protocol.Conflict.Errorf("%s has a keyset of %s: it is the same mint, or could spend that one's coins", m.URL, other.URL)
		}
	}
	return tx.Save(mintPrefix+m.URL, m)
}

// active returns the cheapest keyset that the mint signs with.
func (m *mint) active() (best cashu.Keyset, _ error) {
	for _, k := range m.Keysets {
		if k.Active && !expired(k) && (best.ID == "" || k.Fee <= best.Fee) {
			best = k
		}
	}
	if best.ID == "" {
		return best, protocol.Unavailable.Errorf("the mint %s makes no ecash in sat now, or only with keys that have expired by this node's clock", m.URL)
	}
	return best, nil
}

// signer is active, but asks the mint before it gives up, and returns the keys too.
func (m *mint) signer(ctx context.Context) (cashu.Keyset, cashu.Keys, error) {
	k, err := m.active()
	if err != nil {
		if _, err = m.refresh(ctx); err == nil {
			k, err = m.active()
		}
	}
	if err != nil {
		return k, nil, err
	}
	keys, err := m.keys(ctx, k.ID)
	return k, keys, err
}

func expired(k cashu.Keyset) bool { return k.Expiry != 0 && k.Expiry < time.Now().Unix() }

// keys returns a keyset's keys, which the mint is asked for once.
func (m *mint) keys(ctx context.Context, id string) (cashu.Keys, error) {
	if keys := m.loaded[id]; keys != nil {
		return keys, nil
	}
	keys, found, err := store.Load[cashu.Keys](m.store, keysPrefix+id)
	if !found && err == nil {
		keys, err = m.fetchKeys(ctx, id)
	}
	if err == nil {
		m.loaded = map[string]cashu.Keys{id: keys}
	}
	return keys, err
}

func (m *mint) fetchKeys(ctx context.Context, id string) (cashu.Keys, error) {
	var reply struct {
		Keysets [1]struct {
			Keys cashu.Keys `json:"keys"`
		} `json:"keysets"`
	}
	k, err := m.Keysets.Find(id)
	if err == nil {
		err = m.ask(ctx, "/v1/keys/"+id, nil, &reply)
	}
	if err != nil {
		return nil, err
	}
	keys := reply.Keysets[0].Keys
	if err := k.Check(keys); err != nil {
		return nil, protocol.Unavailable.Errorf("the mint %s gave bad keys: %v", m.URL, err)
	}
	return keys, m.store.Update(func(tx *store.Tx) error { return tx.Save(keysPrefix+id, keys) })
}
