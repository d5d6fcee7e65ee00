// Package deal keeps the prices that a node has agreed with others, and counts down what
// remains of each. Negotiation adds deals, and the call path reads them.
package deal

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

const (
	dealPrefix = "/deal/deal/" // id: Deal
	linePrefix = "/deal/line/" // role/peer/tool, a line feed, and its turn: Line
	counterKey = "/deal/count"
)

// A Deal is one that both nodes have signed.
type Deal struct {
	ID      string         `json:"id"`
	With    protocol.Key   `json:"with"`
	Role    store.Role     `json:"role"` // this node's in the calls: the buyer is their consumer
	Session string         `json:"session"`
	Starts  time.Time      `json:"starts"`
	Signed  jsontext.Value `json:"signed,omitzero"`
}

// A Line is the price of one tool under a deal.
type Line struct {
	Tool     string       `json:"tool"`
	Pricing  tool.Pricing `json:"pricing"`
	Quantity int64        `json:"quantity"` // of calls, or of the Pricing's Per
	Ends     time.Time    `json:"ends"`

	// The Book sets the rest.
	Deal string `json:"deal"`
	Key  string `json:"key"`
	Used int64  `json:"used,omitzero"` // calls, or single units
	// Closed says that the consumer has been told of the line's end. Lapsed says so of the end
	// of its term, and counts only while the clock is past that, since the clock may be wrong.
	Closed bool `json:"closed,omitzero"`
	Lapsed bool `json:"lapsed,omitzero"`
	// CutShort says that the provider ended the line while it was live by this node's count.
	CutShort bool `json:"cut_short,omitzero"`
}

// Left returns how many calls, or single units, have not been used.
func (l *Line) Left() int64 { return max(0, l.Pricing.Units(l.Quantity)-l.Used) }

// IsLive reports whether a call can be made on the line.
func (l *Line) IsLive(now time.Time) bool { return !l.Closed && l.Left() > 0 && now.Before(l.Ends) }

// A Status is a deal with its lines as they stand.
type Status struct {
	Deal
	Lines []Line `json:"lines"`
}

// A Book is a node's deals. It is safe for concurrent use.
type Book struct {
	store *store.Store
	peers sync.Map // the keys that may have a deal, so that others' calls read nothing
	sells sync.Map // those of them that may sell to this node

	holding sync.Mutex
	held    map[string]int64 // by a line's key
}

// Open loads the deals.
func Open(st *store.Store) (*Book, error) {
	b := &Book{store: st, held: map[string]int64{}}
	for d, err := range store.All[Deal](st, dealPrefix) {
		if err != nil {
			return nil, fmt.Errorf("load the deals: %w", err)
		}
		b.note(d)
	}
	return b, nil
}

func (b *Book) note(d *Deal) {
	if b.peers.Store(d.With, true); d.Role == store.Consumer {
		b.sells.Store(d.With, true)
	}
}

func linesOf(role store.Role, with protocol.Key, name string) string {
	return linePrefix + string(role) + "/" + with.String() + "/" + tool.Fold(name) + "\n"
}

// Add puts a deal into force. The same deal again changes nothing.
func (b *Book) Add(tx *store.Tx, d Deal, lines []Line) error {
	if _, known, err := tx.Get(dealPrefix + d.ID); known || err != nil {
		return err
	}
	number, err := tx.Next(counterKey)
	if err != nil {
		return err
	}
	b.note(&d)
	for i, l := range lines {
		// A tool's lines are used in order of key: the newest deal's first, and those as they were offered.
		l.Deal, l.Key = d.ID, linesOf(d.Role, d.With, l.Tool)+store.Number(protocol.MaxInteger-number)+store.Number(int64(i))
		if err := tx.Save(l.Key, l); err != nil {
			return err
		}
	}
	return tx.Save(dealPrefix+d.ID, d)
}

// List returns every deal, oldest first.
func (b *Book) List() ([]Status, error) {
	lines := map[string][]Line{}
	for l, err := range store.All[Line](b.store, linePrefix) {
		if err != nil {
			return nil, err
		}
		lines[l.Deal] = append(lines[l.Deal], *l)
	}
	all := []Status{}
	for d, err := range store.All[Deal](b.store, dealPrefix) {
		if err != nil {
			return nil, err
		}
		all = append(all, Status{*d, lines[d.ID]})
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Or(a.Starts.Compare(b.Starts), cmp.Compare(a.ID, b.ID)) })
	return all, nil
}
