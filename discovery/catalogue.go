package discovery

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// catalogueSpace is the most bytes that the catalogue holds. One provider's share
// is bounded by ahp.MaxManifest and maxPostings.
const catalogueSpace = 128 << 20

// keptPrices is how many prices of providers that have gone are remembered.
const keptPrices = 8192

// An entry is what one provider shows this node. Only confirmed ever changes.
type entry struct {
	provider protocol.Key
	name     string
	encrypt  ahp.EncryptKey
	tools    []ahp.Capability
	names    []string // of tools, folded
	index    func() index

	hash      protocol.Hash // of the manifest
	size      int           // about the bytes held; 0 for the node's own
	confirmed atomic.Int64  // the moment of the last request that showed it to be current
}

func newEntry(m *ahp.ManifestBody) *entry {
	e := &entry{provider: m.Principal, name: m.Name, encrypt: m.Keys.Encrypt, tools: m.Capabilities}
	for _, c := range e.tools {
		e.names = append(e.names, tool.Fold(c.Name))
	}
	e.index = sync.OnceValue(func() index { return newIndex(e.tools) })
	return e
}

// peerEntry indexes a peer's manifest now, so that no search has to.
func peerEntry(m *ahp.Manifest) *entry {
	const perTool = 256
	e := newEntry(&m.ManifestBody)
	e.hash = protocol.HashOf(m.Bytes())
	e.size = len(m.Bytes()) + perTool*len(e.tools) + e.index().size()
	return e
}

func (e *entry) listing(i int) Listing {
	return Listing{Provider: e.provider, ProviderName: e.name, EncryptKey: e.encrypt, Capability: e.tools[i]}
}

// The catalogue holds the entries of the node itself and of its connected peers.
type catalogue struct {
	self    protocol.Key
	space   int
	changed func() // called after each change, under mu

	mu      sync.RWMutex
	entries map[protocol.Key]*entry
	byName  map[string][]place
	used    int
	prices  *lru.Cache[priced, tool.Pricing] // of entries that were removed
}

type priced struct {
	provider protocol.Key
	name     string // folded
}

// A place is one tool of an entry.
type place struct {
	*entry
	tool int
}

func (c *catalogue) init(self protocol.Key, space int, changed func()) {
	c.self, c.space, c.changed = self, space, changed
	c.entries, c.byName = map[protocol.Key]*entry{}, map[string][]place{}
	c.prices, _ = lru.New[priced, tool.Pricing](keptPrices) // fails only for a size below 1
}

// put replaces a provider's entry. To make room it drops the largest of the
// others, so that a few huge manifests cannot crowd out the many small ones.
func (c *catalogue) put(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(e.provider)
	for c.used > 0 && c.used+e.size > c.space {
		c.drop(slices.MaxFunc(slices.Collect(maps.Values(c.entries)), func(a, b *entry) int { return a.size - b.size }).provider)
	}
	c.entries[e.provider] = e
	c.used += e.size
	for i, name := range e.names {
		c.byName[name] = append(c.byName[name], place{e, i})
	}
	if len(e.tools) > 0 {
		c.changed()
	}
}

func (c *catalogue) remove(provider protocol.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[provider]; e != nil {
		for i, name := range e.names {
			c.prices.Add(priced{provider, name}, e.tools[i].Pricing)
		}
	}
	c.drop(provider)
}

func (c *catalogue) drop(provider protocol.Key) {
	e := c.entries[provider]
	if e == nil {
		return
	}
	delete(c.entries, provider)
	c.used -= e.size
	for _, name := range e.names {
		c.byName[name] = slices.DeleteFunc(c.byName[name], func(p place) bool { return p.entry == e })
		if len(c.byName[name]) == 0 {
			delete(c.byName, name)
		}
	}
	if len(e.tools) > 0 {
		c.changed()
	}
}

func (c *catalogue) get(provider protocol.Key) *entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[provider]
}

// since returns the node's own entry, and those confirmed at moment or later.
func (c *catalogue) since(moment int64) (entries []*entry) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, e := range c.entries {
		if e.provider == c.self || e.confirmed.Load() >= moment {
			entries = append(entries, e)
		}
	}
	return entries
}

func (c *catalogue) named(name string) (listings []Listing) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	places := c.byName[name]
	listings = slices.Grow(listings, len(places))
	for _, p := range places {
		listings = append(listings, p.listing(p.tool))
	}
	return listings
}

func (c *catalogue) listing(provider protocol.Key, name string) (Listing, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, p := range c.byName[name] {
		if p.provider == provider {
			return p.listing(p.tool), true
		}
	}
	return Listing{}, false
}

// Known returns the listings of a name by the node itself and by its connected
// peers, with no standing. It does no I/O.
func (d *Discovery) Known(name string) []Listing {
	d.listOwn()
	return d.catalogue.named(tool.Fold(name))
}

// LastPrice returns what a provider last asked for a tool, even if it is away, or nil. It does no I/O.
func (d *Discovery) LastPrice(provider protocol.Key, name string) *tool.Pricing {
	name = tool.Fold(name)
	if listing, ok := d.catalogue.listing(provider, name); ok {
		return &listing.Pricing
	} else if pricing, ok := d.catalogue.prices.Get(priced{provider, name}); ok {
		return &pricing
	}
	return nil
}

// Listings returns every listing of the node itself and of those of its connected
// peers that are wanted, with no standing and in no order. It does no I/O.
func (d *Discovery) Listings(wanted func(provider protocol.Key) bool) (listings []Listing) {
	d.listOwn()
	for _, e := range d.catalogue.since(0) {
		if wanted(e.provider) {
			for i := range e.tools {
				listings = append(listings, e.listing(i))
			}
		}
	}
	return listings
}

// NameOf returns what a connected peer, or the node itself, calls itself in its manifest.
// Anybody can claim any name.
func (d *Discovery) NameOf(key protocol.Key) string {
	d.listOwn()
	if e := d.catalogue.get(key); e != nil {
		return e.name
	}
	return ""
}

// Keys returns the node's own key and those of the peers whose manifests it has
// lately held, in order.
func (d *Discovery) Keys() []protocol.Key {
	keys := append(d.links.addrs.Keys(), d.self)
	for _, e := range d.catalogue.since(0) {
		keys = append(keys, e.provider)
	}
	slices.SortFunc(keys, protocol.Key.Compare)
	return slices.Compact(keys)
}
