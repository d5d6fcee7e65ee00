package pay

import (
	"context"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// The provider's side of the balance rail: credit, and holds on what callers have.

const creditPrefix = "/pay/credit/" // a key, or "members/" and a network: Amount

// A Debtor is whom an overdraft is for.
type Debtor string

// OneKey is that key, whatever the members may have.
func OneKey(key protocol.Key) Debtor { return Debtor(key.String()) }

// MembersOf is each member of a private network, by its id.
func MembersOf(network string) Debtor { return Debtor("members/" + network) }

// SetCredit lets a debtor's balance go so far below zero. What it owes already, it still owes.
func (w *Wallet) SetCredit(debtor Debtor, overdraft protocol.Amount) error {
	if err := checkAmount(overdraft); err != nil {
		return err
	}
	return w.store.Update(func(tx *store.Tx) error { return tx.Save(creditPrefix+string(debtor), overdraft) })
}

// RemoveCredit undoes SetCredit. A key that is a member then has the members' overdraft.
func (w *Wallet) RemoveCredit(debtor Debtor) error {
	return w.store.Update(func(tx *store.Tx) error {
		tx.Delete(creditPrefix + string(debtor))
		return nil
	})
}

// Overdraft returns how much a caller may owe.
func (w *Wallet) Overdraft(c Caller) (protocol.Amount, error) { return c.Balance().overdraft(w.store) }

// Credits returns every overdraft that has been set.
func (w *Wallet) Credits() (map[Debtor]protocol.Amount, error) {
	credits := map[Debtor]protocol.Amount{}
	for item, err := range w.store.Scan(store.Range{Prefix: creditPrefix}) {
		var overdraft protocol.Amount
		if err == nil {
			err = item.Decode(&overdraft)
		}
		if err != nil {
			return nil, err
		}
		credits[Debtor(item.Name)] = overdraft
	}
	return credits, nil
}

// A Caller is another node, as the call path knows it.
type Caller struct {
	Key      protocol.Key
	MemberOf string // the id of this node's private network, if it is a member
}

// CallerIn returns a key as a caller, given the network that this node is in.
func CallerIn(net *network.Network, key protocol.Key) Caller {
	if net.IsMember(key) {
		return Caller{Key: key, MemberOf: net.ID()}
	}
	return Caller{Key: key}
}

// A Source is what pays for a call: a caller's balance, or money that came with the call.
type Source struct {
	account Account
	debtors []Debtor // whose overdraft it has: the first that was given one
}

// Balance returns the source that is the caller's balance.
func (c Caller) Balance() Source {
	s := Source{For(c.Key), []Debtor{OneKey(c.Key)}}
	if c.MemberOf != "" {
		s.debtors = append(s.debtors, MembersOf(c.MemberOf))
	}
	return s
}

func (s Source) overdraft(r store.Reader) (protocol.Amount, error) {
	for _, debtor := range s.debtors {
		if overdraft, found, err := store.Load[protocol.Amount](r, creditPrefix+string(debtor)); found || err != nil {
			return overdraft, err
		}
	}
	return 0, nil
}

// free returns what the owner of an account has in it that no call holds.
func (w *Wallet) free(r store.Reader, a Account) (protocol.Amount, error) {
	total, err := Total(r, a)
	w.holding.Lock()
	defer w.holding.Unlock()
	return -total - w.held[a], err
}

// A Hold is money set aside for a running call. It is only in memory, and so ends with the
// call whatever ends that.
type Hold struct {
	wallet  *Wallet
	account Account
	amount  protocol.Amount // 0 once released; guarded by the wallet's holding
}

// Hold sets an amount aside, or fails with PaymentRequired. It takes a transaction so that
// no other can spend the money meanwhile. The hold must be released, even if that fails.
func (w *Wallet) Hold(tx *store.Tx, s Source, amount protocol.Amount) (*Hold, error) {
	free, err := w.free(tx, s.account)
	var overdraft protocol.Amount
	if err == nil && free < amount {
		overdraft, err = s.overdraft(tx)
	}
	if err != nil {
		return nil, err
	} else if free+overdraft < amount {
		return nil, protocol.PaymentRequired.Errorf("the call may cost %v sat, and the caller has %v to spend", amount, max(0, free+overdraft))
	}
	w.holding.Lock()
	defer w.holding.Unlock()
	w.held[s.account] += amount
	return &Hold{w, s.account, amount}, nil
}

// Capture charges what the call cost, which is no more than was held, and releases the rest.
func (h *Hold) Capture(tx *store.Tx, call string, cost protocol.Amount) error {
	defer h.Release()
	return Move(tx, Entry{From: Earned, To: h.account, Amount: cost, Why: Call, Ref: call})
}

// Release ends a hold, if it has not ended. h may be nil.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	w := h.wallet
	w.holding.Lock()
	defer w.holding.Unlock()
	if w.held[h.account] -= h.amount; w.held[h.account] == 0 {
		delete(w.held, h.account)
	}
	h.amount = 0
}

// Held returns all that running calls hold.
func (w *Wallet) Held() (total protocol.Amount) {
	w.holding.Lock()
	defer w.holding.Unlock()
	for _, amount := range w.held {
		total += amount
	}
	return total
}

// NoteVoid journals that a caller's call started, was cut short, and cost it nothing.
func NoteVoid(tx *store.Tx, caller protocol.Key, call string) error {
	return note(tx, Entry{From: Earned, To: For(caller), Why: Void, Ref: call})
}

// Settle records that a debtor has paid so much of what it owes, in some way outside Souk.
// Its node is told now if it can be, and else by the next statement.
func (w *Wallet) Settle(ctx context.Context, debtor protocol.Key, amount protocol.Amount) (told bool, _ error) {
	err := w.store.Update(func(tx *store.Tx) error {
		owed, err := Total(tx, For(debtor))
		if err != nil {
			return err
		} else if amount <= 0 || amount > owed {
			return protocol.Conflict.Errorf("%s owes %v sat, so it cannot have settled %v", debtor.Short(), max(0, owed), amount)
		}
		return Move(tx, Entry{From: For(debtor), To: Outside, Amount: amount, Why: Settled})
	})
	if err != nil {
		return false, err
	}
	_, err = w.Statement(ctx, debtor)
	return err == nil, nil
}
