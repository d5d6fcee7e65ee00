package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// MaxChain is the most receipts that Chain follows.
	MaxChain = 10_000

	chainFetches = 16 // at once
	// chainPatience is how long Chain waits for inputs that are not in the DHT
	// yet. The node that cited them publishes them just after it has answered.
	chainPatience = 3 * time.Second
)

// Receipt returns the verified receipt of an id, from the ledger or else the DHT.
func (n *Node) Receipt(ctx context.Context, id ahp.ReceiptID) (*ahp.Receipt, error) {
	row, err := n.Ledger().Get(id)
	if errors.Is(err, protocol.NotFound) {
		return n.Discovery().FetchReceipt(ctx, id)
	} else if err != nil {
		return nil, err
	}
	return ahp.OpenReceipt(row.Receipt)
}

// Chain returns a receipt and then, nearest first and each once, every receipt
// that it rests on. All are verified. If some cannot be had, it returns the others
// with a NotFound problem.
func (n *Node) Chain(ctx context.Context, id ahp.ReceiptID) ([]*ahp.Receipt, error) {
	top, err := n.Receipt(ctx, id)
	if err != nil {
		return nil, err
	}
	chain, seen := []*ahp.Receipt{top}, map[ahp.ReceiptID]bool{id: true}
	var missing []ahp.ReceiptID
	patience := time.Now().Add(chainPatience)
	for followed := 0; followed < len(chain); {
		var inputs []ahp.ReceiptID
		for ; followed < len(chain); followed++ {
			for _, input := range chain[followed].Inputs {
				if !seen[input] {
					seen[input], inputs = true, append(inputs, input)
				}
			}
		}
		if len(seen) > MaxChain {
			return chain, protocol.TooLarge.Errorf("the chain has more than %d receipts", MaxChain)
		}
		receipts, err := n.fetchInputs(ctx, inputs, patience)
		if err != nil {
			return chain, err
		}
		for i, receipt := range receipts {
			if receipt == nil {
				missing = append(missing, inputs[i])
			} else {
				chain = append(chain, receipt)
			}
		}
	}
	if len(missing) == 0 {
		return chain, nil
	}
	which := string(missing[0])
	if len(missing) > 1 {
		which += fmt.Sprintf(" and %d more", len(missing)-1)
	}
	return chain, protocol.NotFound.Errorf("the chain is incomplete: %s could not be found", which).
		WithHint("a private tool's receipt is published only on request; ask whoever cited it")
}

// fetchInputs returns the receipt of each id, or nil where it is not to be found by until.
func (n *Node) fetchInputs(ctx context.Context, ids []ahp.ReceiptID, until time.Time) ([]*ahp.Receipt, error) {
	receipts := make([]*ahp.Receipt, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(chainFetches)
	for i, id := range ids {
		group.Go(func() (err error) {
			for wait := 20 * time.Millisecond; ; wait *= 2 {
				if receipts[i], err = n.Receipt(ctx, id); !errors.Is(err, protocol.NotFound) && !errors.Is(err, protocol.Malformed) {
					return err
				}
				if time.Now().After(until) {
					return nil
				}
				select {
				case <-time.After(min(wait, time.Until(until)+time.Millisecond)):
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		})
	}
	return receipts, group.Wait()
}
