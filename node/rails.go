package node

import (
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/cashu"
	"github.com/souk/souk/node/pay/l402"
)

// openWallet opens the node's rails, the preferred first, and the wallet on them.
func (n *Node) openWallet() (err error) {
	if err := pay.IndexJournal(n.store); err != nil {
		return err
	}
	if n.ecash, err = cashu.Open(n.store); err != nil {
		return err
	}
	// With no lnd, it pays from ecash.
	if n.lightning, err = l402.Open(n.store, n.Secret("l402 token"), n.ecash); err != nil {
		return err
	}
	rails := []pay.Rail{n.ecash, n.lightning}
	for _, open := range n.config.Rails {
		rail, err := open(n.store)
		if err != nil {
			return err
		}
		rails = append(rails, rail)
	}
	n.wallet = pay.Open(n.store, n.log, rails...)
	return nil
}

// Ecash returns the node's Cashu wallet, which contacts no mint until one is added.
func (n *Node) Ecash() *cashu.Wallet { return n.ecash }

// Lightning returns the rail that pays and is paid by L402.
func (n *Node) Lightning() *l402.Rail { return n.lightning }
