package pay

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const (
	entryPrefix = "/pay/entry/" // number: Entry
	totalPrefix = "/pay/total/" // account: millisatoshi, unless 0
	sumPrefix   = "/pay/sum/"   // a peer's account/reason: the part of its total that came by that reason
	countKey    = "/pay/entries"
)

// An Account is where money is, or has come from or gone to. All accounts sum to zero. One
// that is above zero is money that the node has or is owed, or that it has used up.
type Account string

// The accounts of the world outside.
const (
	Spent   Account = "spent"   // on calls
	Earned  Account = "earned"  // by calls
	Fees    Account = "fees"    // of mints and of Lightning
	Outside Account = "outside" // what the operator brought in or took out
	Lost    Account = "lost"    // such as ecash that was spent elsewhere
)

// Two nodes have two accounts with each other, and each node has its own record of both.
const (
	atPrefix  = "at/"
	forPrefix = "for/"
)

// At is this node's account at a provider.
func At(provider protocol.Key) Account { return Account(atPrefix + provider.String()) }

// For is the account that this node keeps for a consumer.
func For(consumer protocol.Key) Account { return Account(forPrefix + consumer.String()) }

// Peer returns the other node of an account made by At or For.
func (a Account) Peer() (_ protocol.Key, ok bool) {
	if !a.isPeers() {
		return protocol.Key{}, false
	}
	_, text, _ := strings.Cut(string(a), "/")
	key, err := protocol.ParseKey(text)
	return key, err == nil
}

func (a Account) isPeers() bool {
	return strings.HasPrefix(string(a), atPrefix) || strings.HasPrefix(string(a), forPrefix)
}

// A Reason is why money moved. Rails may have more.
type Reason string

// The last two move nothing: they say how a call ended that has no receipt to go by.
const (
	Call       Reason = "call"
	TopUp      Reason = "top-up"
	Withdrawal Reason = "withdrawal"
	Settled    Reason = "settled" // a debt was paid some other way
	Fee        Reason = "fee"
	Received   Reason = "received"
	Void       Reason = "void"     // it was cut short, and nothing is charged
	Disputed   Reason = "disputed" // its receipt was refused
)

// An Entry is one movement: it takes an amount from one account, and adds it to another.
type Entry struct {
	Time   time.Time       `json:"time"`
	From   Account         `json:"from"`
	To     Account         `json:"to"`
	Amount protocol.Amount `json:"amount"`
	Why    Reason          `json:"why"`
	Ref    string          `json:"ref,omitempty"` // a settlement's id, or a payment's
}

// Move journals a movement, as of now. One of no amount is left out, and one of less
// than none goes the other way.
func Move(tx *store.Tx, e Entry) error {
	if e.Amount < 0 {
		e.From, e.To, e.Amount = e.To, e.From, -e.Amount
	}
	if e.Amount == 0 {
		return nil
	}
	for _, side := range []struct {
		account Account
		change  protocol.Amount
	}{{e.From, -e.Amount}, {e.To, e.Amount}} {
		if err := add(tx, totalPrefix+string(side.account), side.change); err != nil {
			return err
		}
		if e.Why != Call && side.account.isPeers() {
			if err := add(tx, sumKey(side.account, e.Why), side.change); err != nil {
				return err
			}
		}
	}
	return note(tx, e)
}

func sumKey(a Account, why Reason) string { return sumPrefix + string(a) + "/" + string(why) }

func note(tx *store.Tx, e Entry) error {
	number, err := tx.Next(countKey)
	if e.Time = time.Now(); err != nil {
		return err
	}
	name := store.Number(number)
	for _, label := range e.labels() {
		journalIndex.Add(tx, label, name)
	}
	return tx.Save(entryPrefix+name, &e)
}

// journalIndex leads to the entries of each second, and to those of each peer.
var journalIndex = store.Index{Records: entryPrefix, Prefix: "/pay/index/", Labels: func(item store.Item) ([]string, error) {
	var e Entry
	err := item.Decode(&e)
	return e.labels(), err
}}

// secondMark starts the label of a second, and no key's.
const secondMark = "@"

func secondOf(t time.Time) string { return secondMark + store.Number(max(0, t.Unix())) }

func (e *Entry) labels() []string {
	labels := []string{secondOf(e.Time)}
	for _, account := range []Account{e.From, e.To} {
		if peer, ok := account.Peer(); ok {
			labels = append(labels, store.LabelOf(peer))
		}
	}
	return labels
}

// IndexJournal takes in the entries that an earlier version wrote. Call it before any money moves.
func IndexJournal(st *store.Store) error { return journalIndex.CatchUp(st) }

func add(tx *store.Tx, key string, change protocol.Amount) error {
	total, err := load(tx, key)
	switch total += change; {
	case err != nil:
		return err
	case max(change, -change, total, -total) > protocol.MaxAmount:
		return protocol.TooLarge.Errorf("an account would hold more than all bitcoin")
	case total == 0:
		tx.Delete(key)
	default:
		tx.Put(key, strconv.AppendInt(nil, int64(total), 10))
	}
	return nil
}

func load(r store.Reader, key string) (protocol.Amount, error) {
	digits, found, err := r.Get(key)
	if !found {
		return 0, err
	}
	return parseTotal(store.Item{Name: key, Value: digits})
}

func parseTotal(item store.Item) (protocol.Amount, error) {
	total, err := strconv.ParseInt(string(item.Value), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the stored record %q is damaged: %w", item.Name, err)
	}
	return protocol.Amount(total), nil
}

// Total returns what an account holds.
func Total(r store.Reader, a Account) (protocol.Amount, error) { return load(r, totalPrefix+string(a)) }

// Totals returns every account that is not at zero, as of one moment.
func (w *Wallet) Totals() (map[Account]protocol.Amount, error) {
	totals := map[Account]protocol.Amount{}
	for item, err := range w.store.Scan(store.Range{Prefix: totalPrefix}) {
		if err == nil {
			totals[Account(item.Name)], err = parseTotal(item)
		}
		if err != nil {
			return nil, err
		}
	}
	return totals, nil
}

// Entries yields the journal, oldest first.
func (w *Wallet) Entries() iter.Seq2[*Entry, error] {
	return w.EntriesSince(time.Time{}, protocol.Key{})
}

// EntriesSince is Entries from a time on, and of one peer's accounts unless that is the zero
// key. It reads none that are another's, or from before the first that is late enough.
func (w *Wallet) EntriesSince(since time.Time, peer protocol.Key) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		var from string
		if !since.IsZero() {
			var err error
			if from, err = journalIndex.First(w.store, secondMark, secondOf(since)); err != nil {
				yield(nil, err)
			}
			if from == "" {
				return
			}
		}
		items, accounts := w.store.Scan(store.Range{Prefix: entryPrefix, From: from}), []Account{At(peer), For(peer)}
		if !peer.IsZero() {
			items = journalIndex.Scan(w.store, store.LabelOf(peer), from)
		}
		for item, err := range items {
			e := new(Entry)
			if err == nil {
				err = item.Decode(e)
			}
			if err == nil && (e.Time.Before(since) || !peer.IsZero() && !slices.Contains(accounts, e.From) && !slices.Contains(accounts, e.To)) {
				continue
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// A Balance is an amount that may be less than none.
type Balance protocol.Amount

func (b Balance) String() string { return protocol.Amount(b).String() }

// MarshalText writes String.
func (b Balance) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText reads a decimal number of sat, perhaps after a minus.
func (b *Balance) UnmarshalText(text []byte) error {
	digits, negative := strings.CutPrefix(string(text), "-")
	amount, err := protocol.ParseAmount(digits, "sat")
	if *b = Balance(amount); negative {
		*b = -*b
	}
	return err
}
