package node

import (
	"context"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// Rated is a rating that the node has made.
type Rated struct {
	*ahp.AnchoredRating
	// Published is false for a private tool, and for a call with no settlement: the
	// rating counts here, and stays here.
	Published bool
	// Elsewhere is true if it is published only once the node is back in the call's network.
	Elsewhere bool
}

// Rate gives a call that this node made a score from 1 to 5, in place of any
// earlier one. The rating is on disk when Rate returns, and goes to the network
// with the call's settlement, now or whenever there are peers.
func (n *Node) Rate(ctx context.Context, id ahp.ReceiptID, score int, tags ...string) (*Rated, error) {
	row, err := n.Ledger().Get(id)
	if err != nil {
		return nil, err
	}
	return n.rate(ctx, row, score, tags)
}

func (n *Node) rate(ctx context.Context, row *store.Row, score int, tags []string) (*Rated, error) {
	s := n.stay.Load()
	if receipt, err := ahp.OpenReceipt(row.Receipt); err == nil && row.Role == store.Consumer && !receipt.Consumer.IsZero() && receipt.Consumer != n.Key() {
		return nil, protocol.Forbidden.Errorf("the call %s was unlinked, and a rating would link it to this node", row.ID)
	}
	rating, err := s.reputation.Rate(ctx, row, score, tags)
	if err != nil {
		return nil, err
	}
	if err := n.store.Update(func(tx *store.Tx) error { return s.path.Publish(tx, row) }); err != nil {
		return nil, fmt.Errorf("queue the rated receipt: %w", err)
	}
	published := !row.Private && rating.Receipt == nil
	elsewhere := published && !s.reputation.IsOut(reputation.RatingOf(rating))
	if published && !elsewhere {
		n.tellGateway(ctx, s, row, rating)
	}
	return &Rated{rating, published, elsewhere}, nil
}
