package hub

import "testing"

// LimitHeld sets the bytes that wait for all polls together, until the test ends.
func LimitHeld(t *testing.T, bytes int64) {
	before := maxHeldInAll
	maxHeldInAll = bytes
	t.Cleanup(func() { maxHeldInAll = before })
}
