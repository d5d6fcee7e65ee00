package protocol

import (
	"bytes"
	"crypto/sha512"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/oasisprotocol/curve25519-voi/curve"
	"github.com/oasisprotocol/curve25519-voi/curve/scalar"
	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
)

// Verify reports whether sig is k's signature of message.
//
// Ed25519 libraries disagree on crafted signatures, and nodes must not, so this
// is the one rule: RFC 8032's cofactored equation, canonical encodings only, and
// no key of small order (anybody can sign for one of those).
func (k Key) Verify(message, sig []byte) bool {
	known, ok := recentKeys.Get(k)
	if !ok {
		expanded, err := ed25519.NewExpandedPublicKey(k[:])
		if err != nil {
			return false
		}
		known = &recentKey{expanded: expanded}
		recentKeys.Add(k, known)
	}
	if table := known.table.Load(); table != nil && k.fitsExactly(table, message, sig) {
		return true
	}
	if !ed25519.VerifyExpanded(known.expanded, message, sig) {
		return false
	}
	if known.verified.Add(1) == busyKey {
		known.table.Store(k.newTable())
	}
	return true
}

// recentKeys holds what makes a key's next signature quicker to check, in at most
// 5 MB. It changes no verdict.
var recentKeys, _ = lru.New[Key, *recentKey](128)

type recentKey struct {
	expanded *ed25519.ExpandedPublicKey
	verified atomic.Int32
	table    atomic.Pointer[curve.EdwardsBasepointTable] // of the negated key, once it is busy
}

// busyKey is after how many good signatures a key's table is worth making.
// Checking signatures is the largest cost of a small call.
const busyKey = 32

// newTable is for a key that the library has accepted.
func (k Key) newTable() *curve.EdwardsBasepointTable {
	var point curve.EdwardsPoint
	if _, err := point.SetCompressedY((*curve.CompressedEdwardsY)(&k)); err != nil {
		return nil
	}
	return curve.NewEdwardsBasepointTable(point.Neg(&point))
}

// fitsExactly reports whether R = [S]B - [h]A, as it is for every honest signer.
// That implies the cofactored equation, so it can only confirm a signature; any
// other is left to the library.
func (k Key) fitsExactly(negated *curve.EdwardsBasepointTable, message, sig []byte) bool {
	if len(sig) != ed25519.SignatureSize {
		return false
	}
	var s, h scalar.Scalar
	if _, err := s.SetCanonicalBytes(sig[32:]); err != nil {
		return false
	}
	digest := sha512.New()
	digest.Write(sig[:32])
	digest.Write(k[:])
	digest.Write(message)
	if _, err := h.SetBytesModOrderWide(digest.Sum(make([]byte, 0, sha512.Size))); err != nil {
		return false
	}
	var sB, hA curve.EdwardsPoint
	var r curve.CompressedEdwardsY
	r.SetEdwardsPoint(sB.Add(sB.MulBasepoint(curve.ED25519_BASEPOINT_TABLE, &s), hA.MulBasepoint(negated, &h)))
	return bytes.Equal(r[:], sig[:32])
}
