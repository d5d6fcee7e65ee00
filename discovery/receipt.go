package discovery

import (
	"context"
	"fmt"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// sealable reports whether id is of Souk's shape. Another server's id may be easy
// to guess, and does not prove whose receipt it names.
func sealable(id ahp.ReceiptID) bool {
	parsed, err := ahp.ParseReceiptID(string(id))
	return err == nil && parsed == id
}

// QueueReceipt has a receipt published once tx has committed, and with keep
// republished for 30 days. If the queue is full, or the receipt cannot be sealed,
// it logs that and does not fail the transaction.
func (d *Discovery) QueueReceipt(tx *store.Tx, id ahp.ReceiptID, raw []byte, keep bool) error {
	refusal, err := d.queue.add(tx, id, raw, keep)
	if refusal != nil {
		d.queue.warnings.Do(func() { d.config.Log.Warn("a receipt will not be published", "error", refusal) })
	}
	d.queue.wake.Ring() // the worker reads in a transaction, and so after this one
	return err
}

// PublishReceipt publishes a receipt now, keeps it alive for 30 days, and returns
// how many peers stored it. If none did, it stays queued until one does.
func (d *Discovery) PublishReceipt(ctx context.Context, receipt *ahp.Receipt) (stored int, err error) {
	if err := d.config.Store.Update(func(tx *store.Tx) error {
		refusal, err := d.queue.add(tx, receipt.ID, receipt.Bytes(), true)
		if refusal != nil {
			return refusal
		}
		return err
	}); err != nil {
		return 0, fmt.Errorf("publish a receipt: %w", err)
	}
	defer d.queue.wake.Ring()
	counts, err := d.publishReceipts(ctx, []queued{{ID: receipt.ID, Receipt: receipt.Bytes()}})
	if err == nil && counts[0] == 0 && ctx.Err() != nil {
		err = protocol.ProblemOf(ctx.Err())
	}
	return counts[0], err
}

// publishReceipts returns how many peers stored each receipt, and tells the queue.
func (d *Discovery) publishReceipts(ctx context.Context, batch []queued) ([]int, error) {
	parcels := make([]*parcel, len(batch))
	for i, item := range batch {
		s := sealOf(item.ID)
		parcels[i] = newParcel(s.key(), s.close(item.Receipt))
	}
	d.spread(ctx, parcels)
	counts := make([]int, len(batch))
	for i, p := range parcels {
		counts[i] = int(p.stored.Load())
	}
	return counts, d.config.Store.UpdateLazily(func(tx *store.Tx) error {
		for i, item := range batch {
			if counts[i] == 0 && (ctx.Err() != nil || !d.hasPeers()) {
				continue // it is still due
			}
			if err := d.queue.tried(tx, item.ID, counts[i] > 0); err != nil {
				return err
			}
		}
		return nil
	})
}

// FetchReceipt returns the verified receipt of an id from the DHT, or NotFound.
func (d *Discovery) FetchReceipt(ctx context.Context, id ahp.ReceiptID) (*ahp.Receipt, error) {
	if !sealable(id) {
		return nil, protocol.NotFound.Errorf("%.60q is not the id of a receipt that a Souk node issued", id)
	}
	s := sealOf(id)
	var found *ahp.Receipt
	var refusal error
	// Whoever was told the id may have stored rubbish first at some peers, so
	// every record is tried.
	read := func(sealed []byte) {
		if sealed != nil && found == nil {
			found, refusal = s.open(sealed)
		}
	}
	if read(d.kad.held(ctx, s.key())); found == nil {
		limited, cancel := context.WithTimeout(ctx, searchTimeout)
		defer cancel()
		d.persist(limited, func(r *round) bool {
			r.walk(pb.Message_GET_VALUE, s.key(), copies, func(_ *contact, reply *pb.Message) { read(reply.GetRecord().GetValue()) })
			r.run(limited, func() bool { return found != nil })
			return found != nil
		})
	}
	switch {
	case found != nil:
		return found, nil
	case ctx.Err() != nil:
		return nil, protocol.ProblemOf(ctx.Err())
	case refusal != nil:
		return nil, protocol.NotFound.Errorf("no peer holds a sound record of that receipt: %v", refusal)
	}
	return nil, protocol.NotFound.Errorf("no peer holds that receipt").
		WithHint("either party to the call can publish it with `souk receipt ID --publish`")
}
