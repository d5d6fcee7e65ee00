package msg

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"sync/atomic"
	"time"

	"github.com/mr-tron/base58"

	"github.com/souk/souk/protocol"
)

// A Signer holds the private half of a DID. It is safe for concurrent use.
type Signer struct {
	did  DID
	sign func(text []byte) ([]byte, error)
	last atomic.Int64 // the time that stamp gave last
}

// Ed25519 returns the signer of a node's key.
func Ed25519(key *protocol.Signer) *Signer {
	return &Signer{did: DIDOf(key.Key()), sign: func(text []byte) ([]byte, error) { return key.SignBytes(text), nil }}
}

// P256 returns the signer of an ECDSA key on that curve.
func P256(key *ecdsa.PrivateKey) (*Signer, error) {
	point, err := key.PublicKey.Bytes()
	if err != nil || key.Curve != elliptic.P256() {
		return nil, protocol.Malformed.Errorf("the key is not on the curve P-256")
	}
	compressed := append([]byte{2 | point[64]&1}, point[1:33]...)
	return &Signer{
		did: DID(didScheme + base58.Encode(append([]byte(p256Prefix), compressed...))),
		sign: func(text []byte) ([]byte, error) {
			digest := sha256.Sum256(text)
			r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
			if err != nil {
				return nil, err
			}
			return pair(r, s), nil
		},
	}, nil
}

// DID returns the public half.
func (s *Signer) DID() DID { return s.did }

// stamp returns the time in milliseconds, and runs up to a second ahead rather than give
// one twice. So a quick retry is not taken for a replay.
func (s *Signer) stamp() int64 {
	for {
		now, last := time.Now().UnixMilli(), s.last.Load()
		if now <= last && last-now < 1000 {
			now = last + 1
		}
		if s.last.CompareAndSwap(last, now) {
			return now
		}
	}
}
