package pay

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const meterPrefix = "/pay/meter/" // flow/scope: meter, in binary

// A flow is one of the two things that a budget bounds.
type flow string

const (
	charged flow = "charged"
	paidOut flow = "paid-out"
)

func (f flow) what() string {
	if f == charged {
		return "the call"
	}
	return "paying for the call"
}

// Spending is counted in steps, and leaves a window only when all of its step has.
const (
	hourStep     = 5 * time.Minute
	stepsPerHour = int64(time.Hour / hourStep)
)

// A meter is what one scope has used. It goes by the store's uptime, so no jump of the
// clock frees a budget.
type meter struct {
	Step           int64 // the latest that it has seen
	Total, Pending protocol.Amount
	Steps          [stepsPerHour + 1]protocol.Amount // the latest first
	Hours          [24 + 1]protocol.Amount
}

func meterKey(f flow, scope Scope) string { return meterPrefix + string(f) + "/" + string(scope) }

func (w *Wallet) meterOf(r store.Reader, f flow, scope Scope) (*meter, error) {
	m := new(meter)
	raw, found, err := r.Get(meterKey(f, scope))
	if found {
		_, err = binary.Decode(raw, binary.BigEndian, m)
	}
	if err != nil {
		return nil, fmt.Errorf("read the budget of %s: %w", scope, err)
	}
	m.advance(int64(w.store.Uptime() / hourStep))
	return m, nil
}

// advance lets time pass until a step. After a crash that may be one that it has seen.
func (m *meter) advance(step int64) {
	if step > m.Step {
		age(m.Steps[:], step-m.Step)
		age(m.Hours[:], step/stepsPerHour-m.Step/stepsPerHour)
		m.Step = step
	}
}

func age(counts []protocol.Amount, by int64) {
	by = min(by, int64(len(counts)))
	copy(counts[by:], counts)
	clear(counts[:by])
}

func (m *meter) save(tx *store.Tx, f flow, scope Scope) {
	raw, _ := binary.Append(nil, binary.BigEndian, m) // its size is fixed
	tx.Put(meterKey(f, scope), raw)
}

// add counts spending. Money that came back counts only for the total, since it is not
// known when it left.
func (m *meter) add(spent protocol.Amount) {
	m.Total = max(0, m.Total+spent)
	m.Steps[0] += max(0, spent)
	m.Hours[0] += max(0, spent)
}

func (m *meter) use() Use {
	use := Use{Total: m.Total, Pending: m.Pending}
	for _, spent := range m.Steps {
		use.Hour += spent
	}
	for _, spent := range m.Hours {
		use.Day += spent
	}
	return use
}
