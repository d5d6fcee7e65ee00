package reputation

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
)

// A Standing is how far the viewer can rely on a provider, and why.
type Standing struct {
	Standing float64  `json:"standing"` // between -1 and 1; the sum of the weights
	Ratings  int      `json:"ratings"`  // all that are held of the provider
	Because  []Reason `json:"because"`  // the largest first, for or against

	// Uncounted is how many ratings counted for nothing. Voiceless of them are by
	// keys with no voice or by the provider; the rest are too old or wait for their date.
	Uncounted int `json:"uncounted"`
	Voiceless int `json:"voiceless"`

	Calls Calls `json:"calls"` // the viewer's own
}

// A Reason is one key's part in a standing.
type Reason struct {
	Rater   protocol.Key `json:"rater"`
	Name    string       `json:"name,omitempty"`
	Own     bool         `json:"own,omitzero"` // the rater is the viewer
	Weight  float64      `json:"weight"`       // Voice times Opinion
	Voice   float64      `json:"voice"`
	Opinion float64      `json:"opinion"`
	Count   int          `json:"count"`          // of its ratings that counted
	Score   int          `json:"score,omitzero"` // of the latest of those
	Tags    []string     `json:"tags,omitempty"`
}

// A tally is what the ratings of a provider came to at one time. All of them
// fade alike, so it serves until one that counts is added, removed or falls due.
type tally struct {
	circle    *circle // that gave the voice; nil if the tally is out of date
	at, until int64
	own       float64 // the viewer's opinion, by its ratings alone
	others    float64 // the sum of everyone else's weights
}

func (t *tally) forget(rater protocol.Key) {
	if t.circle != nil && t.circle.voice[rater] > 0 {
		t.circle = nil
	}
}

// heard yields the ratings of a provider by each key that has a voice, but itself.
func (b *Book) heard(provider protocol.Key, c *circle) iter.Seq2[protocol.Key, *history] {
	return func(yield func(protocol.Key, *history) bool) {
		s := b.ratings.subjects[provider]
		if s == nil {
			return
		}
		visit := func(rater protocol.Key) bool {
			h := s.raters[rater]
			return h == nil || rater == provider || c.voice[rater] == 0 || yield(rater, h)
		}
		// By the shorter list, so that a crowd of strangers costs nothing.
		raters := maps.Keys(c.voice)
		if len(s.raters) < len(c.voice) {
			raters = maps.Keys(s.raters)
		}
		raters(visit)
	}
}

func (b *Book) count(provider protocol.Key, c *circle, now int64) tally {
	t := tally{circle: c, at: now, until: math.MaxInt64}
	// Summed in order, since equal ratings must give equal standings to the last bit.
	var weights []float64
	for rater, h := range b.heard(provider, c) {
		o := h.opinion(now, rater == b.self)
		t.until = min(t.until, o.until)
		if rater == b.self {
			t.own = o.value
		} else {
			weights = append(weights, c.voice[rater]*o.value)
		}
	}
	slices.Sort(weights)
	for _, weight := range weights {
		t.others += weight
	}
	return t
}

// weigh returns a provider's standing and the viewer's own opinion. It needs b.mu.
func (b *Book) weigh(provider protocol.Key, c *circle, now int64) (standing, own float64) {
	if s := b.ratings.subjects[provider]; s != nil {
		t := &s.tally
		if t.circle != c || now < t.at || now >= t.until {
			*t = b.count(provider, c, now)
		}
		left := fade(now - t.at)
		standing, own = left*t.others, left*t.own
	}
	own = min(max(own+b.calls.of[provider].impression(now), -1), 1)
	return standing + kept*own, own
}

// Score returns the standing of a provider alone. It is quick enough for every call.
func (b *Book) Score(provider protocol.Key) float64 {
	c, now := b.circle.Load(), time.Now().Unix()
	b.mu.Lock()
	defer b.mu.Unlock()
	standing, _ := b.weigh(provider, c, now)
	return standing
}

// Standing returns the standing of a provider, with its explanation.
func (b *Book) Standing(provider protocol.Key) Standing {
	c, now := b.circle.Load(), time.Now().Unix()
	b.mu.Lock()
	st := Standing{Because: []Reason{}, Calls: b.calls.of[provider].Calls}
	if s := b.ratings.subjects[provider]; s != nil {
		st.Ratings, st.Uncounted, st.Voiceless = s.calls, s.calls, s.calls
	}
	opinions := map[protocol.Key]opinion{}
	for rater, h := range b.heard(provider, c) {
		o := h.opinion(now, rater == b.self)
		st.Uncounted -= o.counted
		st.Voiceless -= h.calls
		opinions[rater] = o
	}
	own := opinions[b.self]
	st.Standing, own.value = b.weigh(provider, c, now)
	opinions[b.self] = own
	b.mu.Unlock()

	for rater, o := range opinions {
		r := Reason{Rater: rater, Name: c.trusted[rater], Own: rater == b.self, Voice: c.voice[rater], Opinion: o.value, Count: o.counted}
		r.Weight = r.Voice * r.Opinion
		if r.Count > 0 {
			r.Score, r.Tags = o.latest.score(), o.latest.tags()
		}
		if r.Count > 0 || r.Weight != 0 {
			st.Because = append(st.Because, r)
		}
	}
	slices.SortFunc(st.Because, func(a, b Reason) int {
		return cmp.Or(cmp.Compare(math.Abs(b.Weight), math.Abs(a.Weight)), a.Rater.Compare(b.Rater))
	})
	return st
}
