package pay

import (
	"slices"

	"github.com/souk/souk/protocol"
)

// A History is what a scope was charged over time, as its budget counts it: by the node's
// running time. Each list is oldest first, and ends with the period that is under way.
type History struct {
	Hours []protocol.Amount `json:"hours"` // 25 hours, which add up to Use.Day
	Steps []protocol.Amount `json:"steps"` // 13 times five minutes, which add up to Use.Hour
}

// History returns a scope's charges of the last day. It reads one record.
func (w *Wallet) History(scope Scope) (History, error) {
	m, err := w.meterOf(w.store, charged, scope)
	if err != nil {
		return History{}, err
	}
	slices.Reverse(m.Hours[:])
	slices.Reverse(m.Steps[:])
	return History{m.Hours[:], m.Steps[:]}, nil
}
