package pay

import (
	"cmp"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// The provider's share of a call that a gateway settled, in the books of each.

// Sale is why a provider's balance at a gateway grows.
const Sale Reason = "sale"

// Earn books a call that this node served and a gateway settled: the amount is earned, the
// fee is paid, and the rest is on the node's balance at the gateway. Do it once for each call.
func (w *Wallet) Earn(tx *store.Tx, gateway protocol.Key, call string, amount, fee protocol.Amount) error {
	if fee < 0 || fee > amount {
		return protocol.Mismatch.Errorf("a fee of %v sat is no part of %v", fee, amount)
	}
	return cmp.Or(
		Move(tx, Entry{From: Earned, To: At(gateway), Amount: amount - fee, Why: Sale, Ref: call}),
		Move(tx, Entry{From: Earned, To: Fees, Amount: fee, Why: Fee, Ref: call}),
	)
}

// Share puts a provider's part of what a gateway has just captured on its balance there.
// The fee is what stays earned. The entry names no call, since the journal outlives the settlement.
func Share(tx *store.Tx, provider protocol.Key, share protocol.Amount) error {
	return Move(tx, Entry{From: For(provider), To: Earned, Amount: share, Why: Sale})
}

// Shared returns all that Share has given a provider.
func Shared(r store.Reader, provider protocol.Key) (protocol.Amount, error) {
	sum, err := load(r, sumKey(For(provider), Sale))
	return -sum, err
}
