package replay

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// A trace is what stays, for good and in a fixed space, of all that a Memory has taken. An id is
// forgotten once its date is stale, but a clock that is set back makes that date fresh again.
//
// The trace has the spans of dates whose ids are forgotten, and a Bloom filter of all that came.
// It refuses what is in both, so never anything while the clock runs forward. The spans alone
// would shut out every sender that follows this clock, as devices do, for as long as it was set
// back. The filter alone would fill up, and then refuse the present too.
type trace struct{ prefix string }

const (
	maxSpans = 16
	// The filter is 1 MiB. It mistakes 1 in 100 after 400,000 envelopes, and half after 5 million.
	filterRows, rowBytes = 1 << 14, 64
)

// A span holds the dates of some that were taken, in Unix milliseconds.
type span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Until int64 `json:"until,omitzero"` // the uptime in milliseconds until which their ids are kept; then 0
}

// add notes an id that is kept until some uptime, unless it may have come before with this date.
func (t trace) add(tx *store.Tx, id string, date time.Time, uptime, until time.Duration) error {
	spans, _, err := store.Load[[]span](tx, t.prefix+"spans")
	if err != nil {
		return err
	}
	at, doubtful := date.UnixMilli(), false
	for i := range spans {
		s := &spans[i]
		if s.Until <= uptime.Milliseconds() {
			s.Until = 0 // for good: a crash sets the uptime back, and brings no id back
			doubtful = doubtful || s.First <= at && at <= s.Last
		}
	}
	if marked, err := t.mark(tx, protocol.Derive("replay trace", id, strconv.FormatInt(at, 10))); err != nil {
		return err
	} else if marked && doubtful {
		return protocol.Expired.Errorf("the receiver's clock has been set back, and what is dated %s may be a replay from before that",
			date.UTC().Format(time.DateTime+" UTC")).WithHint("sign it afresh and send it again")
	}
	return tx.Save(t.prefix+"spans", join(append(spans, span{at, at, until.Milliseconds()})))
}

// mark adds a hash to the filter, and reports whether that seemed to have it.
func (t trace) mark(tx *store.Tx, h protocol.Hash) (marked bool, _ error) {
	number := func(i, below int) int { return int(binary.BigEndian.Uint16(h[2*i:])) % below }
	key := t.prefix + store.Number(int64(number(0, filterRows)))
	stored, _, err := tx.Get(key)
	if err != nil {
		return false, err
	}
	row := make([]byte, rowBytes)
	copy(row, stored)
	for _, bit := range []int{number(1, 8*rowBytes), number(2, 8*rowBytes)} {
		row[bit/8] |= 1 << (bit % 8)
	}
	tx.Put(key, row)
	return slices.Equal(row, stored), nil
}

// join keeps the spans few, by joining the nearest of those that are forgotten together. So the
// wide gap stays between the present and a time when the clock was years ahead.
func join(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.Until, b.Until), cmp.Compare(a.First, b.First)) })
	best, least := 0, int64(math.MaxInt64)
	for i := 1; i < len(spans); i++ {
		if gap := spans[i].First - spans[i-1].Last; spans[i].Until == spans[i-1].Until && gap < least {
			best, least = i, gap
		}
	}
	if len(spans) <= maxSpans || best == 0 {
		return spans
	}
	spans[best-1].Last = max(spans[best-1].Last, spans[best].Last)
	return slices.Delete(spans, best, best+1)
}
