package api

import (
	"bufio"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
)

var moneyOps = []Operation{Budget, Wallet, Withdraw, Entries, Credits, SetCredit, SettleDebt, Statement, Quote}

// Holdings are where a node's money is.
type Holdings struct {
	Ecash    pay.Balance   `json:"ecash"`
	Mints    []MintHolding `json:"mints"` // those that hold any of it
	Balances []PeerBalance `json:"balances"`
	// InTransit is in payments that have not ended.
	InTransit pay.Balance `json:"in_transit"`
	// Pending is the ceilings of this node's calls whose cost is not known yet.
	Pending protocol.Amount `json:"pending"`
	// Accounts are the journal's others, such as "lightning", "spent" and "earned".
	Accounts map[pay.Account]pay.Balance `json:"accounts"`
}

// A MintHolding is the ecash of one mint.
type MintHolding struct {
	Mint   string      `json:"mint"`
	Amount pay.Balance `json:"amount"`
}

// A PeerBalance is what another node owes this one. Below zero, this one owes.
type PeerBalance struct {
	With   protocol.Key `json:"with"`
	Name   string       `json:"name,omitempty"`
	Amount pay.Balance  `json:"amount"`
	// The two parts of Amount: from this node's calls there, and from that node's calls here.
	AsConsumer pay.Balance `json:"as_consumer"`
	AsProvider pay.Balance `json:"as_provider"`
}

// Wallet says where the node's money is, by its own books. It contacts nobody.
var Wallet = Op[None, *Holdings]{"wallet", func(_ context.Context, s *Session, _ None) (*Holdings, error) {
	totals, err := s.Node.Wallet().Totals()
	budget, failure := s.Node.Wallet().Budget(pay.Node)
	if err = cmp.Or(err, failure); err != nil {
		return nil, err
	}
	h := &Holdings{Pending: budget.Charged.Pending, Accounts: map[pay.Account]pay.Balance{}}
	peers := map[protocol.Key]bool{}
	for account, total := range totals {
		kind, rest, _ := strings.Cut(string(account), "/")
		switch key, isPeer := account.Peer(); {
		case isPeer:
			peers[key] = true
		case kind == "ecash":
			h.Ecash += pay.Balance(total)
			h.Mints = append(h.Mints, MintHolding{rest, pay.Balance(total)})
		case kind == "transit" || kind == "payout":
			h.InTransit += pay.Balance(total)
		default:
			h.Accounts[account] = pay.Balance(total)
		}
	}
	for key := range peers {
		there, here := pay.Balance(totals[pay.At(key)]), pay.Balance(totals[pay.For(key)])
		h.Balances = append(h.Balances, PeerBalance{key, s.who(key).Name, there + here, there, here})
	}
	slices.SortFunc(h.Mints, func(a, b MintHolding) int { return strings.Compare(a.Mint, b.Mint) })
	slices.SortFunc(h.Balances, func(a, b PeerBalance) int { return strings.Compare(a.With.String(), b.With.String()) })
	return h, nil
}}

// A MoneyRequest is about the accounts with one other node.
type MoneyRequest struct {
	With   string          `json:"with"` // a KEY
	Amount protocol.Amount `json:"amount,omitzero"`
}

// counterparty reads the KEY of a node that this one can have accounts with.
func (s *Session) counterparty(text string) (protocol.Key, error) {
	key, err := s.Node.ResolveKey(text)
	if err == nil && key == s.Node.Key() {
		return key, protocol.Conflict.Errorf("that is this node's own key, and its calls to its own tools are free")
	}
	return key, err
}

// Withdrawn is what came back from a provider, and the balance that is left there.
type Withdrawn struct {
	pay.Withdrawn
	Left pay.Balance `json:"left"`
}

// Withdraw takes back this node's balance at a provider.
var Withdraw = Op[MoneyRequest, *Withdrawn]{"withdraw", func(ctx context.Context, s *Session, r MoneyRequest) (*Withdrawn, error) {
	key, err := s.counterparty(r.With)
	if err != nil {
		return nil, err
	}
	got, err := s.Node.Wallet().Withdraw(ctx, key)
	if err != nil {
		return nil, err
	}
	books, err := s.Node.Wallet().Books(key)
	return &Withdrawn{got, books.AsConsumer.Balance}, err
}}

// Entries writes each pay.Entry of the journal to the session's output, as Ledger does its rows.
var Entries = Op[LedgerRequest, None]{"entries", func(ctx context.Context, s *Session, r LedgerRequest) (_ None, err error) {
	var with protocol.Key
	if r.With != "" {
		if with, err = s.Node.ResolveKey(r.With); err != nil {
			return None{}, err
		}
	}
	out := bufio.NewWriterSize(s.Out, 64<<10)
	lines := jsontext.NewEncoder(out)
	for e, err := range s.Node.Wallet().EntriesSince(r.Since, with) {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = json.MarshalEncode(lines, e)
		}
		if err != nil {
			return None{}, err
		}
	}
	return None{}, out.Flush()
}}
