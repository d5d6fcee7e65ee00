package reputation

import (
	"slices"

	"github.com/souk/souk/protocol"
)

// ratings is every rating held. A call may have several: the node's own is held
// by the book and by the replica, and a revision may be waiting for its date.
type ratings struct {
	subjects map[protocol.Key]*subject
	copies   map[callID]int
}

// A subject is the ratings of one provider.
type subject struct {
	raters map[protocol.Key]*history
	calls  int // how many were rated
	tally  tally
}

// A history is one key's ratings of one provider.
type history struct {
	ratings []rating // oldest first
	calls   int
}

func newRatings() ratings { return ratings{map[protocol.Key]*subject{}, map[callID]int{}} }

// history returns an empty one if there is none.
func (rs ratings) history(rater, provider protocol.Key) *history {
	if s := rs.subjects[provider]; s != nil && s.raters[rater] != nil {
		return s.raters[rater]
	}
	return new(history)
}

func (rs ratings) add(r rating) {
	h, s := rs.history(r.rater(), r.subject()), rs.subjects[r.subject()]
	if s == nil {
		s = &subject{raters: map[protocol.Key]*history{}}
		rs.subjects[r.subject()] = s
	}
	s.raters[r.rater()] = h
	i, _ := slices.BinarySearch(h.ratings, r)
	h.ratings = slices.Insert(h.ratings, i, r)
	if rs.copies[r.call()]++; rs.copies[r.call()] == 1 {
		h.calls++
		s.calls++
	}
	s.tally.forget(r.rater())
}

func (rs ratings) remove(r rating) {
	h, s := rs.history(r.rater(), r.subject()), rs.subjects[r.subject()]
	i, found := slices.BinarySearch(h.ratings, r)
	if !found {
		return
	}
	h.ratings = slices.Delete(h.ratings, i, i+1)
	if rs.copies[r.call()]--; rs.copies[r.call()] == 0 {
		delete(rs.copies, r.call())
		h.calls--
		s.calls--
	}
	s.tally.forget(r.rater())
	if h.calls == 0 {
		delete(s.raters, r.rater())
	}
	if s.calls == 0 {
		delete(rs.subjects, r.subject())
	}
}
