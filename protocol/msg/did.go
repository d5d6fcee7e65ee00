package msg

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"math/big"
	"strings"

	"github.com/mr-tron/base58"

	"github.com/souk/souk/protocol"
)

// A DID is a public key, Ed25519 or P-256, spelt as a did:key. Those that this package
// returns have one spelling, so == compares them.
type DID string

const (
	didScheme  = "did:key:z"
	p256Prefix = "\x80\x24" // multicodec p256-pub
	maxDID     = 128        // longer than every spelling. Base58 decoding is quadratic
)

// DIDOf returns the DID of a node's key.
func DIDOf(key protocol.Key) DID { return DID(key.DID()) }

// ParseDID reads a did:key, the same as a did:anp:agent, or any spelling of a node's key.
func ParseDID(text string) (DID, error) {
	if key, err := protocol.ParseKey(text); err == nil {
		return DIDOf(key), nil
	}
	if did := DID(strings.Replace(strings.TrimSpace(text), "did:anp:agent:", "did:key:", 1)); did.p256() != nil {
		return did, nil
	}
	return "", protocol.Malformed.Errorf("%.60q is not the DID of an Ed25519 or a P-256 key", text).
		WithHint("a DID looks like did:key:z6Mk… or did:key:zDn…")
}

// UnmarshalText reads any spelling.
func (d *DID) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDID(string(text))
	return err
}

// Key returns the key of an Ed25519 DID, which may be a node's.
func (d DID) Key() (_ protocol.Key, ok bool) {
	key, err := protocol.ParseKey(string(d))
	return key, err == nil
}

// Short returns the start of the DID, for people to read.
func (d DID) Short() string { return string(d[:min(len(d), len(didScheme)+13)]) }

// Address returns the DID as a recipient.
func (d DID) Address() Address { return Address(d) }

// p256 returns nil unless the DID is a point on that curve.
func (d DID) p256() *ecdsa.PublicKey {
	encoded, ok := strings.CutPrefix(string(d), didScheme)
	if !ok || len(d) > maxDID {
		return nil
	}
	raw, _ := base58.Decode(encoded)
	point, ok := bytes.CutPrefix(raw, []byte(p256Prefix))
	x, y := elliptic.UnmarshalCompressed(elliptic.P256(), point)
	if !ok || x == nil {
		return nil
	}
	key, _ := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), append([]byte{4}, pair(x, y)...))
	return key
}

// pair returns two numbers of P-256 side by side, in 32 bytes each.
func pair(a, b *big.Int) []byte {
	both := make([]byte, 64)
	a.FillBytes(both[:32])
	b.FillBytes(both[32:])
	return both
}

// verify takes an ECDSA signature as r and s side by side, or in DER, as small devices' libraries give it.
func (d DID) verify(text, sig []byte) bool {
	if key, ok := d.Key(); ok {
		return key.Verify(text, sig)
	}
	key, digest := d.p256(), sha256.Sum256(text)
	if key == nil {
		return false
	} else if len(sig) != 64 {
		return ecdsa.VerifyASN1(key, digest[:], sig)
	}
	return ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(sig[:32]), new(big.Int).SetBytes(sig[32:]))
}
