package protocol

import (
	"errors"
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"
)

func spellings(k Key) []string {
	return []string{k.String(), k.String()[len("ed25519:"):], k.DID(), k.PeerID().String()}
}

func TestEverySpellingIsTheSameKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := Key(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "key"))
		for _, text := range spellings(key) {
			if got, err := ParseKey(text); got != key || (err != nil) != key.IsZero() || !key.HasPrefix(text[:20]) {
				t.Fatalf("%s gave %v, %v", text, got, err)
			}
		}
		public, _ := crypto.UnmarshalEd25519PublicKey(key[:])
		if id, _ := peer.IDFromPublicKey(public); id != key.PeerID() {
			t.Fatalf("libp2p calls it %s, not %s", id, key.PeerID())
		}
		if key.HasPrefix("did:web") {
			t.Fatal("it has every prefix")
		}
	})
}

func FuzzParseKey(f *testing.F) {
	for _, text := range append(spellings(author.Key()), "did:key:zé", "did:key:z", peer.ToCid(author.Key().PeerID()).String()) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := ParseKey(text)
		if again, _ := ParseKey(key.String()); again != key || key.IsZero() != errors.Is(err, Malformed) {
			t.Fatalf("got %v, %v", key, err)
		}
		var read Key
		if failure := read.UnmarshalText([]byte(text)); read != key || (failure == nil) != (err == nil) {
			t.Fatalf("UnmarshalText gave %v, %v, and ParseKey %v, %v", read, failure, key, err)
		}
	})
}

func FuzzHash(f *testing.F) {
	f.Add(HashOf(nil).String())
	f.Add("sha256:" + strings.Repeat("A", 64))
	f.Add("sha256:00")
	f.Fuzz(func(t *testing.T, text string) {
		var h Hash
		if err := h.UnmarshalText([]byte(text)); (err == nil) != (h.String() == text) {
			t.Fatalf("got %v, %v", h, err)
		}
	})
}

func TestAmountsSurviveText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Amount(rapid.Int64Range(0, int64(MaxAmount)).Draw(t, "msat"))
		text, _ := want.MarshalText()
		var got Amount
		if err := got.UnmarshalText(text); err != nil || got != want {
			t.Fatalf("%s gave %d, %v", text, got, err)
		}
	})
}

func TestNegativeAmountsPrint(t *testing.T) {
	for amount, want := range map[Amount]string{-1: "-0.001", -1500: "-1.5", -10 * Sat: "-10", math.MinInt64: "-9223372036854775.808"} {
		if got := amount.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzParseAmount(f *testing.F) {
	f.Add("0.250", true)
	f.Add("2100000000000000000", false)
	f.Fuzz(func(t *testing.T, text string, sat bool) {
		unit, scale := "msat", int64(1)
		if sat {
			unit, scale = "sat", 1000
		}
		if got, err := ParseAmount(text, unit); err == nil {
			exact, ok := new(big.Rat).SetString(text)
			if !ok || got < 0 || got > MaxAmount || exact.Cmp(big.NewRat(int64(got), scale)) != 0 {
				t.Fatalf("got %d msat", got)
			}
		}
	})
}
