package call

import (
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// Publishing says which receipts a node seals into the DHT without being asked.
type Publishing string

// The receipt of a private tool is never among them: whoever holds a receipt that
// cites it would learn of the tool.
const (
	PublishNotable Publishing = "notable" // those that were paid, rated or cited; also the zero value
	PublishAll     Publishing = "all"     // and every other call that the node made
	PublishNone    Publishing = "none"
)

// Check reports whether p is one of the settings.
func (p Publishing) Check() error {
	switch p {
	case "", PublishNotable, PublishAll, PublishNone:
		return nil
	}
	return protocol.Malformed.Errorf("%.40q is no way to publish receipts: choose %s, %s or %s", string(p), PublishNotable, PublishAll, PublishNone)
}

// Publish queues a notable row's receipt for the DHT, to be kept alive there, if
// the node's setting allows and the call was made in this network.
func (p *Path) Publish(tx *store.Tx, row *store.Row) error {
	if row.Private || p.Receipts == PublishNone {
		return nil
	} else if here, err := p.Reputation.WasHere(tx, row); !here {
		return err
	}
	return p.Discovery.QueueReceipt(tx, row.ID, row.Receipt, true)
}

// publishOrdinary queues the receipt of any call, if it was paid for or the node publishes them all.
func (p *Path) publishOrdinary(tx *store.Tx, row *store.Row, paid bool) error {
	if row.Private || p.Receipts == PublishNone || p.Receipts != PublishAll && !paid {
		return nil
	}
	return p.Discovery.QueueReceipt(tx, row.ID, row.Receipt, false)
}
