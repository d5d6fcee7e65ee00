package pay

import (
	"cmp"
	"context"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// A Book is one node's record of one account, as its consumer would read it:
// Balance = ToppedUp + Settled + Earned - Withdrawn - Charged.
type Book struct {
	Balance   Balance `json:"balance"` // below zero, the consumer is in debt
	ToppedUp  Balance `json:"topped_up"`
	Settled   Balance `json:"settled"`
	Withdrawn Balance `json:"withdrawn"`
	Charged   Balance `json:"charged"`
	Earned    Balance `json:"earned,omitzero"` // as a provider, if the account is at a gateway
}

// Books are one node's records of its two accounts with another.
type Books struct {
	AsConsumer Book `json:"as_consumer"`
	AsProvider Book `json:"as_provider"`
}

// A Statement is two nodes' books, side by side.
type Statement struct {
	Ours   Books `json:"ours"`
	Theirs Books `json:"theirs"`
	// Agree may be false for a moment, while a call or a payment is under way.
	Agree bool `json:"agree"`
	// Credit is the overdraft that the other node says it allows this one.
	Credit protocol.Amount `json:"credit"`
}

func bookOf(r store.Reader, a Account, sign protocol.Amount) (b Book, failure error) {
	read := func(key string) Balance {
		amount, err := load(r, key)
		failure = cmp.Or(failure, err)
		return Balance(sign * amount)
	}
	b.Balance, b.ToppedUp = read(totalPrefix+string(a)), read(sumKey(a, TopUp))
	b.Settled, b.Withdrawn = read(sumKey(a, Settled)), -read(sumKey(a, Withdrawal))
	b.Earned = read(sumKey(a, Sale))
	b.Charged = b.ToppedUp + b.Settled + b.Earned - b.Withdrawn - b.Balance
	return b, failure
}

func booksWith(r store.Reader, peer protocol.Key) (Books, error) {
	ours, err := bookOf(r, At(peer), 1)
	theirs, failure := bookOf(r, For(peer), -1)
	return Books{ours, theirs}, cmp.Or(err, failure)
}

// Books returns this node's records of its accounts with another.
func (w *Wallet) Books(peer protocol.Key) (books Books, err error) {
	err = w.store.Update(func(tx *store.Tx) (err error) { // so that they are of one moment, and on disk
		books, err = booksWith(tx, peer)
		return err
	})
	return books, err
}

// Statement asks another node for its books, and compares them with this one's.
func (w *Wallet) Statement(ctx context.Context, peer protocol.Key) (*Statement, error) {
	s, _, err := w.statement(ctx, peer)
	return s, err
}

// RailsOf asks a provider by which rails it can be paid.
func (w *Wallet) RailsOf(ctx context.Context, provider protocol.Key) ([]string, error) {
	_, reply, err := w.statement(ctx, provider)
	if err != nil {
		return nil, err
	}
	return RailNames(reply.Offers[:min(len(reply.Offers), 16)]), nil
}

func (w *Wallet) statement(ctx context.Context, peer protocol.Key) (*Statement, *Reply, error) {
	ours, err := w.Books(peer)
	if err != nil {
		return nil, nil, err
	}
	reply, err := w.send(ctx, peer, &Message{Op: opStatement, Books: ours})
	if err == nil {
		err = w.store.UpdateLazily(func(tx *store.Tx) (err error) {
			ours, err = reconcile(tx, peer, reply.Books)
			return err
		})
	}
	if err != nil {
		return nil, nil, err
	}
	theirs := reply.Books
	return &Statement{ours, theirs, ours == Books{theirs.AsProvider, theirs.AsConsumer}, reply.Credit}, reply, nil
}

// reconcile returns this node's books, once it has taken the one thing that it takes on a
// peer's word: that a debt to the peer is paid.
func reconcile(tx *store.Tx, peer protocol.Key, theirs Books) (Books, error) {
	ours, err := booksWith(tx, peer)
	// No more can have been owed than was ever charged.
	settled := min(theirs.AsProvider.Settled, ours.AsConsumer.Charged) - ours.AsConsumer.Settled
	if err != nil || settled <= 0 {
		return ours, err
	}
	if err := Move(tx, Entry{From: Outside, To: At(peer), Amount: protocol.Amount(settled), Why: Settled}); err != nil {
		return ours, err
	}
	return booksWith(tx, peer)
}
