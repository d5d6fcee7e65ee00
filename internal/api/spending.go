package api

import (
	"cmp"
	"context"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
)

// Spenders are the node, whose figures include its agents', and each agent by name.
type Spenders struct {
	Node   Spender   `json:"node"`
	Agents []Spender `json:"agents"`
}

// A Spender is one budget, and what was spent of it over the last day.
type Spender struct {
	Agent       string          `json:"agent,omitempty"`
	pay.Budget                  // per_call, per_hour, per_day, total (each null if unset), charged {hour, day, total, pending}
	pay.History                 // hours and steps, oldest first
	Allows      protocol.Amount `json:"allows"` // the most that its next call may cost by this budget
}

// Spending says who spent what, and when. It reads the budgets' own counts, and not the ledger.
var Spending = Op[None, *Spenders]{"spending", func(_ context.Context, s *Session, _ None) (_ *Spenders, err error) {
	all := new(Spenders)
	if all.Node, err = s.spender("", pay.Node); err != nil {
		return nil, err
	}
	for _, a := range s.Node.Agents().All() {
		one, err := s.spender(a.Name, pay.OfAgent(a.Name, a.ID()))
		if err != nil {
			return nil, err
		}
		all.Agents = append(all.Agents, one)
	}
	return all, nil
}}

func (s *Session) spender(agent string, scope pay.Scope) (Spender, error) {
	budget, err := s.Node.Wallet().Budget(scope)
	history, failure := s.Node.Wallet().History(scope)
	return Spender{agent, budget, history, budget.Allows()}, cmp.Or(err, failure)
}
