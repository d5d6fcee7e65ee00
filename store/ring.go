package store

import (
	"cmp"
	"strings"
)

// A ringSpan is the numbers that a ring holds. They start at 1.
type ringSpan struct{ oldest, newest int64 }

// AppendToRing adds a row that others can cause at no cost. Of the rows in the
// named ring, only the newest size are kept.
func (l *Ledger) AppendToRing(tx *Tx, e EncodedRow, ring string, size int64) error {
	prefix := ringPrefix + ring + "\x00"
	span := l.rings[ring]
	if span == nil {
		oldest, err := firstNumber(tx, Range{Prefix: prefix})
		newest, err2 := firstNumber(tx, Range{Prefix: prefix, Reverse: true})
		if err := cmp.Or(err, err2); err != nil {
			return err
		}
		span = &ringSpan{max(oldest, 1), newest}
		l.rings[ring] = span
	}
	tx.undo = append(tx.undo, func() { delete(l.rings, ring) })

	for span.newest++; span.newest-span.oldest >= max(size, 1); span.oldest++ {
		oldest := prefix + Number(span.oldest)
		value, _, err := tx.Get(oldest)
		if err != nil {
			return err
		}
		place, rest, _ := strings.Cut(string(value), " ")
		id, label, _ := strings.Cut(rest, " ") // an earlier version wrote none, and its stays in the index
		tx.Delete(byParty.key(label, place))
		tx.Delete(rowPrefix + place)
		tx.Delete(idPrefix + id)
		tx.Delete(oldest)
	}
	l.Append(tx, e)
	tx.Put(prefix+Number(span.newest), []byte(Number(e.row.Place)+" "+string(e.row.ID)+" "+LabelOf(e.row.With)))
	return nil
}
