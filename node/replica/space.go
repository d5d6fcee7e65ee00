package replica

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/souk/souk/protocol"
)

// An entry is what memory holds of a record.
type entry struct {
	id      digest
	author  protocol.Key
	slot    digest // of the author and Record.Slot
	version int64
	arrival int64 // counts up
	summary string
}

// byAge puts first the entry that would be replaced, or evicted, first.
func byAge(a, b *entry) int {
	if a.version != b.version {
		return cmp.Compare(a.version, b.version)
	}
	return b.id.compare(a.id)
}

func byArrival(a, b *entry) int { return cmp.Compare(a.arrival, b.arrival) }

// A space decides which of other people's records a set has room for. Strangers
// and authors with a voice have a part each, and never compete.
type space struct {
	Limits
	isFavoured func(protocol.Key) bool

	shelves   map[protocol.Key]*shelf
	favoured  fullestFirst
	used      int      // by the favoured
	strangers []*entry // by arrival
}

// A shelf is the records of one author.
type shelf struct {
	entries  []*entry // by age
	favoured bool
	place    int // in space.favoured
}

func (s *space) add(e *entry) {
	sh := s.shelves[e.author]
	if sh == nil {
		sh = &shelf{favoured: s.isFavoured(e.author)}
		s.shelves[e.author] = sh
		if sh.favoured {
			heap.Push(&s.favoured, sh)
		}
	}
	sh.entries = insertSorted(sh.entries, e, byAge)
	if sh.favoured {
		s.used++
		heap.Fix(&s.favoured, sh.place)
	} else {
		s.strangers = insertSorted(s.strangers, e, byArrival)
	}
}

func (s *space) remove(e *entry) {
	sh := s.shelves[e.author]
	sh.entries = deleteSorted(sh.entries, e, byAge)
	if sh.favoured {
		s.used--
		heap.Fix(&s.favoured, sh.place)
	} else {
		s.strangers = deleteSorted(s.strangers, e, byArrival)
	}
	if len(sh.entries) == 0 {
		delete(s.shelves, e.author)
		if sh.favoured {
			heap.Remove(&s.favoured, sh.place)
		}
	}
}

// excess returns the entry to evict after one by author was added, or nil.
func (s *space) excess(author protocol.Key) *entry {
	sh := s.shelves[author]
	switch {
	case sh == nil:
		return nil
	case sh.favoured && len(sh.entries) > s.PerFavoured, !sh.favoured && len(sh.entries) > s.PerStranger:
		return sh.entries[0]
	case s.used > s.Favoured:
		return s.favoured[0].entries[0]
	case len(s.strangers) > s.Strangers:
		// The half that came first stays, so a flood cannot flush it. The other
		// half turns over, so a flood cannot shut out whoever comes after it.
		return s.strangers[s.Strangers/2]
	}
	return nil
}

// hasRoom reports whether an entry would fit without another being evicted.
func (s *space) hasRoom(e *entry) bool {
	s.add(e)
	defer s.remove(e)
	if sh := s.shelves[e.author]; sh.favoured {
		return len(sh.entries) <= s.PerFavoured && s.used <= s.Favoured
	}
	return s.excess(e.author) == nil
}

// misplaced returns the entries whose authors have gained or lost their voice.
func (s *space) misplaced() (entries []*entry) {
	for author, sh := range s.shelves {
		if sh.favoured != s.isFavoured(author) {
			entries = append(entries, sh.entries...)
		}
	}
	return entries
}

func insertSorted(entries []*entry, e *entry, order func(a, b *entry) int) []*entry {
	i, _ := slices.BinarySearchFunc(entries, e, order)
	return slices.Insert(entries, i, e)
}

func deleteSorted(entries []*entry, e *entry, order func(a, b *entry) int) []*entry {
	i, _ := slices.BinarySearchFunc(entries, e, order)
	return slices.Delete(entries, i, i+1)
}

// fullestFirst implements heap.Interface.
type fullestFirst []*shelf

func (h fullestFirst) Len() int           { return len(h) }
func (h fullestFirst) Less(i, j int) bool { return len(h[i].entries) > len(h[j].entries) }

func (h fullestFirst) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *fullestFirst) Push(x any) {
	sh := x.(*shelf)
	sh.place, *h = len(*h), append(*h, sh)
}

func (h *fullestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
