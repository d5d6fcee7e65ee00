package msg

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// exactDigits is how many digits a whole number can have and be sure to survive canonical JSON.
const exactDigits = 15

// checkDigits is checkNumbers for an envelope that has come, of which most need no parsing.
func checkDigits(raw []byte) error {
	if !hasLongDigits(raw) {
		return nil
	}
	return checkNumbers(raw)
}

// checkNumbers refuses a whole number that canonical JSON would round, and any that it would cap:
// what was written would be neither signed nor delivered. It leaves other faults to whoever parses raw next.
func checkNumbers(raw []byte) error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	for {
		token, err := dec.ReadToken()
		if err != nil {
			return nil
		} else if token.Kind() != '0' {
			continue
		}
		text := token.String()
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || len(text) > exactDigits && !bytes.ContainsAny([]byte(text), ".eE") && strconv.FormatFloat(value, 'f', -1, 64) != text {
			return protocol.Malformed.Errorf("the number %.40s has more digits than a signature covers", text).WithHint("send it as a string")
		}
	}
}

func hasLongDigits(raw []byte) bool {
	run := 0
	for _, c := range raw {
		if run++; c < '0' || c > '9' {
			run = 0
		} else if run > exactDigits {
			return true
		}
	}
	return false
}
