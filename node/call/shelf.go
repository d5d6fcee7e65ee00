package call

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// maxListed is how many bytes of a manifest its tools may take.
const maxListed = ahp.MaxManifest - 256<<10

// A Shelf holds the tools that a node shares, and decides who sees which.
type Shelf struct {
	network *network.Network
	log     *slog.Logger
	changed func()

	mu       sync.RWMutex
	items    map[string]*item         // by folded name; nil once closed
	listed   int                      // bytes
	loads    *lru.Cache[string, load] // by folded name, also of tools that have gone
	watchers sync.WaitGroup
}

// NewShelf returns an empty shelf, which calls changed whenever what Offered
// returns has changed.
func NewShelf(net *network.Network, log *slog.Logger, changed func()) *Shelf {
	loads, _ := lru.New[string, load](2 * ahp.MaxCapabilities) // fails only for a size below 1
	return &Shelf{network: net, log: log, changed: changed, items: map[string]*item{}, loads: loads}
}

// Share starts to serve a tool, in place of any that has its name. Calls to the
// old one run to their end, and its free calls stay counted.
func (s *Shelf) Share(t tool.Tool) error {
	it, err := s.vet(t)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	it.unwatch = stop
	checker, checked := t.Handler.(tool.Checker)
	if checked {
		s.checkBackend(ctx, it, checker)
	}

	s.mu.Lock()
	err = s.put(it)
	if err == nil && checked {
		s.watchers.Go(func() { s.watchBackend(ctx, it, checker) })
	}
	s.mu.Unlock()
	if err != nil {
		stop()
		return err
	}
	s.changed()
	return nil
}

// CheckTerms reports why Share would refuse a tool, whatever its handler.
func (s *Shelf) CheckTerms(t tool.Tool) error {
	t.Handler = tool.HandlerFunc(nil)
	_, err := s.vet(t)
	return err
}

func (s *Shelf) vet(t tool.Tool) (*item, error) {
	it, err := newItem(t)
	if err == nil && s.network.IsOpen() && !t.Public && len(t.To) == 0 {
		return nil, protocol.Malformed.Errorf("say who may call %q: anyone can join an open network", t.Name).
			WithHint("share it with --public, or --to KEY")
	}
	return it, err
}

func (s *Shelf) put(it *item) error {
	if s.items == nil {
		return work.ErrStopping()
	}
	name := tool.Fold(it.Name)
	count, listed := len(s.items)+1, s.listed+it.listedSize
	old := s.items[name]
	if old != nil {
		count, listed = count-1, listed-old.listedSize
	}
	if count > ahp.MaxCapabilities || listed > maxListed {
		return protocol.TooLarge.Errorf("a node shares at most %d tools, described in at most %d bytes", ahp.MaxCapabilities, maxListed)
	}
	if old != nil {
		old.unwatch()
	}
	if earlier, found := s.loads.Get(name); found {
		it.inherit(earlier)
	}
	s.loads.Add(name, it.load)
	s.items[name], s.listed = it, listed
	return nil
}

// Unshare stops serving a tool. Calls under way run to their end.
func (s *Shelf) Unshare(name string) error {
	s.mu.Lock()
	it := s.items[tool.Fold(name)]
	if it != nil {
		it.unwatch()
		delete(s.items, tool.Fold(name))
		s.listed -= it.listedSize
	}
	s.mu.Unlock()
	if it == nil {
		return protocol.NotFound.Errorf("this node shares no tool named %q", name)
	}
	s.changed()
	return nil
}

// Close empties the shelf, and stops checking backends.
func (s *Shelf) Close() error {
	s.mu.Lock()
	for _, it := range s.items {
		it.unwatch()
	}
	s.items = nil
	s.mu.Unlock()
	s.watchers.Wait()
	return nil
}

// A Shared is a tool on the shelf, and how it is doing.
type Shared struct {
	tool.Tool
	Down        error            // why its backend is down; nil while it is listed
	Reliability *ahp.Reliability // since it was shared; nil before its first call
}

// Tools returns what is on the shelf, by name.
func (s *Shelf) Tools() []Shared {
	var all []Shared
	for _, it := range s.sorted() {
		all = append(all, Shared{Tool: it.Tool, Down: it.downBecause(), Reliability: it.reliability()})
	}
	return all
}

// All yields what is on the shelf by folded name, in no order. The shelf is locked meanwhile.
func (s *Shelf) All(yield func(string, tool.Tool) bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, it := range s.items {
		if !yield(name, it.Tool) {
			return
		}
	}
}

// Offered returns the working tools that viewer may see. The zero key stands for
// the whole network.
func (s *Shelf) Offered(viewer protocol.Key) []ahp.Capability {
	return s.working(func(it *item) bool { return s.shows(it, viewer) })
}

func (s *Shelf) working(wanted func(*item) bool) (offered []ahp.Capability) {
	for _, it := range s.sorted() {
		if it.downBecause() == nil && wanted(it) {
			capability := it.capability
			capability.Reliability = it.reliability()
			offered = append(offered, capability)
		}
	}
	return offered
}

func (s *Shelf) sorted() []*item {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.items), func(a, b *item) int { return strings.Compare(a.Name, b.Name) })
}

func (s *Shelf) shows(it *item, viewer protocol.Key) bool {
	return len(it.To) == 0 || viewer == s.network.Self() || slices.Contains(it.To, viewer)
}

// find returns the tool that a caller means, or nil. A tool that the caller may
// not call is as good as absent, so that no refusal gives it away.
func (s *Shelf) find(name string, caller protocol.Key) *item {
	s.mu.RLock()
	it := s.items[tool.Fold(name)]
	s.mu.RUnlock()
	if it == nil || !s.admits(it, caller) {
		return nil
	}
	return it
}

func (s *Shelf) admits(it *item, caller protocol.Key) bool {
	return it.Public || caller == s.network.Self() || slices.Contains(it.To, caller) || len(it.To) == 0 && s.network.IsMember(caller)
}

// Callable returns, by name, the working tools that caller may call. The zero key
// stands for a caller that gave none.
func (s *Shelf) Callable(caller protocol.Key) []ahp.Capability {
	return s.working(func(it *item) bool { return s.admits(it, caller) })
}

// Lookup returns the tool that a caller means by a name, if it may call it, and
// whether or not its backend is up.
func (s *Shelf) Lookup(name string, caller protocol.Key) (_ ahp.Capability, found bool) {
	if it := s.find(name, caller); it != nil {
		return it.capability, true
	}
	return ahp.Capability{}, false
}
