package cashu

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/cashu"
	"github.com/souk/souk/store"
)

const (
	// The wallet likes to have so many coins of each size up to usefulUpTo, so that most
	// payments need no swap.
	spares, usefulUpTo = 3, 4096

	maxAtHand  = 20 // coins in a token that was not swapped for, so that it fits a header
	maxOutputs = 100
)

func (m *mint) coinsKey() string { return coinPrefix + m.URL + " " }

func (m *mint) sizeKey(amount uint64) string { return m.coinsKey() + store.Number(int64(amount)) + "/" }

func (m *mint) putCoins(tx *store.Tx, proofs []cashu.Proof) (err error) {
	for _, p := range proofs {
		err = errors.Join(err, tx.Save(m.sizeKey(p.Amount)+p.Secret, p))
	}
	return err
}

func (m *mint) dropCoins(tx *store.Tx, proofs []cashu.Proof) {
	for _, p := range proofs {
		tx.Delete(m.sizeKey(p.Amount) + p.Secret)
	}
}

// coins returns the free coins: the largest first, and of one size those of retired keysets first.
func (m *mint) coins() (proofs []cashu.Proof, _ error) {
	for p, err := range store.All[cashu.Proof](m.store, m.coinsKey()) {
		if err != nil {
			return nil, err
		}
		proofs = append(proofs, *p)
	}
	age := func(p cashu.Proof) int { return map[bool]int{true: 1}[m.keysetOf(p).Active] }
	slices.SortStableFunc(proofs, func(a, b cashu.Proof) int {
		if a.Keyset == b.Keyset || a.Amount != b.Amount {
			return cmp.Compare(b.Amount, a.Amount)
		}
		return age(a) - age(b)
	})
	return proofs, nil
}

func (m *mint) keysetOf(p cashu.Proof) cashu.Keyset {
	k, _ := m.Keysets.Find(p.Keyset) // the mint's record never loses one
	return k
}

// sweep asks the mint about free coins. It books those that are spent as lost, and returns
// them, and those that are being spent.
func (m *mint) sweep(ctx context.Context, proofs []cashu.Proof) (lost, busy []cashu.Proof, _ error) {
	states, err := m.states(ctx, proofs)
	if lost = states[spent]; len(lost) > 0 {
		err = m.store.Update(func(tx *store.Tx) error {
			m.dropCoins(tx, lost)
			return pay.Move(tx, pay.Entry{From: m.account(), To: pay.Lost, Amount: sat(cashu.Sum(lost)), Why: SpentElsewhere})
		})
	}
	return lost, states[pending], err
}

// split returns the fewest coins that make an amount.
func split(amount uint64, keys cashu.Keys) (amounts []uint64, _ error) {
	left := amount
	for size := uint64(1) << 62; size > 0; size /= 2 {
		for _, ok := keys[size]; ok && size <= left && len(amounts) < maxOutputs; left -= size {
			amounts = append(amounts, size)
		}
	}
	if left > 0 {
		return nil, protocol.TooLarge.Errorf("the mint has no %d coins that make %d sat", maxOutputs, amount)
	}
	return amounts, nil
}

// useful splits an amount that the wallet keeps, first into the sizes that it is short of.
func (m *mint) useful(amount uint64, keys cashu.Keys) (amounts []uint64, _ error) {
	for size := uint64(1); size <= min(amount, usefulUpTo); size *= 2 {
		lacking := spares
		for _, err := range m.store.Scan(store.Range{Prefix: m.sizeKey(size)}) {
			if lacking--; err != nil {
				return nil, err
			} else if lacking == 0 {
				break
			}
		}
		for _, ok := keys[size]; ok && lacking > 0 && size <= amount; lacking-- {
			amounts, amount = append(amounts, size), amount-size
		}
	}
	rest, err := split(amount, keys)
	amounts = append(amounts, rest...)
	slices.Sort(amounts)
	return amounts, err
}

// A plan is how to get coins that bring their receiver an amount, after the mint's fee.
type plan struct {
	inputs []cashu.Proof
	give   []uint64 // the coins to swap the inputs for; if none, the inputs are given as they are
	change uint64
	cost   uint64
	brings uint64
}

// atHand returns a plan that needs no swap, if the coins, largest first, allow one.
func (m *mint) atHand(coins []cashu.Proof, amount uint64) (_ plan, ok bool) {
	for fee := range uint64(maxAtHand + 1) {
		var picked []cashu.Proof
		left := amount + fee
		for _, p := range coins {
			if p.Amount <= left && len(picked) < maxAtHand {
				picked, left = append(picked, p), left-p.Amount
			}
		}
		if left == 0 && m.Keysets.Fee(picked) == fee {
			return plan{inputs: picked, cost: amount + fee, brings: amount}, true
		}
	}
	return plan{}, false
}

// bySwap returns a plan that swaps few of the coins, largest first, for those of a keyset.
func (m *mint) bySwap(coins []cashu.Proof, amount uint64, k cashu.Keyset, keys cashu.Keys) (p plan, ok bool) {
	total := amount
	for count := 1; p.give == nil || total-amount < k.FeeFor(len(p.give)); count++ {
		var err error
		total = amount + k.FeeFor(count)
		if p.give, err = split(total, keys); err != nil {
			return p, false
		}
	}
	for len(coins) > 0 && len(p.inputs) < cashu.MaxProofs {
		// The smallest coin that is enough, or else the largest.
		have, next := cashu.Sum(p.inputs), coins[0]
		for _, c := range coins {
			if have+c.Amount < total || have+c.Amount < total+m.Keysets.Fee(append(slices.Clip(p.inputs), c)) {
				break
			} else if c.Amount < next.Amount {
				next = c
			}
		}
		p.inputs, coins = append(p.inputs, next), coins[1:]
		if p.cost = total + m.Keysets.Fee(p.inputs); have+next.Amount >= p.cost {
			p.change, p.brings = have+next.Amount-p.cost, amount
			return p, true
		}
	}
	return p, false
}

// plan returns a plan for an amount that costs no more than most. With no amount, it is for
// as much as can be.
func (m *mint) plan(coins []cashu.Proof, amount, most uint64, k cashu.Keyset, keys cashu.Keys) (plan, error) {
	have := cashu.Sum(coins)
	high, low := amount, amount
	if amount == 0 {
		high = min(most, have, cashu.Sum(coins[:min(len(coins), cashu.MaxProofs)]))
		low = max(1, high-min(high, m.Keysets.Fee(coins[:min(len(coins), cashu.MaxProofs)])+k.FeeFor(maxOutputs)))
	}
	var cost uint64
	for n := high; n >= low && high-n < 1000; n-- {
		if p, ok := m.atHand(coins, n); ok && p.cost <= most {
			return p, nil
		}
		if p, ok := m.bySwap(coins, n, k, keys); ok && p.cost <= most {
			return p, nil
		} else if ok {
			cost = p.cost
		}
	}
	if cost > 0 || most == 0 {
		return plan{}, protocol.OverBudget.Errorf("paying %d sat costs %d with the mint's fees, and may cost only %d", low, max(cost, low), most)
	} else if len(coins) > cashu.MaxProofs && have > low+m.Keysets.Fee(coins)+k.FeeFor(maxOutputs) {
		return plan{}, protocol.TooLarge.Errorf("%d sat take more than %d coins", low, cashu.MaxProofs).WithHint("pay it in parts")
	}
	return plan{}, protocol.PaymentRequired.Errorf("the %d sat at %s do not pay %d and the mint's fees", have, m.URL, low).
		WithHint("put money in with `souk wallet fund` or `souk wallet receive`")
}
