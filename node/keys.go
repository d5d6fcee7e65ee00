package node

import (
	"cmp"
	"slices"
	"strings"

	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/protocol"
)

// minPrefix is how many characters of a key's own a prefix must have, after those
// that all keys share. Fewer would let a mistyped name match a stranger.
const minPrefix = 4

// ResolveKey reads a key as a person gives it: in any spelling, as the name of a
// trusted key, or as the start of just one of KnownKeys.
func (n *Node) ResolveKey(text string) (protocol.Key, error) {
	text = strings.TrimSpace(text)
	// OpenSSL prints a key in the other alphabet of base64.
	if key, err := protocol.ParseKey(strings.NewReplacer("+", "-", "/", "_").Replace(text)); err == nil {
		return key, nil
	}
	if key, ok := n.Reputation().Named(text); ok {
		return key, nil
	}
	own := text
	for _, shared := range []string{"ed25519:", "did:key:z6Mk", "12D3KooW"} {
		if own = strings.TrimPrefix(own, shared); strings.HasPrefix(shared, own) {
			own = ""
		}
	}
	known, err := n.KnownKeys()
	if err != nil {
		return protocol.Key{}, err
	}
	matches := slices.DeleteFunc(known, func(key protocol.Key) bool { return len(own) < minPrefix || !key.HasPrefix(text) })
	switch len(matches) {
	case 0:
		return protocol.Key{}, protocol.NotFound.Errorf("%.80q is not a key, a name that you gave, or the start of a key that this node knows", text).
			WithHint("give the whole key, as `souk status` shows it on that node")
	case 1:
		return matches[0], nil
	}
	return protocol.Key{}, protocol.Conflict.Errorf("%q is the start of %d known keys", text, len(matches)).WithHint("give more of the key")
}

// KnownKeys returns, in order, the members of the node's network and the keys that it
// trusts, blocks, is connected to, has lately seen a manifest of, or has been served by,
// and the gateways that it has used.
func (n *Node) KnownKeys() ([]protocol.Key, error) {
	keys, err := n.stay.Load().path.Providers()
	keys = slices.Concat(keys, n.stay.Load().contacts(), n.Network().Peers(), n.Discovery().Keys(), n.Reputation().Blocked())
	gateways, failure := via.Places(n.store)
	for _, at := range gateways {
		keys = append(keys, at.Key)
	}
	for _, m := range n.Network().Members() {
		keys = append(keys, m.Key)
	}
	slices.SortFunc(keys, protocol.Key.Compare)
	return slices.Compact(keys), cmp.Or(err, failure)
}
