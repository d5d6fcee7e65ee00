package msg

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// Depth returns how deeply an envelope or a payload nests, up to its first fault.
func Depth(raw []byte) (deepest int) {
	for dec := jsontext.NewDecoder(bytes.NewBuffer(raw)); ; deepest = max(deepest, dec.StackDepth()) {
		if _, err := dec.ReadToken(); err != nil {
			return deepest
		}
	}
}
