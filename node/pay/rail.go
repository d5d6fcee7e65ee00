package pay

import (
	"context"
	"net/http"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// A Rail moves money between this node and others. It keeps its funds in accounts of
// its own, and journals each change to them, with Move, in the transaction that makes
// it. It contacts only what the operator named, never what an offer or a proof does.
//
// Its methods are safe to repeat, also at the same time and after a crash at any point.
type Rail interface {
	// Name is the rail's in offers and settlements.
	Name() string
	Payee
	Payer
	Headers

	// Recover finishes what the rail has left unfinished, or says why it cannot yet. It
	// does no network I/O if there is nothing. PaymentRequired says that all it waits for is
	// the payment of an invoice.
	Recover(ctx context.Context) error
	// Watch is called once. The rail calls unfinished whenever Recover has new work.
	Watch(unfinished func())
}

// A Payee is the half of a rail that takes money.
type Payee interface {
	// Accepts says how the node can be paid in general, if it can. It does no network I/O.
	Accepts() (_ ahp.Offer, ok bool)
	// Offer says how to pay a bill.
	Offer(ctx context.Context, bill Bill) (ahp.Offer, error)
	// Collect takes the money of a proof, and moves what that brings after fees from an
	// account to the rail's funds. It returns that amount.
	//
	// It refuses, taking nothing, a proof that brings less than the bill's amount or that is
	// bound to another purpose (both Mismatch), and one that is spent (Conflict). But the
	// same proof for the same account gives the same answer again, and moves nothing.
	Collect(ctx context.Context, proof string, bill Bill, from Account) (protocol.Amount, error)
}

// A Bill is what a payee asks for.
type Bill struct {
	Amount  protocol.Amount
	Purpose string // what the money is for. A rail binds its proofs to it, if it can
	Why     Reason // for the journal
}

// A Payer is the half of a rail that gives money.
type Payer interface {
	// Funds returns about how much the rail could pay to one who Accepts this.
	Funds(ctx context.Context, accepted ahp.Offer) (protocol.Amount, error)
	// Pay makes a payment, and moves all that it cost from the rail's funds to the payment's
	// account. The same id again gives the same proof, and moves nothing. After an error,
	// only Reclaim can tell whether any money has left.
	Pay(ctx context.Context, p Payment) (Paid, error)
	// Reclaim reports whether the payee has a payment's money. If not, it never will: what
	// can be had back has moved back from the payment's account, and Pay refuses the id.
	// That goes for an id that was never paid, too. With an error, it is not known yet.
	Reclaim(ctx context.Context, id string) (taken bool, err error)
	// Forget drops what the rail remembers of a payment that has been taken or reclaimed.
	Forget(tx *store.Tx, id string) error
}

// A Tracer is a rail that can tell the fees of a payment that was not taken from the rest of its
// loss. With any other rail, a call that does not get all of its money back is not paid for again.
type Tracer interface {
	// Gone returns how much of a payment that has been reclaimed went to somebody all the same.
	Gone(r store.Reader, id string) (protocol.Amount, error)
}

// gone is a Tracer's Gone, and for any other rail a guess.
func gone(r store.Reader, rail Rail, id string, guess protocol.Amount) (protocol.Amount, error) {
	if tracer, ok := rail.(Tracer); ok {
		return tracer.Gone(r, id)
	}
	return guess, nil
}

// A Payment is money to give.
type Payment struct {
	ID    string    `json:"id"`
	Offer ahp.Offer `json:"offer"`
	// Amount is what the payee is to have after every fee; an offer for more is refused. If it
	// is 0, that is what the offer says, or else as much as Most allows.
	Amount protocol.Amount `json:"amount"`
	Most   protocol.Amount `json:"most"` // that it may cost, with every fee
	// Whole says that a payment of no Amount is all of Most less the fees, or nothing. With
	// funds that are short of that, it fails with Unavailable.
	Whole bool    `json:"whole,omitzero"`
	To    Account `json:"to"`
	Why   Reason  `json:"why"`
}

// Paid is a payment that has been made.
type Paid struct {
	Proof  string          `json:"proof"`
	Amount protocol.Amount `json:"amount"` // what the payee gets by it
}

// Headers is how a rail's offers and proofs travel in HTTP.
type Headers interface {
	// Challenge adds an offer to the header of a 402, and OfferIn finds it there.
	Challenge(h http.Header, offer ahp.Offer, bill Bill)
	OfferIn(h http.Header) (_ ahp.Offer, amount protocol.Amount, found bool)
	// Present adds a proof to the header of a request, and ProofIn finds it there.
	Present(h http.Header, proof string)
	ProofIn(h http.Header) (proof string, found bool)
}

// FeeAllowance is the most that the wallet pays in fees to move an amount.
func FeeAllowance(amount protocol.Amount) protocol.Amount { return 10*protocol.Sat + amount/100 }
