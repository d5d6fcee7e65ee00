package tool

import (
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

// Units that the call path knows. A tool may report any other.
const (
	Bytes  = "bytes"  // of request and result, which both sides count
	Tokens = "tokens" // a tool that is metered in these must keep to Request.MaxTokens
)

// What a metered tool's ceiling pays for, unless it has one.
const (
	usualBytes  = 16 << 20
	usualTokens = 32 << 10
	usualPers   = 100
	// promptSlack is tokens that a model may add to a request, of which each byte is at most one.
	promptSlack = 256
)

// Pricing is what a tool's calls cost. The zero value is free.
type Pricing struct {
	// Price is for a call, or for each Per of its input and output together.
	Price protocol.Amount `json:"price"`
	// Per is a unit, perhaps after a count: "bytes", "1000_tokens", "page".
	Per string `json:"per,omitempty"`
	// Ceiling is the most that a metered call costs. 0 is the price of 16 MiB, of 32,768
	// tokens, or of 100 of any other Per.
	Ceiling protocol.Amount `json:"ceiling,omitzero"`
	// Free is how many calls each known caller has for nothing, and all strangers together.
	Free Quota `json:"free_quota,omitzero"`
}

// A Quota is so many calls in a period.
type Quota struct {
	Calls int64  `json:"calls"`
	Per   string `json:"per"` // "minute", "hour" or "day"
}

var periods = map[string]time.Duration{"minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour}

// ParseQuota reads what String writes, such as "100/hour".
func ParseQuota(text string) (Quota, error) {
	calls, per, _ := strings.Cut(strings.ToLower(text), "/")
	n, err := strconv.ParseUint(strings.TrimSpace(calls), 10, 31)
	q := Quota{int64(n), strings.TrimSpace(per)}
	if err != nil || n == 0 || q.Period() == 0 {
		return Quota{}, protocol.Malformed.Errorf("%.40q is not a quota: write calls a minute, hour or day, such as 100/hour", text)
	}
	return q, nil
}

func (q Quota) String() string { return strconv.FormatInt(q.Calls, 10) + "/" + q.Per }

// Period returns how long Per is.
func (q Quota) Period() time.Duration { return periods[q.Per] }

// Check reports what is wrong with the pricing.
func (p Pricing) Check() error {
	count, unit := p.meter()
	switch {
	case p.Price < 0 || p.Ceiling < 0 || p.Price > protocol.MaxAmount || p.Ceiling > protocol.MaxAmount:
		return protocol.Malformed.Errorf("a price or ceiling is from 0 to all bitcoin")
	case p.Price == 0 && p != Pricing{}:
		return protocol.Malformed.Errorf("a unit, a ceiling or a free quota needs a price")
	case p.Per == "" && p.Ceiling != 0:
		return protocol.Malformed.Errorf("a ceiling is for a price per unit")
	case p.Per != "" && (count == 0 || unit == "" || len(p.Per) > 64 || strings.Trim(unit, "abcdefghijklmnopqrstuvwxyz") != ""):
		return protocol.Malformed.Errorf("%.70q is not a unit: write a word in small letters, perhaps after a count, such as bytes or 1000_tokens", p.Per)
	case p.Free != Quota{}:
		_, err := ParseQuota(p.Free.String())
		return err
	}
	return nil
}

// meter splits Per. Its count is 0 if it cannot be read.
func (p Pricing) meter() (count int64, unit string) {
	count, unit = 1, p.Per
	if digits, word, counted := strings.Cut(p.Per, "_"); counted {
		n, err := strconv.ParseUint(digits, 10, 40)
		if count, unit = int64(n), word; err != nil {
			count = 0
		}
	}
	if unit == "byte" || unit == "token" {
		unit += "s"
	}
	return count, unit
}

// Unit returns what the tool is metered in, or "" for a fixed price.
func (p Pricing) Unit() string {
	_, unit := p.meter()
	return unit
}

// Units returns how many single units there are in so many of Per, or calls if the price is fixed.
func (p Pricing) Units(quantity int64) int64 {
	count, _ := p.meter()
	return scale(quantity, count, 1, 0, protocol.MaxInteger)
}

// Charge returns the price of a call that used so much of a unit, where "" is bytes. It
// rounds up. Usage in another unit than the tool's costs nothing.
func (p Pricing) Charge(used int64, unit string) protocol.Amount {
	count, metered := p.meter()
	if p.Per == "" {
		return p.Price
	} else if unit != metered && (unit != "" || metered != Bytes) {
		return 0
	}
	return protocol.Amount(scale(int64(p.Price), used, count, count-1, int64(protocol.MaxAmount)))
}

// Covers returns how many units an amount pays for.
func (p Pricing) Covers(amount protocol.Amount) int64 {
	count, _ := p.meter()
	return scale(int64(amount), count, int64(p.Price), 0, protocol.MaxInteger)
}

// scale returns (a×b + plus) / divisor, and at most limit.
func scale(a, b, divisor, plus, limit int64) int64 {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(plus), 0)
	if high+carry >= uint64(divisor) {
		return limit
	}
	quotient, _ := bits.Div64(high+carry, low, uint64(divisor))
	return int64(min(quotient, uint64(limit)))
}

// CeilingFor returns the most that a call can cost whose request has so many bytes, -1
// if that is not known, and whose output is bounded at so many units, 0 if it is not.
func (p Pricing) CeilingFor(in, out int64) protocol.Amount {
	count, unit := p.meter()
	most, slack := usualPers*count, int64(0)
	switch unit {
	case "":
		return p.Price
	case Bytes:
		most = usualBytes
	case Tokens:
		most, slack = usualTokens, promptSlack
	default:
		out = 0 // nothing would hold the tool to it
	}
	ceiling := p.Ceiling
	if ceiling == 0 {
		ceiling = p.Charge(most, unit)
	}
	if in < 0 || out == 0 {
		return ceiling
	}
	return min(ceiling, p.Charge(in+slack+out, unit))
}

// Words says what a call costs, for people.
func (p Pricing) Words() string {
	if p.Price == 0 {
		return "free"
	}
	words := p.Price.String() + " sat"
	if p.Per != "" {
		words += " per " + strings.ReplaceAll(p.Per, "_", " ")
	}
	if p.Free.Calls > 0 {
		words += ", " + p.Free.String() + " free"
	}
	return words
}
