package anp

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// text reads a string of up to most code points, which is not empty if least is 1.
func (r *reader) text(least, most int) string {
	text := r.unquoted()
	if len(text) < least {
		r.fail("must not be empty")
	} else if len(text) > most && utf8.RuneCount(text) > most {
		r.fail("has %d characters, over the limit of %d", utf8.RuneCount(text), most)
	}
	return string(text)
}

// texts reads a list of strings, each of 1 to length code points.
func (r *reader) texts(least, most, length int) []string {
	texts := []string{}
	r.list(least, most, func() { texts = append(texts, r.text(1, length)) })
	return texts
}

func oneOf[T ~string](r *reader, choices ...T) T {
	text := r.unquoted()
	for _, choice := range choices {
		if string(choice) == string(text) {
			return choice
		}
	}
	r.fail("is %.40q, and must be one of %q", text, slices.Clone(choices))
	return ""
}

func (r *reader) number(least, most float64) Decimal {
	if !r.expect('0', "a number") {
		return Decimal{}
	}
	text := r.raw()
	n, err := strconv.ParseFloat(string(text), 64)
	// From a millionth to 1e21 the canonical form has the fewest digits and no exponent.
	plain := n == 0 || n >= 1e-6 && n < 1e21
	r.loose = r.loose || !plain || !bytes.Equal(text, strconv.AppendFloat(make([]byte, 0, 32), math.Abs(n), 'f', -1, 64))
	if n < least {
		r.fail("must be at least %v", Decimal{least})
	} else if err != nil || n > most {
		r.fail("must be at most %.15g", most)
	}
	return decimalOf(n)
}

func (r *reader) whole(least, most float64) int {
	n := r.number(least, most).nearest
	if n != math.Trunc(n) {
		r.fail("must be a whole number")
	}
	return int(n)
}

func (r *reader) boolean() bool {
	kind := r.raw().Kind()
	if kind != 't' && kind != 'f' {
		r.fail("must be true or false")
	}
	return kind == 't'
}

func (r *reader) hash() (h Hash) {
	if h.UnmarshalText(r.unquoted()) != nil {
		r.fail("must be 64 lower-case hex digits")
	}
	return h
}

// time returns the text as it stands, since that is what is hashed.
func (r *reader) time() string {
	text := string(r.unquoted())
	if _, err := ParseTime(text); err != nil {
		r.fail("is invalid: %v", err)
	}
	return text
}
