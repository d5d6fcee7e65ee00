package protocol

import (
	"fmt"
	"strconv"
	"strings"
)

// An Amount is money in millisatoshi. As text it is a decimal number of sat.
type Amount int64

// Units of Amount, and the most that there can be.
const (
	Millisat  Amount = 1
	Sat       Amount = 1000
	MaxAmount        = 21_000_000 * 100_000_000 * Sat
)

// ParseAmount reads a decimal string in unit, which is "sat" (also when empty)
// or "msat". It refuses signs, exponents, fractions of a millisatoshi and more
// than MaxAmount.
func ParseAmount(text, unit string) (Amount, error) {
	var places int
	switch unit {
	case "sat", "":
		places = 3
	case "msat":
	default:
		return 0, Malformed.Errorf("the unit %.20q is neither sat nor msat", unit)
	}
	whole, fraction, pointed := strings.Cut(text, ".")
	if !isDigits(whole) || pointed && !isDigits(fraction) {
		return 0, Malformed.Errorf("%.40q is not an amount: write digits, such as 10 or 0.25", text)
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > places {
		return 0, Malformed.Errorf("the amount %.40q is finer than a millisatoshi", text)
	}
	msat, err := strconv.ParseInt(whole+fraction+"000"[:places-len(fraction)], 10, 64)
	if err != nil || Amount(msat) > MaxAmount {
		return 0, Malformed.Errorf("the amount %.40q is more than all bitcoin", text)
	}
	return Amount(msat), nil
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// String returns the amount in sat, with no needless zeros: "10", "0.25".
func (a Amount) String() string {
	if a%Sat == 0 {
		return strconv.FormatInt(int64(a/Sat), 10)
	}
	sign, whole, fraction := "", a/Sat, a%Sat
	if a < 0 {
		sign, whole, fraction = "-", -whole, -fraction
	}
	return strings.TrimRight(fmt.Sprintf("%s%d.%03d", sign, whole, fraction), "0")
}

// MarshalText writes String.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads a decimal number of sat.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAmount(string(text), "sat")
	return err
}
