package reputation

import (
	"maps"

	"github.com/souk/souk/protocol"
)

// A Verdict is what choosing a provider needs to know of it.
type Verdict struct {
	Standing    float64
	Calls       Calls // the viewer's own
	Untried     bool  // the viewer has not called it, and no rating of it counts
	InDisrepute bool  // it stands lower than a provider that nobody has rated
}

// A Table is what a policy made of a view. It never changes, and is read in constant time.
type Table struct {
	of         map[protocol.Key]judged
	unrated    judged
	callWeight float64
}

type judged struct {
	standing float64
	own      float64 // the viewer's term in it
	counted  bool    // some rating did
}

// Tabulate judges providers, which with none named are all that have been rated.
func Tabulate(policy Policy, v *View, providers ...protocol.Key) *Table {
	return tabulate(policy, v, providers, func(Term) {})
}

func tabulate(policy Policy, v *View, providers []protocol.Key, explain func(Term)) *Table {
	judge := policy.Judge(v)
	t := &Table{of: map[protocol.Key]judged{}, callWeight: policy.CallWeight()}
	t.unrated.standing = judge(protocol.Key{}, func(Term) {})
	var j judged
	note := func(term Term) {
		if j.counted = j.counted || term.Count > 0; term.Rater == v.Viewer() {
			j.own = term.Weight
		}
		explain(term)
	}
	enter := func(provider protocol.Key) bool {
		if j = (judged{}); v.evidence.subjects[provider] != nil {
			if j.standing = judge(provider, note); j != t.unrated {
				t.of[provider] = j
			}
		}
		return true
	}
	if len(providers) == 0 {
		v.Providers()(enter)
	}
	for _, provider := range providers {
		enter(provider)
	}
	return t
}

// with returns a copy in which one provider is as a later table has it.
func (t *Table) with(provider protocol.Key, later *Table) *Table {
	merged := &Table{maps.Clone(t.of), t.unrated, t.callWeight}
	delete(merged.of, provider)
	maps.Copy(merged.of, later.of)
	return merged
}

// Verdict joins a provider's ratings with the viewer's experience of it, as of now.
func (t *Table) Verdict(provider protocol.Key, e Experience, now int64) Verdict {
	j, rated := t.of[provider]
	if !rated {
		j = t.unrated
	}
	standing := j.standing + t.callsTerm(j.own, e, now)
	return Verdict{
		Standing: standing, Calls: e.Calls,
		Untried: !j.counted && e.Calls == Calls{}, InDisrepute: standing < t.unrated.standing,
	}
}

// callsTerm returns what the viewer's calls add to its own term, which they cannot
// take past an opinion of -1 or 1.
func (t *Table) callsTerm(own float64, e Experience, now int64) float64 {
	w := t.callWeight
	if impression := e.impression(now); impression != 0 && w > 0 {
		return min(max(w*impression, -w-own), w-own)
	}
	return 0
}
