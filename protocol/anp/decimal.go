package anp

import (
	"cmp"
	"math/big"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
)

// A Decimal is a JSON number, taken as exactly the decimal that canonical JSON
// writes for it, since that is what is hashed and signed: 0.1 is one tenth.
// Up to 15 digits are always kept as written. The zero value is 0.
type Decimal struct{ nearest float64 }

// Whole returns n, which must be within protocol.MaxInteger, as a Decimal.
func Whole(n int64) Decimal { return Decimal{float64(n)} }

// ParseDecimal reads a JSON number.
func ParseDecimal(text string) (d Decimal, err error) {
	err = d.UnmarshalJSON([]byte(text))
	return d, err
}

// String writes every digit, with no exponent.
func (d Decimal) String() string { return strconv.FormatFloat(d.nearest, 'f', -1, 64) }

// Cmp orders decimals by value.
func (d Decimal) Cmp(other Decimal) int { return cmp.Compare(d.nearest, other.nearest) }

// IsZero reports whether d is 0.
func (d Decimal) IsZero() bool { return d.nearest == 0 }

// Rat returns the exact value, for arithmetic.
func (d Decimal) Rat() *big.Rat {
	r, _ := new(big.Rat).SetString(d.String())
	return r
}

// MarshalJSON writes a number.
func (d Decimal) MarshalJSON() ([]byte, error) { return json.Marshal(d.nearest) }

// UnmarshalJSON reads a number.
func (d *Decimal) UnmarshalJSON(raw []byte) error {
	var n *float64
	if err := json.Unmarshal(raw, &n); err != nil || n == nil {
		return protocol.Malformed.Errorf("%.40q is not a number", raw)
	}
	*d = decimalOf(*n)
	return nil
}

// decimalOf drops the sign of -0, as canonical JSON does.
func decimalOf(n float64) Decimal {
	if n == 0 {
		return Decimal{}
	}
	return Decimal{n}
}
