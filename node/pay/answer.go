package pay

import (
	"context"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// What one wallet can ask of another. Each is safe to repeat.
const (
	opStatement = "statement" // here are my books; what are yours, and how can I pay?
	opOffer     = "offer"     // how do I put this amount on my balance, by this rail?
	opDeposit   = "deposit"   // here is the proof
	opWithdraw  = "withdraw"  // pay my balance to this offer
)

// A Message is a question of one node's wallet to another's.
type Message struct {
	Op     string          `json:"op"`
	ID     string          `json:"id,omitempty"`
	Books  Books           `json:"books,omitzero"`
	Offer  ahp.Offer       `json:"offer,omitzero"`
	Amount protocol.Amount `json:"amount,omitzero"`
	Proof  string          `json:"proof,omitempty"`
}

// UsesRail reports whether answering may take a mint or a Lightning node.
func (m *Message) UsesRail() bool { return m.Op != opStatement }

// A Reply answers a Message.
type Reply struct {
	Books  Books           `json:"books,omitzero"`
	Credit protocol.Amount `json:"credit,omitzero"`
	Free   Balance         `json:"free,omitzero"` // the asker's balance, less what its calls hold
	Offers []ahp.Offer     `json:"offers,omitempty"`
	Amount protocol.Amount `json:"amount,omitzero"` // put on the balance, or taken from it
	Proof  string          `json:"proof,omitempty"`
	// Refusal says that a withdrawal has not been made, and never will be.
	Refusal *protocol.Problem `json:"refusal,omitzero"`
}

func (w *Wallet) send(ctx context.Context, peer protocol.Key, m *Message) (*Reply, error) {
	reply, err := (*w.ask.Load())(ctx, peer, m)
	if err != nil {
		return nil, fmt.Errorf("ask the wallet of %s: %w", peer.Short(), err)
	}
	return reply, nil
}

// BalanceBill is the bill for putting an amount on a caller's balance.
func BalanceBill(caller protocol.Key, amount protocol.Amount) Bill {
	return Bill{Amount: amount, Purpose: "the balance of " + caller.String(), Why: TopUp}
}

// Answer answers another node's wallet. Only one that the node has something to sell to
// may put money on its balance.
func (w *Wallet) Answer(ctx context.Context, from Caller, customer bool, m *Message) (*Reply, error) {
	reply := new(Reply)
	if m.Op == opStatement {
		return reply, w.store.Update(func(tx *store.Tx) (err error) { // the asker may act on it, so it must be on disk
			if reply.Books, err = reconcile(tx, from.Key, m.Books); err != nil {
				return err
			}
			free, err := w.free(tx, For(from.Key))
			if reply.Free = Balance(free); err != nil || !customer && free == 0 {
				return err
			}
			reply.Offers = w.Accepts()
			reply.Credit, err = from.Balance().overdraft(tx)
			return err
		})
	}
	rail, err := w.Rail(m.Offer.Rail)
	switch {
	case err != nil:
	case m.Op == opOffer && !customer:
		err = protocol.Forbidden.Errorf("this node sells the caller nothing")
	case m.Op == opOffer:
		reply.Offers = make([]ahp.Offer, 1)
		if reply.Offers[0], err = rail.Offer(ctx, BalanceBill(from.Key, m.Amount)); err != nil {
			err = w.discreet(err)
		}
	case m.Op == opDeposit:
		reply.Amount, err = w.Deposit(ctx, from.Key, rail, m.Proof)
	case m.Op == opWithdraw && len(m.ID) <= 64:
		return w.payBack(ctx, from.Key, m)
	default:
		err = protocol.Malformed.Errorf("a wallet does not know the question %.40q", m.Op)
	}
	return reply, err
}

// payBack answers a withdrawal. That is kept for good, but not for a key that has never had an account.
func (w *Wallet) payBack(ctx context.Context, to protocol.Key, m *Message) (*Reply, error) {
	if books, err := w.Books(to); err != nil || books.AsProvider == (Book{}) {
		return &Reply{Refusal: errNothingOwed()}, err
	}
	id := protocol.Derive("withdrawal", to.String(), m.ID).String()
	done, err := w.payOut(ctx, For(to), Payment{ID: id, Offer: m.Offer, Most: m.Amount, Why: Withdrawal})
	if err != nil {
		return nil, err
	}
	return &Reply{Amount: done.Cost, Proof: done.Paid.Proof, Refusal: done.Refusal}, nil
}

// Deposit puts the money of a proof on a caller's balance, once, and returns how much it was.
func (w *Wallet) Deposit(ctx context.Context, caller protocol.Key, rail Rail, proof string) (protocol.Amount, error) {
	return rail.Collect(ctx, proof, BalanceBill(caller, 0), For(caller))
}
