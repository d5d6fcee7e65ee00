package discovery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// searchTimeout ends a search with what it has, whatever peers do.
const searchTimeout = 15 * time.Second

// Find returns the tools that match plain words, the best first: an exact name,
// then the better match, then the better standing. An empty query lists every tool
// of the node and its connected peers. Each provider listed has just answered.
func (d *Discovery) Find(ctx context.Context, text string) ([]Listing, error) {
	if len(text) > maxQuery {
		return nil, protocol.TooLarge.Errorf("a query of %d bytes is over the limit of %d", len(text), maxQuery)
	}
	listings := d.search(ctx, parseQuery(text), nil)
	if err := ctx.Err(); err != nil && len(listings) == 0 {
		return nil, protocol.ProblemOf(err)
	}
	return listings, nil
}

// Lookup searches the network for providers of exactly this name, and returns them
// by standing. It returns as soon as one satisfies enough, which may be nil.
func (d *Discovery) Lookup(ctx context.Context, name string, enough func(Listing) bool) []Listing {
	if folded := tool.Fold(name); folded != "" {
		return d.search(ctx, query{name: folded}, enough)
	}
	return nil
}

func (d *Discovery) search(ctx context.Context, q query, enough func(Listing) bool) []Listing {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	d.listOwn()
	since := d.links.now()
	var hits []hit
	d.persist(ctx, func(r *round) bool {
		s := newSearch(r, q, since, enough)
		r.run(ctx, s.sufficient)
		hits = d.rank(q, d.catalogue.since(since))
		return len(hits) > 0 && (enough == nil || s.satisfied)
	})
	listings := make([]Listing, len(hits))
	for i, h := range hits {
		listings[i] = h.listing(h.tool)
		listings[i].Standing = h.standing
	}
	return listings
}

// rank returns the tools of entries that match, the best first.
func (d *Discovery) rank(q query, entries []*entry) []hit {
	hits := d.weigh(q, entries)
	slices.SortFunc(hits, better)
	return hits
}

// weigh returns the tools of entries that match, with their standing. Those of one
// provider stand together.
func (d *Discovery) weigh(q query, entries []*entry) []hit {
	hits := q.match(entries)
	for i := range hits {
		if i > 0 && hits[i].entry == hits[i-1].entry {
			hits[i].standing = hits[i-1].standing
		} else {
			hits[i].standing = d.config.Standing(hits[i].provider)
		}
	}
	return hits
}

// bestKnown returns up to n providers in the catalogue that match, the best first.
func (d *Discovery) bestKnown(q query, n int) []protocol.Key {
	var best []hit
	for _, h := range d.weigh(q, d.catalogue.since(0)) {
		if last := len(best) - 1; last < 0 || best[last].entry != h.entry {
			best = append(best, h)
		} else if better(h, best[last]) < 0 {
			best[last] = h
		}
	}
	slices.SortFunc(best, better)
	keys := make([]protocol.Key, min(len(best), n))
	for i := range keys {
		keys[i] = best[i].provider
	}
	return keys
}

// bestContacts returns up to n trusted keys, those of best standing first.
func (d *Discovery) bestContacts(n int) []protocol.Key {
	keys, standing := slices.Clone(d.config.Contacts()), map[protocol.Key]float64{}
	for _, key := range keys {
		standing[key] = d.config.Standing(key)
	}
	slices.SortStableFunc(keys, func(a, b protocol.Key) int { return cmp.Compare(standing[b], standing[a]) })
	return keys[:min(len(keys), n)]
}
