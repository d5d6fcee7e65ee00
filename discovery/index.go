package discovery

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const (
	maxPostings   = 128 << 10 // of one provider, shared equally among its tools
	maxQuery      = 1024      // bytes
	maxQueryWords = 32
	minPrefix     = 2 // bytes
)

// What a word weighs in each place. A mere prefix of it weighs half.
const (
	inAbout = 2
	inType  = 4
	inName  = 6
)

// weightedWords yields a tool's words, the weightiest first.
func weightedWords(c *ahp.Capability) iter.Seq2[string, uint8] {
	return func(yield func(string, uint8) bool) {
		all := func(words iter.Seq[string], weight uint8) bool {
			for word := range words {
				if !yield(word, weight) {
					return false
				}
			}
			return true
		}
		_ = all(slices.Values(nameWords(c.Name)), inName) &&
			all(slices.Values(nameWords(c.Type)), inType) &&
			all(tellingWords(c.About), inAbout)
	}
}

// An index leads from words and their stems to one provider's tools. It is sorted
// by term, so that the terms with a prefix stand together.
type index []indexTerm

type indexTerm struct {
	term     string
	postings []posting
}

type posting struct {
	tool   uint16
	weight uint8
}

func newIndex(tools []ahp.Capability) index {
	terms, stems := map[string][]posting{}, map[string]string{}
	for i := range tools {
		room := maxPostings / len(tools)
		add := func(term string, weight uint8) {
			list := terms[term]
			if room > 0 && (len(list) == 0 || int(list[len(list)-1].tool) != i) {
				terms[term] = append(list, posting{uint16(i), weight})
				room--
			}
		}
		for word, weight := range weightedWords(&tools[i]) {
			if room == 0 {
				break
			}
			if stems[word] == "" {
				stems[word] = stem(word)
			}
			add(word, weight)
			add(stems[word], weight)
			// One Han character can be a word. The first of a pair is found as a prefix.
			if last, _ := utf8.DecodeLastRuneInString(word); unicode.Is(unicode.Han, last) {
				add(string(last), weight/2)
			}
		}
	}
	x := make(index, 0, len(terms))
	for _, term := range slices.Sorted(maps.Keys(terms)) {
		x = append(x, indexTerm{strings.Clone(term), terms[term]})
	}
	return x
}

// size is about the bytes that the index holds.
func (x index) size() (bytes int) {
	for _, t := range x {
		bytes += 48 + len(t.term) + 4*cap(t.postings)
	}
	return bytes
}

// weigh raises weights[i] to what word weighs in tool i.
func (x index) weigh(word queryWord, weights []uint8) {
	raise := func(t indexTerm, divisor uint8) {
		for _, p := range t.postings {
			weights[p.tool] = max(weights[p.tool], p.weight/divisor)
		}
	}
	compare := func(t indexTerm, term string) int { return strings.Compare(t.term, term) }
	if i, found := slices.BinarySearchFunc(x, word.stem, compare); found {
		raise(x[i], 1)
	}
	if len(word.text) >= minPrefix {
		i, _ := slices.BinarySearchFunc(x, word.text, compare)
		for ; i < len(x) && strings.HasPrefix(x[i].term, word.text); i++ {
			raise(x[i], 2)
		}
	}
}

// A query is what someone typed. The zero query matches every tool.
type query struct {
	name  string // the whole of it, folded
	words []queryWord
}

type queryWord struct{ text, stem string }

func parseQuery(text string) query {
	q := query{name: tool.Fold(text)}
	typed := slices.Collect(tellingWords(text))
	if len(typed) == 0 {
		typed = slices.Collect(words(text))
	}
	for _, word := range typed {
		w := queryWord{word, stem(word)}
		if len(q.words) < maxQueryWords && !slices.ContainsFunc(q.words, func(o queryWord) bool { return o.stem == w.stem }) {
			q.words = append(q.words, w)
		}
	}
	return q
}

// A hit is a tool that matches a query.
type hit struct {
	*entry
	tool     int
	exact    bool    // the query is its name
	words    int     // how many of the query's words it has
	score    float64 // where it has them, and how rare they are
	standing float64
}

// match returns the tools of entries that match, in no order and with no standing.
func (q query) match(entries []*entry) []hit {
	total := 0
	for _, e := range entries {
		total += len(e.tools)
	}
	weights, counts, scores := make([]uint8, total), make([]uint8, total), make([]float64, total)
	for _, word := range q.words {
		clear(weights)
		rest := weights
		for _, e := range entries {
			e.index().weigh(word, rest)
			rest = rest[len(e.tools):]
		}
		having := 0
		for _, weight := range weights {
			having += int(min(weight, 1))
		}
		rarity := math.Log1p(float64(total) / float64(having+1))
		for i, weight := range weights {
			counts[i] += min(weight, 1)
			scores[i] += float64(weight) * rarity
		}
	}
	var hits []hit
	at := 0
	for _, e := range entries {
		for i, name := range e.names {
			if exact := name == q.name; exact {
				hits = append(hits, hit{entry: e, tool: i, exact: true}) // among these, standing alone decides
			} else if counts[at] > 0 || q.name == "" {
				hits = append(hits, hit{entry: e, tool: i, words: int(counts[at]), score: scores[at]})
			}
			at++
		}
	}
	return hits
}

// better orders hits, the best first.
func better(a, b hit) int {
	switch {
	case a.exact && !b.exact:
		return -1
	case b.exact && !a.exact:
		return 1
	}
	if order := cmp.Or(cmp.Compare(b.words, a.words), cmp.Compare(b.score, a.score), cmp.Compare(b.standing, a.standing)); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.names[a.tool], b.names[b.tool]), a.provider.Compare(b.provider))
}
