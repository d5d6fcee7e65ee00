package protocol

import (
	"bytes"
	"encoding/base64"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
)

// A Key is an Ed25519 public key. It is at once a libp2p peer, an AHP
// principal and a DID. The zero Key means nobody.
type Key [32]byte

// What each encoding puts before the key's 32 bytes.
const (
	derPrefix  = "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00" // SubjectPublicKeyInfo
	didPrefix  = "\xed\x01"                                         // multicodec ed25519-pub
	peerPrefix = "\x00\x24\x08\x01\x12\x20"                         // identity multihash of a libp2p key
)

// maxKeyText is longer than every spelling. Base58 decoding is quadratic.
const maxKeyText = 128

// Base64 is the encoding of every binary value on the wire: base64url with no
// padding, and one spelling for each value.
var Base64 = base64.RawURLEncoding.Strict()

// ParseKey reads a key in any of its spellings: ed25519: with the raw or the
// DER-wrapped key, bare base64url, did:key:, did:anp:agent:, or a peer id.
func ParseKey(text string) (Key, error) {
	// The base64 decoder would skip line breaks inside the key.
	if trimmed := strings.TrimSpace(text); len(text) <= maxKeyText && !strings.ContainsAny(trimmed, "\r\n") {
		if key, ok := decodeKey(trimmed); ok && !key.IsZero() {
			return key, nil
		}
	}
	return Key{}, Malformed.Errorf("%.60q is not an Ed25519 key", text).
		WithHint("a key looks like ed25519:…, did:key:z6Mk… or 12D3KooW…")
}

func decodeKey(text string) (Key, bool) {
	for _, scheme := range []string{"did:key:z", "did:anp:agent:z"} {
		if encoded, ok := strings.CutPrefix(text, scheme); ok {
			raw, _ := base58.Decode(encoded)
			return cutKey(raw, didPrefix)
		}
	}
	encoded, tagged := strings.CutPrefix(text, "ed25519:")
	if raw, err := Base64.DecodeString(strings.TrimRight(encoded, "=")); err == nil {
		if len(raw) == len(Key{}) {
			return Key(raw), true
		}
		if key, ok := cutKey(raw, derPrefix); ok {
			return key, true
		}
	}
	id, err := peer.Decode(text)
	if tagged || err != nil {
		return Key{}, false
	}
	return PeerKey(id)
}

func cutKey(raw []byte, prefix string) (Key, bool) {
	rest, ok := bytes.CutPrefix(raw, []byte(prefix))
	if !ok || len(rest) != len(Key{}) {
		return Key{}, false
	}
	return Key(rest), true
}

// PeerKey returns the key inside a peer id, if it is an Ed25519 one.
func PeerKey(id peer.ID) (Key, bool) { return cutKey([]byte(id), peerPrefix) }

// String returns the key as an AHP principal, the spelling that Souk writes.
func (k Key) String() string {
	text, _ := k.AppendText(make([]byte, 0, 64))
	return string(text)
}

// Short returns the start of String, for people to read.
func (k Key) Short() string { return k.String()[:len("ed25519:")+10] }

// DID returns the key as a did:key.
func (k Key) DID() string { return "did:key:z" + base58.Encode(append([]byte(didPrefix), k[:]...)) }

// PeerID returns the key as a libp2p peer.
func (k Key) PeerID() peer.ID { return peer.ID(peerPrefix + string(k[:])) }

// HasPrefix reports whether some spelling of the key starts with prefix.
func (k Key) HasPrefix(prefix string) bool {
	for _, spelling := range []string{k.String(), Base64.EncodeToString(k[:]), k.DID(), k.PeerID().String()} {
		if strings.HasPrefix(spelling, prefix) {
			return true
		}
	}
	return false
}

// IsZero reports whether k is nobody.
func (k Key) IsZero() bool { return k == Key{} }

// Compare orders keys by their bytes.
func (k Key) Compare(other Key) int { return bytes.Compare(k[:], other[:]) }

// AppendText appends String.
func (k Key) AppendText(text []byte) ([]byte, error) {
	return Base64.AppendEncode(append(text, "ed25519:"...), k[:]), nil
}

// MarshalText writes String.
func (k Key) MarshalText() ([]byte, error) { return k.AppendText(nil) }

// UnmarshalText reads any spelling.
func (k *Key) UnmarshalText(text []byte) (err error) {
	// Souk's own comes first, and costs no memory: every call reads seven.
	if encoded, ok := bytes.CutPrefix(text, []byte("ed25519:")); ok && len(encoded) == Base64.EncodedLen(len(k)) {
		if n, err := Base64.Decode(k[:], encoded); err == nil && n == len(k) && !k.IsZero() {
			return nil
		}
	}
	*k, err = ParseKey(string(text))
	return err
}
