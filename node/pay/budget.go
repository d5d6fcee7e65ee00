package pay

import (
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const limitsPrefix = "/pay/limits/" // scope: Limits

// A Scope is the calls that share a budget.
type Scope string

// Every paid call is in the first, and one to a key that is neither a member nor trusted in both.
const (
	Node      Scope = "node"
	Strangers Scope = "strangers"
)

// OfAgent is the calls of one agent. The id tells it from an earlier one of its name.
func OfAgent(name, id string) Scope { return Scope("agent " + name + " " + id) }

// words names a scope, and gives the command that sets its budget.
func (s Scope) words() (whose, command string) {
	switch parts := strings.Fields(string(s)); s {
	case Node:
		return "the node", "souk budget"
	case Strangers:
		return "calls to strangers", "souk budget --strangers"
	default:
		return "the agent " + parts[1], "souk budget --agent " + parts[1]
	}
}

// Limits are a budget. Nothing is spent until one of PerHour, PerDay and Total is set; of
// the others, one that is nil then does not bind. Hours and days are of the node's running time.
type Limits struct {
	PerCall *protocol.Amount `json:"per_call"`
	PerHour *protocol.Amount `json:"per_hour"`
	PerDay  *protocol.Amount `json:"per_day"`
	Total   *protocol.Amount `json:"total"`
	// PerProvider is the most to have paid in advance to any one. If it is nil that is 5,000
	// sat, or 200 for a stranger, or else one call's ceiling.
	PerProvider *protocol.Amount `json:"per_provider"`
}

// A Budget is limits, and what counts against them. Each limit binds Charged, and also
// PaidOut: so neither calls, nor the balances that are topped up for them, can pass it.
type Budget struct {
	Limits
	Charged Use `json:"charged"`
	PaidOut Use `json:"paid_out"` // with fees
}

// Allows returns the most that the next call may cost.
func (b Budget) Allows() protocol.Amount {
	left := b.tightest("", b.Charged).left
	if b.PerCall != nil {
		return min(left, *b.PerCall)
	}
	return left
}

// Use is money that counts against a budget.
type Use struct {
	Hour  protocol.Amount `json:"hour"`
	Day   protocol.Amount `json:"day"`
	Total protocol.Amount `json:"total"`
	// Pending may yet be spent, and counts against every limit until that is known.
	Pending protocol.Amount `json:"pending"`
}

// SetBudget replaces a scope's limits. What it has spent stays counted.
func (w *Wallet) SetBudget(scope Scope, limits Limits) error {
	for _, limit := range []*protocol.Amount{limits.PerCall, limits.PerHour, limits.PerDay, limits.Total, limits.PerProvider} {
		if limit != nil {
			if err := checkAmount(*limit); err != nil {
				return err
			}
		}
	}
	return w.store.Update(func(tx *store.Tx) error { return tx.Save(limitsPrefix+string(scope), limits) })
}

func checkAmount(amount protocol.Amount) error {
	_, err := protocol.ParseAmount(amount.String(), "sat")
	return err
}

func limitsOf(r store.Reader, scope Scope) (Limits, error) {
	limits, _, err := store.Load[Limits](r, limitsPrefix+string(scope))
	return limits, err
}

// Budget returns a scope's limits and use.
func (w *Wallet) Budget(scope Scope) (b Budget, err error) {
	if b.Limits, err = limitsOf(w.store, scope); err != nil {
		return b, err
	}
	for flow, use := range map[flow]*Use{charged: &b.Charged, paidOut: &b.PaidOut} {
		m, err := w.meterOf(w.store, flow, scope)
		if err != nil {
			return b, err
		}
		*use = m.use()
	}
	return b, nil
}

// A bound is one limit of one scope, and how much of it is left.
type bound struct {
	scope       Scope
	flag        string // empty if the scope has no budget
	limit, left protocol.Amount
}

// tightest returns the limit over time that leaves the least.
func (l Limits) tightest(scope Scope, use Use) bound {
	least := bound{scope: scope}
	for _, b := range []struct {
		flag  string
		limit *protocol.Amount
		used  protocol.Amount
	}{{"total", l.Total, use.Total}, {"per-day", l.PerDay, use.Day}, {"per-hour", l.PerHour, use.Hour}} {
		if b.limit == nil {
			continue
		}
		if left := max(0, *b.limit-b.used-use.Pending); least.flag == "" || left < least.left {
			least = bound{scope, b.flag, *b.limit, left}
		}
	}
	return least
}

// refusal says that what costs amount does not fit, but will after wait, unless that is 0.
func (b bound) refusal(what string, amount protocol.Amount, wait time.Duration) error {
	whose, command := b.scope.words()
	if b.flag == "" {
		problem := protocol.OverBudget.Errorf("%s may cost %v sat, and there is no budget for %s", what, amount, whose)
		problem.Limit = "budget"
		return problem.WithHint("the operator can set one: %s --per-day N", command)
	}
	problem := protocol.OverBudget.Errorf("%s may cost %v sat, and the %s budget for %s is %v", what, amount, b.flag, whose, b.limit)
	if b.left < b.limit {
		problem = protocol.OverBudget.Errorf("%v, of which %v is left", problem, b.left)
	}
	problem.Limit, problem.RetryAfter = b.flag, int((wait+time.Second-1)/time.Second)
	return problem.WithHint("the operator can raise it: %s --%s N", command, b.flag)
}

// A Claim is money that may be spent, and whose budgets it counts against.
type Claim struct {
	Amount protocol.Amount `json:"amount"`
	Scopes []Scope         `json:"scopes"`
}

// reserve counts a claim as pending, if it fits. If not, the transaction must fail.
func (w *Wallet) reserve(tx *store.Tx, f flow, c Claim) error {
	meters := make([]*meter, len(c.Scopes))
	for i, scope := range c.Scopes {
		limits, err := limitsOf(tx, scope)
		if err != nil {
			return err
		}
		m, err := w.meterOf(tx, f, scope)
		if err != nil {
			return err
		}
		if most := limits.PerCall; f == charged && most != nil && c.Amount > *most {
			return bound{scope, "per-call", *most, *most}.refusal(f.what(), c.Amount, 0)
		}
		if b := limits.tightest(scope, m.use()); c.Amount > b.left {
			return b.refusal(f.what(), c.Amount, w.wait(tx, f, c))
		}
		meters[i] = m
	}
	for i, m := range meters {
		m.Pending += c.Amount
		m.save(tx, f, c.Scopes[i])
	}
	return nil
}

// wait returns how long it is until a claim fits every limit of its scopes, if no more is
// spent. It is 0 if time alone will not do that.
func (w *Wallet) wait(r store.Reader, f flow, c Claim) (wait time.Duration) {
	for _, scope := range c.Scopes {
		limits, err := limitsOf(r, scope)
		m, failure := w.meterOf(r, f, scope)
		if err != nil || failure != nil || f == charged && limits.PerCall != nil && c.Amount > *limits.PerCall {
			return 0
		}
		for c.Amount > limits.tightest(scope, m.use()).left {
			if m.use().Day == 0 {
				return 0
			}
			m.advance(m.Step + 1)
			wait = max(wait, time.Duration(m.Step)*hourStep-w.store.Uptime())
		}
	}
	return wait
}

// count ends a claim that reserve counted, of which so much was spent.
func (w *Wallet) count(tx *store.Tx, f flow, c Claim, spent protocol.Amount) error {
	for _, scope := range c.Scopes {
		m, err := w.meterOf(tx, f, scope)
		if err != nil {
			return err
		}
		m.Pending -= c.Amount
		m.add(spent)
		m.save(tx, f, scope)
	}
	return nil
}

// Reserve counts a call's ceiling against its budgets, until Charge or Release.
func (w *Wallet) Reserve(tx *store.Tx, c Claim) error { return w.reserve(tx, charged, c) }

// Release ends the claim of a call that was refused.
func (w *Wallet) Release(tx *store.Tx, c Claim) error { return w.count(tx, charged, c, 0) }

// Charge ends the claim of a call, and takes what it cost from the balance at its provider.
// If why is Void it cost nothing. If it is Disputed the balance stays as it is, though the
// provider may think otherwise, so the whole claim counts as spent.
func (w *Wallet) Charge(tx *store.Tx, c Claim, provider protocol.Key, call string, why Reason, cost protocol.Amount) error {
	e := Entry{From: At(provider), To: Spent, Amount: cost, Why: why, Ref: call}
	if why == Disputed {
		cost = c.Amount
	}
	if err := w.count(tx, charged, c, cost); err != nil {
		return err
	} else if why != Call {
		return note(tx, e)
	}
	return Move(tx, e)
}
