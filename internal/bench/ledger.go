package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// facts are what a $NAME stands for, on one node.
type facts map[string]string

func (f facts) fill(text string) string {
	return os.Expand(text, func(name string) string { return f[name] })
}

const (
	ledgerPeers = 20
	rareRows    = 10 // that one more peer has, however long the ledger
)

// fillLedger makes a node's folder, with the signed papers of a month of calls. The node
// served a quarter of them, and made the rest itself or by three agents; three in ten were paid.
//
// $RECEIPT is the oldest row's, $KEY the rare peer, and $MIDDLE the place of the row half way.
// The last tenth of the rows starts at $ROWS_TENTH, and that of the journal at $ENTRIES_TENTH.
func (l *lab) fillLedger(dir string, rows int) facts {
	st, err := store.Open(dir, store.Options{})
	l.check(err)
	defer func() { l.check(st.Close()) }()
	peers, rare, now := castAll("ledger peer", ledgerPeers), cast("rare peer", 0), time.Now()
	known := facts{"KEY": rare.Key().String()}

	step := min(rows/rareRows, 1000)
	for first := 0; first < rows; first += step {
		batch := make([]pastCall, step)
		var cores errgroup.Group
		cores.SetLimit(runtime.GOMAXPROCS(0))
		for j := range batch {
			i := first + j
			peer := peers[i%7919%len(peers)] // the prime gives each peer calls of every sort
			if i%(rows/rareRows) == 0 {
				peer = rare
			}
			cores.Go(func() error {
				return batch[j].sign(i, st.Signer(), peer, now.Add(-30*24*time.Hour/time.Duration(rows)*time.Duration(rows-i)))
			})
		}
		l.check(cmp.Or(cores.Wait(), l.ctx.Err()))
		began := time.Now()
		l.check(st.UpdateLazily(func(tx *store.Tx) (err error) {
			for _, c := range batch {
				st.Ledger().Append(tx, c.encoded)
				err = cmp.Or(err, pay.Move(tx, c.payment))
			}
			return err
		}))
		switch row := batch[0].row; first {
		case 0:
			known["RECEIPT"] = string(row.ID)
		case rows / 2:
			known["MIDDLE"] = fmt.Sprint(row.Place)
		case rows / 10 * 9:
			known["ROWS_TENTH"], known["ENTRIES_TENTH"] = row.Time.Format(time.RFC3339Nano), began.Format(time.RFC3339Nano)
		}
	}
	return known
}

// A pastCall is what a call leaves in the store.
type pastCall struct {
	row     *store.Row
	encoded store.EncodedRow
	payment pay.Entry // of no amount, if it was free
}

func (c *pastCall) sign(number int, self, peer *protocol.Signer, at time.Time) error {
	hash := protocol.HashOf(fmt.Append(nil, number))
	id, usage := ahp.SettlementID(fmt.Sprintf("stl_%x", hash[:16])), ahp.Usage{In: 200, Out: 200}
	c.row = &store.Row{Time: at, Role: store.Consumer, With: peer.Key(), Agent: []string{"busy", "", "writer", "reader"}[number%4]}
	c.payment = pay.Entry{From: pay.At(peer.Key()), To: pay.Spent, Why: pay.Call, Ref: string(id)}
	consumer, provider := self, peer
	if number%16 >= 12 {
		consumer, provider, c.row.Role, c.row.Agent = peer, self, store.Provider, ""
		c.payment.From, c.payment.To = pay.Earned, pay.For(peer.Key())
	}
	if number%10 < 3 {
		c.row.Paid, c.payment.Amount = id, benchPrice
	}
	settlement, err := ahp.SignSettlement(provider, ahp.SettlementBody{
		ID: id, Gateway: provider.Key(), Consumer: consumer.Key(), Provider: provider.Key(),
		Tool: "/tool/echo", Rail: ahp.RailBalance, Amount: c.payment.Amount.String(), Unit: "sat", Usage: usage, Time: at.Unix(),
	})
	if err != nil {
		return err
	}
	receipt, err := ahp.SignReceipt(provider, ahp.ReceiptBody{
		Settlement: id, Tool: "/tool/echo", RequestHash: hash, ResponseHash: protocol.HashOf(hash[:]), Usage: usage,
		Amount: settlement.Amount, Unit: "sat", Provider: provider.Key(), Consumer: consumer.Key(), Time: at.Unix(),
	})
	if err != nil {
		return err
	}
	c.row.ID, c.row.Receipt, c.row.Settlement = receipt.ID, receipt.Bytes(), settlement.Bytes()
	c.encoded, err = c.row.Encode()
	return err
}
