package link

import (
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Place is where a gateway is: a key, a URL or both. With a URL it is dialled by
// WebSocket, and must then prove the key, if there is one.
type Place struct {
	Key protocol.Key `json:"key,omitzero"`
	URL string       `json:"url,omitempty"` // an origin, as ahp.Address spells it
}

// ParsePlace reads a key, a URL, or URL#key. The URL is https or wss, or on
// loopback also http or ws.
func ParsePlace(text string) (p Place, err error) {
	text = strings.TrimSpace(text)
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		if p.Key, err = protocol.ParseKey(text); err != nil {
			return Place{}, protocol.Malformed.Errorf("%.80q is neither a gateway's key nor its URL", text)
		}
		return p, nil
	}
	rest, key, hasKey := strings.Cut(rest, "#")
	if hasKey {
		if p.Key, err = protocol.ParseKey(key); err != nil {
			return Place{}, err
		}
	}
	if secure, isSocket := strings.CutPrefix(strings.ToLower(scheme), "ws"); isSocket {
		scheme = "http" + secure
	}
	address, err := ahp.ParseAddress(scheme + "://" + rest)
	if err != nil {
		return Place{}, err
	}
	if address.Query != "" || address.Path != "" && address.Path != ahp.RegisterPath && address.Path != ahp.SessionPath {
		return Place{}, protocol.Malformed.Errorf("%.80q is not a gateway's URL, which has no path or query", text).WithHint("try %s", address.Origin)
	}
	p.URL = address.Origin
	return p, nil
}

// String returns what ParsePlace reads.
func (p Place) String() string {
	switch {
	case p.URL == "":
		return p.Key.String()
	case p.Key.IsZero():
		return p.URL
	}
	return p.URL + "#" + p.Key.String()
}
