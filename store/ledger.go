package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Role is the part that this node had in a call.
type Role string

// A node that calls its own tool has one row for it, as consumer.
const (
	Consumer Role = "consumer"
	Provider Role = "provider"
)

// A Row is the record of one answered call. It holds hashes, not content.
type Row struct {
	ID    ahp.ReceiptID `json:"id"`
	Time  time.Time     `json:"time"` // by this node's clock
	Role  Role          `json:"role"`
	With  protocol.Key  `json:"with,omitzero"` // the other party; zero for a caller over HTTP that gave no key
	Agent string        `json:"agent"`         // who made the call; empty for the operator
	// AgentID tells that agent from others that have had its name. Older rows have none.
	AgentID string `json:"agent_id,omitempty"`

	// Private says that the tool was not meant for the whole network that the row was written in.
	Private bool `json:"private,omitzero"`
	// Public says that the call's gateway listed the tool for anyone. Older rows do not say.
	Public bool `json:"public,omitzero"`
	// WithKey is the provider's encryption key at the time, which a rating names.
	WithKey ahp.EncryptKey `json:"with_key,omitzero"`

	// Both were verified before they were written, and are as they were signed. Another
	// kind of AHP server may give no settlement.
	Receipt    jsontext.Value `json:"receipt,omitzero"`
	Settlement jsontext.Value `json:"settlement,omitzero"`

	// Paid is set on the row of a call that could cost money, for OfCall to find it by.
	Paid ahp.SettlementID `json:"-"`
	// Place is where the row stands in the ledger; later rows have higher ones.
	Place int64 `json:"-"`
}

// The ledger's keys.
const (
	rowPrefix  = "/ledger/row/"  // place: Row
	idPrefix   = "/ledger/id/"   // receipt id: place
	paidPrefix = "/ledger/paid/" // settlement id: receipt id
	ringPrefix = "/ledger/ring/" // ring, a NUL and a number: place, receipt id and label
	lastKey    = "/ledger/last"  // receipt id of the operator's latest call
)

// byParty leads from the other party to its rows.
var byParty = Index{Records: rowPrefix, Prefix: "/ledger/with/", Labels: func(item Item) ([]string, error) {
	var row struct {
		With protocol.Key `json:"with"`
	}
	err := item.Decode(&row)
	return []string{LabelOf(row.With)}, err
}}

// A Ledger is the record of the calls that a node made and served.
type Ledger struct {
	store *Store

	// Guarded by the running transaction.
	place int64 // of the newest row
	rings map[string]*ringSpan
}

func openLedger(s *Store) (l *Ledger, err error) {
	l = &Ledger{store: s, rings: map[string]*ringSpan{}}
	if l.place, err = firstNumber(s, Range{Prefix: rowPrefix, Reverse: true}); err != nil {
		return nil, err
	}
	return l, byParty.CatchUp(s)
}

// firstNumber returns the Number that names the first item of a range, or 0.
func firstNumber(r Reader, in Range) (int64, error) {
	for item, err := range r.Scan(in) {
		if err != nil {
			return 0, err
		}
		return strconv.ParseInt(item.Name, 10, 64)
	}
	return 0, nil
}

// An EncodedRow is a row ready to append. Encoding is apart from appending so
// that it does not hold up other transactions.
type EncodedRow struct {
	row  *Row
	json []byte
}

// Encode prepares the row for Append.
func (r *Row) Encode() (EncodedRow, error) {
	if len(r.Receipt) == 0 {
		return EncodedRow{}, errors.New("a ledger row needs a receipt")
	}
	head := *r
	head.Receipt, head.Settlement = nil, nil
	raw, err := json.Marshal(&head)
	if err != nil {
		return EncodedRow{}, fmt.Errorf("encode a ledger row: %w", err)
	}
	// The two signed objects go in as they are: the encoder would parse them again.
	between := []byte(`,"settlement":`)
	if len(r.Settlement) == 0 {
		between = nil
	}
	return EncodedRow{r, slices.Concat(raw[:len(raw)-1], []byte(`,"receipt":`), r.Receipt, between, r.Settlement, []byte("}"))}, nil
}

// Append adds a row, for good.
func (l *Ledger) Append(tx *Tx, e EncodedRow) {
	// A place is the row's time, or just after the last if the clock went back.
	// So it keeps the order of writing, and no row stands before its own time.
	l.place = max(l.place+1, e.row.Time.UnixMicro())
	e.row.Place = l.place
	place := Number(l.place)
	tx.Put(rowPrefix+place, e.json)
	tx.Put(idPrefix+string(e.row.ID), []byte(place))
	byParty.Add(tx, LabelOf(e.row.With), place)
	if e.row.Paid != "" {
		tx.Put(paidPrefix+string(e.row.Paid), []byte(e.row.ID))
	}
	if e.row.Role == Consumer && e.row.Agent == "" {
		tx.Put(lastKey, []byte(e.row.ID))
	}
}

// Get returns the row of a receipt, or a NotFound problem.
func (l *Ledger) Get(id ahp.ReceiptID) (*Row, error) {
	place, found, err := l.store.Get(idPrefix + string(id))
	var value []byte
	if found {
		value, found, err = l.store.Get(rowPrefix + string(place))
	}
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, protocol.NotFound.Errorf("the ledger has no receipt %s", id)
	}
	return decodeRow(Item{Name: string(place), Value: value})
}

// OfCall returns the row of a paid call, or a NotFound problem.
func (l *Ledger) OfCall(call ahp.SettlementID) (*Row, error) {
	id, found, err := l.store.Get(paidPrefix + string(call))
	if !found {
		return nil, cmp.Or(err, error(protocol.NotFound))
	}
	return l.Get(ahp.ReceiptID(id))
}

// Last returns the row of the latest call that the operator made.
func (l *Ledger) Last() (*Row, error) {
	id, found, err := l.store.Get(lastKey)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, protocol.NotFound.Errorf("this node has made no call yet")
	}
	return l.Get(ahp.ReceiptID(id))
}

// A Filter picks rows. The zero value picks all.
type Filter struct {
	Since time.Time
	With  protocol.Key
	Agent string // only the calls that this agent made
	After int64  // the Place of the last row already seen
}

// Rows yields the rows that pass the filter, oldest first. It reads none that are too
// early, or another party's.
func (l *Ledger) Rows(f Filter) iter.Seq2[*Row, error] {
	return func(yield func(*Row, error) bool) {
		from := Number(max(0, f.After, f.Since.UnixMicro()))
		items := l.store.Scan(Range{Prefix: rowPrefix, From: from})
		if !f.With.IsZero() {
			items = byParty.Scan(l.store, LabelOf(f.With), from)
		}
		for item, err := range items {
			var row *Row
			if err == nil {
				row, err = decodeRow(item)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if row.Place <= f.After || row.Time.Before(f.Since) || !f.With.IsZero() && row.With != f.With || f.Agent != "" && row.Agent != f.Agent {
				continue
			}
			if !yield(row, nil) {
				return
			}
		}
	}
}

// Newest yields the rows that stand before a place, or all if it is 0, newest first.
func (l *Ledger) Newest(before int64) iter.Seq2[*Row, error] {
	in := Range{Prefix: rowPrefix, Reverse: true}
	if before > 0 {
		in.Before = Number(before)
	}
	return func(yield func(*Row, error) bool) {
		for item, err := range l.store.Scan(in) {
			var row *Row
			if err == nil {
				row, err = decodeRow(item)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

func decodeRow(item Item) (row *Row, err error) {
	row = new(Row)
	if row.Place, err = strconv.ParseInt(item.Name, 10, 64); err != nil {
		return nil, err
	}
	return row, item.Decode(row)
}
