package protocol

import (
	"crypto/ed25519"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestBusyKeyGetsTheSameVerdicts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	signer := NewSigner([32]byte{7})
	key := signer.Key()
	order, _ := new(big.Int).SetString("1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed", 16)
	for i := range 10 * busyKey {
		message := []byte{byte(i), byte(i >> 8)}
		sig := signer.SignBytes(message)

		flipped := slices.Clone(sig)
		flipped[random.IntN(len(sig))] ^= 1 << random.IntN(8)
		// S plus the group's order satisfies the equation, and is not canonical.
		wrapped := slices.Clone(sig)
		slices.Reverse(wrapped[32:])
		new(big.Int).Add(order, new(big.Int).SetBytes(wrapped[32:])).FillBytes(wrapped[32:])
		slices.Reverse(wrapped[32:])

		for _, tried := range [][]byte{sig, flipped, wrapped, sig[:63], nil, signer.SignBytes(nil)} {
			if got, want := key.Verify(message, tried), ed25519.Verify(key[:], message, tried); got != want {
				t.Fatalf("signature %x of %x: got %v", tried, message, got)
			}
		}
	}
	known, _ := recentKeys.Get(key)
	if known.table.Load() == nil || !key.fitsExactly(known.table.Load(), nil, signer.SignBytes(nil)) {
		t.Error("the quick way was never taken")
	}
}

func BenchmarkVerify(b *testing.B) {
	signer, message := GenerateSigner(), make([]byte, 500)
	for sig := signer.SignBytes(message); b.Loop(); {
		if !signer.Key().Verify(message, sig) {
			b.Fatal("refused")
		}
	}
}
