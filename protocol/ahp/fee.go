package ahp

import (
	"strings"

	"github.com/souk/souk/protocol"
)

// A Fee is a gateway's share of what a call costs, in hundredths of a percent.
// As text it is a percentage: "2%", "0.25%".
type Fee int64

// Percent is the unit in which fees are spoken of, and MaxFee is all of an amount.
const (
	Percent Fee = 100
	MaxFee      = 100 * Percent
)

// ParseFee reads a percentage with up to two decimals. The % may be left out.
func ParseFee(text string) (Fee, error) {
	thousandths, err := protocol.ParseAmount(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), "")
	if err != nil || thousandths%10 != 0 || Fee(thousandths/10) > MaxFee {
		return 0, protocol.Malformed.Errorf("%.40q is not a fee: write a percentage from 0 to 100 with up to two decimals, such as 2%%", text)
	}
	return Fee(thousandths / 10), nil
}

// Of returns the fee on an amount, rounded down to a millisatoshi.
func (f Fee) Of(amount protocol.Amount) protocol.Amount {
	const whole = protocol.Amount(MaxFee)
	return amount/whole*protocol.Amount(f) + amount%whole*protocol.Amount(f)/whole
}

func (f Fee) String() string { return protocol.Amount(f*10).String() + "%" }

// MarshalText writes String.
func (f Fee) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads what ParseFee does.
func (f *Fee) UnmarshalText(text []byte) (err error) {
	*f, err = ParseFee(string(text))
	return err
}
