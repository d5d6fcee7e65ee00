package vectors

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/hex"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/oasisprotocol/curve25519-voi/curve"
	"github.com/oasisprotocol/curve25519-voi/curve/scalar"

	"github.com/souk/souk/protocol"
)

// hexBytes is bytes that JSON spells in hex.
type hexBytes []byte

func (h hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

type signature struct {
	Name    string   `json:"name"`
	Key     hexBytes `json:"key"`
	Message hexBytes `json:"message"`
	Sig     hexBytes `json:"sig"`
	Valid   bool     `json:"valid"`
}

// point encodes n times the base point, plus, if mixed, a point of order 4.
func point(n uint64, mixed bool) []byte {
	p := curve.NewEdwardsPoint().MulBasepoint(curve.ED25519_BASEPOINT_TABLE, scalar.NewFromUint64(n))
	if mixed {
		p.Add(p, curve.EIGHT_TORSION[2])
	}
	return must(p.MarshalBinary())
}

// craft signs with the secret a and the nonce r, whatever key and R say. Without
// the cofactor a mixed key passes for one message in four, so it avoids those.
func craft(name string, valid bool, key []byte, a uint64, R []byte, r uint64) signature {
	for message := []byte("souk"); ; message = append(message, '!') {
		digest := sha512.Sum512(slices.Concat(R, key, message))
		s := must(scalar.NewFromBytesModOrderWide(digest[:]))
		s.Add(s.Mul(s, scalar.NewFromUint64(a)), scalar.NewFromUint64(r))
		sig := slices.Concat(R, must(s.MarshalBinary()))
		if !bytes.Equal(key, point(a, true)) || !ed25519.Verify(key, message, sig) {
			return signature{name, key, message, sig, valid}
		}
	}
}

// plusOrder returns sig with the order of the group added to its S.
func plusOrder(sig []byte) []byte {
	order, _ := new(big.Int).SetString("1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed", 16)
	s := bytes.Clone(sig[32:])
	slices.Reverse(s)
	order.Add(order, new(big.Int).SetBytes(s)).FillBytes(s)
	slices.Reverse(s)
	return slices.Concat(sig[:32], s)
}

func TestSignatures(t *testing.T) {
	key, message := provider.Key(), []byte("souk")
	sig := provider.SignBytes(message)
	var (
		neutralAboveP   = must(hex.DecodeString("ee" + strings.Repeat("ff", 30) + "7f"))
		neutralNegative = must(hex.DecodeString("01" + strings.Repeat("00", 30) + "80"))
		offCurve        = append([]byte{2}, make([]byte, 31)...)
	)
	publish(t, "signatures.json", []signature{
		{"ordinary", key[:], message, sig, true},
		{"empty message", key[:], nil, provider.SignBytes(nil), true},
		{"another message", key[:], []byte("Souk"), sig, false},
		{"63 bytes", key[:], message, sig[:63], false},
		{"S is not reduced", key[:], message, plusOrder(sig), false},
		craft("R of small order", true, point(7, false), 7, point(0, false), 0),
		craft("R of mixed order, valid only with the cofactor", true, point(7, false), 7, point(5, true), 5),
		craft("key of mixed order, valid only with the cofactor", true, point(7, true), 7, point(5, false), 5),
		craft("key is the neutral point", false, point(0, false), 0, point(5, false), 5),
		craft("key of order 4", false, point(0, true), 0, point(5, false), 5),
		craft("key with y above p", false, neutralAboveP, 0, point(5, false), 5),
		craft("key off the curve", false, offCurve, 0, point(5, false), 5),
		craft("R with y above p", false, point(7, false), 7, neutralAboveP, 0),
		craft("R with x of minus zero", false, point(7, false), 7, neutralNegative, 0),
	}, func(t *testing.T, v signature) {
		for range 2 { // the second meets a remembered key
			equal(t, protocol.Key(v.Key).Verify(v.Message, v.Sig), v.Valid)
		}
	})
}
