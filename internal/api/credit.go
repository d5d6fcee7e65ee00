package api

import (
	"context"
	"slices"
	"strings"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
)

// AllMembers stands in place of a key for each member of the node's network.
const AllMembers = "members"

// A Credit is an overdraft that this node allows.
type Credit struct {
	For       string          `json:"for"` // a key, or AllMembers
	Name      string          `json:"name,omitempty"`
	Overdraft protocol.Amount `json:"overdraft"`
}

// Credits lists the overdrafts in force, the members' first.
var Credits = Op[None, []Credit]{"credits", func(_ context.Context, s *Session, _ None) (all []Credit, _ error) {
	credits, err := s.Node.Wallet().Credits()
	for debtor, overdraft := range credits {
		if key, err := protocol.ParseKey(string(debtor)); err == nil {
			all = append(all, Credit{key.String(), s.who(key).Name, overdraft})
		}
	}
	slices.SortFunc(all, func(a, b Credit) int { return strings.Compare(a.For, b.For) })
	if overdraft, ok := credits[pay.MembersOf(s.Node.Network().ID())]; ok {
		all = slices.Insert(all, 0, Credit{For: AllMembers, Overdraft: overdraft})
	}
	return all, err
}}

// debtor reads a KEY or AllMembers.
func (s *Session) debtor(text string) (credit *Credit, _ pay.Debtor, key protocol.Key, err error) {
	if !strings.EqualFold(text, AllMembers) {
		key, err = s.counterparty(text)
		return &Credit{For: key.String(), Name: s.who(key).Name}, pay.OneKey(key), key, err
	}
	net := s.Node.Network()
	if net.IsOpen() {
		err = protocol.Conflict.Errorf("an open network has no members").WithHint("give credit to a key: souk credit KEY N")
	}
	return &Credit{For: AllMembers}, pay.MembersOf(net.ID()), key, err
}

// SetCredit sets the overdraft of a key, or of AllMembers.
var SetCredit = Op[MoneyRequest, *Credit]{"set-credit", func(_ context.Context, s *Session, r MoneyRequest) (*Credit, error) {
	credit, debtor, _, err := s.debtor(r.With)
	if err != nil {
		return nil, err
	}
	credit.Overdraft = r.Amount
	return credit, s.Node.Wallet().SetCredit(debtor, r.Amount)
}}

// RemoveCredit undoes SetCredit, and returns what holds then: for a member, the members' overdraft.
var RemoveCredit = Op[MoneyRequest, *Credit]{"remove-credit", func(_ context.Context, s *Session, r MoneyRequest) (*Credit, error) {
	credit, debtor, key, err := s.debtor(r.With)
	if err == nil {
		err = s.Node.Wallet().RemoveCredit(debtor)
	}
	if err == nil && !key.IsZero() {
		credit.Overdraft, err = s.Node.Wallet().Overdraft(pay.CallerIn(s.Node.Network(), key))
	}
	if err != nil {
		return nil, err
	}
	return credit, nil
}}

// A SettledDebt is a debt that was paid, in whole or in part, outside Souk.
type SettledDebt struct {
	With   protocol.Key    `json:"with"`
	Name   string          `json:"name,omitempty"`
	Amount protocol.Amount `json:"amount"`
	Owes   pay.Balance     `json:"owes"` // now
	Told   bool            `json:"told"` // the debtor's node
}

// SettleDebt records such a payment.
var SettleDebt = Op[MoneyRequest, *SettledDebt]{"settle", func(ctx context.Context, s *Session, r MoneyRequest) (*SettledDebt, error) {
	key, err := s.counterparty(r.With)
	if err != nil {
		return nil, err
	}
	told, err := s.Node.Wallet().Settle(ctx, key, r.Amount)
	if err != nil {
		return nil, err
	}
	books, err := s.Node.Wallet().Books(key)
	return &SettledDebt{key, s.who(key).Name, r.Amount, -books.AsProvider.Balance, told}, err
}}

// A StatementWith is this node's books and another's.
type StatementWith struct {
	With protocol.Key `json:"with"`
	Name string       `json:"name,omitempty"`
	pay.Statement
}

// Statement asks another node for its books, and compares them with this one's.
var Statement = Op[MoneyRequest, *StatementWith]{"statement", func(ctx context.Context, s *Session, r MoneyRequest) (*StatementWith, error) {
	key, err := s.counterparty(r.With)
	if err != nil {
		return nil, err
	}
	statement, err := s.Node.Wallet().Statement(ctx, key)
	if err != nil {
		return nil, err
	}
	return &StatementWith{key, s.who(key).Name, *statement}, nil
}}
