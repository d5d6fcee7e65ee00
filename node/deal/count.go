package deal

import (
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// Lines returns the lines for a tool that are not closed, in the order in which calls use them.
func (b *Book) Lines(role store.Role, with protocol.Key, name string) (open []*Line, _ error) {
	if _, known := b.peers.Load(with); !known {
		return nil, nil
	}
	for l, err := range store.All[Line](b.store, linesOf(role, with, name)) {
		if err != nil {
			return nil, err
		} else if !l.Closed && (!l.Lapsed || time.Now().Before(l.Ends)) {
			open = append(open, l)
		}
	}
	return open, nil
}

// Vendors returns, in order of key, those from whom the node has bought a tool by a line that is live.
func (b *Book) Vendors(name string) (vendors []protocol.Key, _ error) {
	for with := range b.sells.Range {
		lines, err := b.Lines(store.Consumer, with.(protocol.Key), name)
		if err != nil {
			return nil, err
		} else if slices.ContainsFunc(lines, func(l *Line) bool { return l.IsLive(time.Now()) }) {
			vendors = append(vendors, with.(protocol.Key))
		}
	}
	slices.SortFunc(vendors, protocol.Key.Compare)
	return vendors, nil
}

// Terms returns the pricing of the next call on a line, of a tool that is listed so. A metered
// call may use as many units as at the list price, or what is left if that is less.
func (l *Line) Terms(listed tool.Pricing) tool.Pricing {
	terms := l.Pricing
	if terms.Per == "" {
		return terms
	} else if listed.Unit() != terms.Unit() {
		listed = terms
	}
	terms.Ceiling = terms.Charge(min(l.Left(), listed.Covers(listed.CeilingFor(-1, 0))), terms.Unit())
	return terms
}

// A Hold is a part of a line that a running call may use. It is kept in memory, and ends with the call.
type Hold struct {
	book  *Book
	key   string
	units int64
}

// Hold sets aside what a call with this ceiling can use of a line.
func (b *Book) Hold(tx *store.Tx, key string, ceiling protocol.Amount) (*Hold, error) {
	l, _, err := store.Load[Line](tx, key)
	if err != nil {
		return nil, err
	} else if l.Left() == 0 {
		return nil, l.ErrEnded()
	}
	units := int64(1)
	if l.Pricing.Per != "" {
		units = min(l.Left(), l.Pricing.Covers(ceiling))
	}
	b.holding.Lock()
	defer b.holding.Unlock()
	if b.held[key]+units > l.Left() {
		return nil, protocol.LimitReached("deal", time.Second, "what is left of the deal for %q is taken by calls under way", l.Tool)
	}
	b.held[key] += units
	return &Hold{b, key, units}, nil
}

// Capture counts what the call used, and releases the rest. h may be nil.
func (h *Hold) Capture(tx *store.Tx, used int64) error {
	if h == nil {
		return nil
	}
	defer h.Release()
	return Count(tx, h.key, used)
}

// Release ends a hold, if it has not ended. h may be nil.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.book.holding.Lock()
	defer h.book.holding.Unlock()
	if h.book.held[h.key] -= h.units; h.book.held[h.key] == 0 {
		delete(h.book.held, h.key)
	}
	h.units = 0
}

// Count takes what a call used from a line. It belongs in the update that records the call.
func Count(tx *store.Tx, key string, used int64) error {
	return change(tx, key, func(l *Line) { l.Used, l.Lapsed = l.Used+min(used, l.Left()), false })
}

// Close ends the node's use of lines: for good, unless it is only their term that is over by
// this clock. It is on disk when Close returns.
func (b *Book) Close(keys ...string) error {
	return b.changeAll(keys, func(l *Line) {
		l.CutShort = l.CutShort || l.IsLive(time.Now())
		l.Lapsed = l.Left() > 0 && !time.Now().Before(l.Ends)
		l.Closed = l.Closed || !l.Lapsed
	})
}

func (b *Book) changeAll(keys []string, edit func(*Line)) error {
	return b.store.Update(func(tx *store.Tx) error {
		for _, key := range keys {
			if err := change(tx, key, edit); err != nil {
				return err
			}
		}
		return nil
	})
}

// Waive gives up what is left of a deal in which the node buys, so that it pays the list price
// again. It takes any start of the deal's id that names no other, and returns the whole.
func (b *Book) Waive(id string) (string, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	found, err := b.List()
	found = slices.DeleteFunc(found, func(d Status) bool { return id == "" || !strings.HasPrefix(d.ID, id) })
	switch {
	case err != nil:
		return "", err
	case len(found) == 0:
		return "", protocol.NotFound.Errorf("there is no deal %.80q", id).WithHint("souk deals lists them")
	case len(found) > 1:
		return "", protocol.Malformed.Errorf("%d deals start with %q", len(found), id).WithHint("give more of the id")
	case found[0].Role != store.Consumer:
		return "", protocol.Forbidden.Errorf("only its buyer can waive a deal")
	}
	var keys []string
	for _, l := range found[0].Lines {
		keys = append(keys, l.Key)
	}
	return found[0].ID, b.changeAll(keys, func(l *Line) { l.Closed = true })
}

func change(tx *store.Tx, key string, edit func(*Line)) error {
	l, found, err := store.Load[Line](tx, key)
	if !found {
		return err
	}
	edit(&l)
	return tx.Save(key, l)
}

// ErrEnded says why a line that is not live is over.
func (l *Line) ErrEnded() *protocol.Problem {
	if l.Left() == 0 {
		return protocol.DealEnded.Errorf("the deal for %q has run out", l.Tool)
	}
	return protocol.DealEnded.Errorf("the term of the deal for %q ended on %s, and the clock says %s",
		l.Tool, l.Ends.UTC().Format(time.DateOnly), time.Now().UTC().Format(time.DateOnly))
}

// Refuse is ErrEnded for a provider, to a call of this date. A buyer takes DealEnded for good,
// so it does not get that while the two clocks plainly differ on whether the term is over.
func (l *Line) Refuse(dated time.Time) error {
	if l.Left() == 0 || l.Ends.Sub(dated) <= time.Hour {
		return l.ErrEnded()
	}
	return protocol.Mismatch.Errorf("%v, but the call is dated %s: it has waited too long, or one of the two clocks is wrong",
		l.ErrEnded(), dated.UTC().Format(time.RFC3339))
}
