package discovery

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/souk/souk/protocol/tool"
)

const maxSuggestions = 3

// Suggest returns up to three known tool names that are close to a mistyped name
// or query, the closest first.
func (d *Discovery) Suggest(text string) []string {
	d.listOwn()
	return suggest(text, d.catalogue.since(0))
}

func suggest(text string, entries []*entry) []string {
	type suggestion struct {
		name     string
		distance int
	}
	q := parseQuery(clip(text, tool.MaxName))
	near := map[string]suggestion{}
	note := func(e *entry, i, distance int) {
		if old, seen := near[e.names[i]]; !seen || distance < old.distance {
			near[e.names[i]] = suggestion{e.tools[i].Name, distance}
		}
	}
	// A whole name that is close comes before a word of a name, and that before a
	// word of a description.
	const step = 2
	for _, e := range entries {
		for i, name := range e.names {
			if slips, ok := slipsBetween(q.name, name); ok {
				note(e, i, slips)
			} else if len(q.name) > minPrefix && strings.HasPrefix(name, q.name) {
				note(e, i, step)
			}
		}
		for _, word := range q.words[:min(len(q.words), maxWordWalks)] {
			for _, t := range e.index() {
				if slips, ok := slipsBetween(word.text, t.term); ok {
					for _, p := range t.postings {
						note(e, int(p.tool), slips+step*(2+inName-int(p.weight)))
					}
				}
			}
		}
	}
	var names []string
	for _, s := range slices.SortedFunc(maps.Values(near), func(a, b suggestion) int {
		return cmp.Or(a.distance-b.distance, strings.Compare(a.name, b.name))
	})[:min(len(near), maxSuggestions)] {
		names = append(names, s.name)
	}
	return names
}

// slipsBetween returns the edit distance, and whether it is small for what was typed.
func slipsBetween(typed, meant string) (int, bool) {
	length := utf8.RuneCountInString(typed)
	allowed := min((length+1)/3, 3)
	if gap := length - utf8.RuneCountInString(meant); max(gap, -gap) > allowed {
		return 0, false
	}
	slips := levenshtein.ComputeDistance(typed, meant)
	if slips == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(typed))), slices.Sorted(slices.Values([]rune(meant)))) {
		slips = 1 // two letters changed places
	}
	return slips, slips <= allowed
}
