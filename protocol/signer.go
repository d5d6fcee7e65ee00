package protocol

import (
	"crypto/rand"

	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
)

// A Signer holds the private half of a Key.
type Signer struct {
	private ed25519.PrivateKey
	key     Key
}

// NewSigner returns the signer of an RFC 8032 seed.
func NewSigner(seed [32]byte) *Signer {
	private := ed25519.NewKeyFromSeed(seed[:])
	return &Signer{private: private, key: Key(private[32:])}
}

// GenerateSigner returns a signer with a fresh random key.
func GenerateSigner() *Signer {
	var seed [32]byte
	rand.Read(seed[:])
	return NewSigner(seed)
}

// Key returns the public key.
func (s *Signer) Key() Key { return s.key }

// Seed returns the secret from which NewSigner makes this signer.
func (s *Signer) Seed() [32]byte { return [32]byte(s.private.Seed()) }

// String names the public key, so that printing a signer gives nothing away.
func (s *Signer) String() string { return "signer of " + s.key.String() }

// SignBytes signs message as it is. It is for formats that keep their own
// signing rule; everything else goes through Sign. Never pass it bytes that a
// peer chose, since they could spell any object.
func (s *Signer) SignBytes(message []byte) []byte { return ed25519.Sign(s.private, message) }
