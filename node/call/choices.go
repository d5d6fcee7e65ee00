package call

import (
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

const (
	choicePrefix = "/call/choice/" // folded name: choice
	maxServed    = 64              // providers remembered for one name
	searchEvery  = time.Minute     // at most, for better providers than those at hand
)

// A choice is who has served one name.
type choice struct {
	Usual  protocol.Key   `json:"usual,omitzero"` // who last got it as a bare name
	Served []protocol.Key `json:"served"`         // oldest first
}

// choices keeps each name's choice, with the busy ones in memory.
type choices struct {
	recent *lru.Cache[string, choice]
	paces  *lru.Cache[string, *pace]
}

// A pace is how a name has been called lately. It is not stored.
type pace struct {
	turns    atomic.Int64 // calls that strangers could have had
	searches *rate.Limiter
}

func newChoices() *choices {
	recent, _ := lru.New[string, choice](1024) // fails only for a size below 1
	paces, _ := lru.New[string, *pace](1024)
	return &choices{recent, paces}
}

func (c *choices) pace(name string) *pace {
	name = tool.Fold(name)
	p, known := c.paces.Get(name)
	if !known {
		p = &pace{searches: rate.NewLimiter(rate.Every(searchEvery), 1)}
		c.paces.Add(name, p)
	}
	return p
}

func (c *choices) nextTurn(name string) int64 { return c.pace(name).turns.Add(1) }

// searchIsDue reports whether to search for a name that has providers at hand. If so,
// it takes the search as made.
func (c *choices) searchIsDue(name string) bool { return c.pace(name).searches.Allow() }

func (c *choices) of(r store.Reader, name string) (choice, error) {
	name = tool.Fold(name)
	if known, ok := c.recent.Get(name); ok {
		return known, nil
	}
	stored, _, err := store.Load[choice](r, choicePrefix+name)
	if err == nil {
		c.recent.ContainsOrAdd(name, stored) // never over one that a transaction has just written
	}
	return stored, err
}

// noteServed records that provider answered a call, which was by bare name or not, and reports whether that is news.
func (c *choices) noteServed(tx *store.Tx, name string, provider protocol.Key, bare bool) (news bool, _ error) {
	now, err := c.of(tx, name)
	served := slices.Contains(now.Served, provider)
	if err != nil || served && (!bare || now.Usual == provider) {
		return false, err
	}
	if bare {
		now.Usual = provider
	}
	if !served {
		now.Served = append(slices.Clone(now.Served[max(0, len(now.Served)-maxServed+1):]), provider)
	}
	c.recent.Add(tool.Fold(name), now)
	return true, tx.Save(choicePrefix+tool.Fold(name), now)
}

// Providers returns the keys that have served this node, in no order and with repeats.
func (p *Path) Providers() (keys []protocol.Key, err error) {
	all, err := p.storedChoices()
	for _, c := range all {
		keys = append(keys, c.Served...)
	}
	return keys, err
}

// storedChoices returns the choice of each folded name that has one.
func (p *Path) storedChoices() (map[string]choice, error) {
	all := map[string]choice{}
	for item, err := range p.Store.Scan(store.Range{Prefix: choicePrefix}) {
		var c choice
		if err == nil {
			err = item.Decode(&c)
		}
		if err != nil {
			return nil, err
		}
		all[item.Name] = c
	}
	return all, nil
}
