package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/backend/mcptools"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A source is a backend with any number of tools: an MCP server, or a model server.
type source interface {
	// Run keeps the backend in reach until ctx ends. It reports its tools whenever they
	// may have changed, or else why it has none. A handler stays good for as long as its
	// tool is reported under the same name.
	Run(ctx context.Context, report func(tools []tool.Tool, down error))
}

// firstReport is how long sharing a source waits to say what it holds.
const firstReport = 20 * time.Second

// maxSkipped is how many of the tools that are left out are named.
const maxSkipped = 20

// A set keeps the shelf in line with one source.
type set struct {
	daemon *Daemon
	source source
	terms  tool.Tool // the share's name, and what the operator said of all its tools
	prefix string
	only   []string

	node     *node.Node
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	reported chan struct{} // closed once the first report is on the shelf

	// Guarded by the daemon's mu.
	offered []tool.Tool          // as the source last reported them
	shared  map[string]tool.Tool // by folded name
	state   api.SetState
}

func (s *set) start() {
	ctx, stop := context.WithCancel(context.Background())
	s.node, s.stop = s.daemon.node, stop // the daemon's field is written again as the node opens
	first := sync.OnceFunc(func() { close(s.reported) })
	s.tasks.Go(func() {
		defer first()
		s.source.Run(ctx, func(tools []tool.Tool, down error) {
			s.shelveSoon(ctx, tools, down)
			first()
		})
	})
}

// halt ends the source.
func (s *set) halt() {
	s.stop()
	s.tasks.Wait()
}

// close is halt, and takes the tools off the shelf.
func (s *set) close() {
	s.halt()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.shelveSoon(ctx, nil, nil)
}

// shelveSoon waits out a move of the node, during which the shelf is closed.
func (s *set) shelveSoon(ctx context.Context, tools []tool.Tool, down error) {
	for errors.Is(s.shelve(tools, down), protocol.Unavailable) && work.Pause(ctx, 100*time.Millisecond) {
	}
}

// namesOf lists a server's tools for a message.
func namesOf(tools []tool.Tool) string {
	names := make([]string, len(tools))
	for i, t := range tools {
		names[i] = t.Name
	}
	return cmp.Or(protocol.Printable(strings.Join(names, ", "), 200), "none")
}

func (s *set) shelve(tools []tool.Tool, down error) error {
	s.daemon.mu.Lock()
	defer s.daemon.mu.Unlock()
	return s.arrange(tools, down)
}

// retrySkipped shares the sets' tools that were left out for a name, or for room, that is now free.
func (d *Daemon) retrySkipped() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sets {
		if len(s.state.Skipped) > 0 {
			s.arrange(s.offered, s.state.Down) // if the node is moving, they wait for the next report
		}
	}
}

// arrange makes these the set's tools. One that cannot be shared does not hold up the rest. d.mu is held.
func (s *set) arrange(tools []tool.Tool, down error) error {
	d := s.daemon
	s.offered = tools
	state, kept := api.SetState{Down: down}, map[string]bool{}
	for _, t := range tools {
		if !s.wants(t.Name) {
			continue
		}
		t = s.onTerms(t)
		name := tool.Fold(t.Name)
		err := d.checkFree(t.Name, s.terms.Name)
		if kept[name] {
			err = protocol.Conflict.Errorf("its name differs from another's only in case or separators")
		} else if err == nil && !sameListing(s.shared[name], t) {
			err = s.share(t)
		}
		if errors.Is(err, protocol.Unavailable) {
			return err
		} else if err != nil {
			state.Skipped = append(state.Skipped, fmt.Sprintf("%.80q is left out: %v", t.Name, err))
			continue
		}
		s.shared[name], kept[name] = t, true
		state.Tools = append(state.Tools, t.Name)
	}
	for _, name := range slices.Collect(maps.Keys(s.shared)) {
		if !kept[name] {
			if err := s.node.Unshare(name); errors.Is(err, protocol.Unavailable) {
				return err
			}
			delete(s.shared, name)
		}
	}
	for _, name := range s.only {
		if down == nil && !slices.ContainsFunc(tools, func(t tool.Tool) bool { return s.means(name, t.Name) }) {
			state.Skipped = append(state.Skipped, fmt.Sprintf("the server has no %q; it has %s", name, namesOf(tools)))
		}
	}
	if more := len(state.Skipped) - maxSkipped; more > 0 {
		state.Skipped = append(state.Skipped[:maxSkipped], fmt.Sprintf("and %d more", more))
	}
	slices.Sort(state.Tools)
	if down != nil && (s.state.Down == nil || s.state.Down.Error() != down.Error()) {
		d.log.Warn("tools are unlisted while their backend is down", "tool", s.terms.Name, "error", down)
	}
	s.state = state
	return nil
}

// share puts one tool on the shelf, with looser schemas if its own are refused. d.mu is held.
func (s *set) share(t tool.Tool) error {
	shelf := s.node.Shelf()
	// A share is on the shelf a moment before it is in the settings, where checkFree looks.
	if _, ours := s.shared[tool.Fold(t.Name)]; !ours {
		if _, taken := shelf.Lookup(t.Name, s.node.Key()); taken {
			return protocol.Conflict.Errorf("another share has a tool of that name")
		}
	}
	refusal := s.node.Share(t)
	if !errors.Is(refusal, protocol.Malformed) {
		return refusal
	}
	if err := s.node.Share(mcptools.Loosen(t, shelf.CheckTerms)); err != nil {
		return err
	}
	s.daemon.log.Info("a tool is listed with a simpler schema than its own", "tool", t.Name, "cause", refusal)
	return nil
}

func (s *set) wants(name string) bool {
	return len(s.only) == 0 || slices.ContainsFunc(s.only, func(given string) bool { return s.means(given, name) })
}

// means reports whether the operator's word names a tool, with its prefix or without.
func (s *set) means(given, name string) bool {
	return tool.Fold(given) == tool.Fold(name) || tool.Fold(given) == tool.Fold(s.prefix+name)
}

func (s *set) onTerms(t tool.Tool) tool.Tool {
	t.Name, t.Safe = s.prefix+t.Name, t.Safe || s.terms.Safe
	t.Public, t.To, t.Concurrency, t.Timeout = s.terms.Public, s.terms.To, s.terms.Concurrency, s.terms.Timeout
	t.Pricing = s.terms.Pricing
	if s.terms.Type != "" {
		t.Type = s.terms.Type
	}
	if both := s.terms.About + "\n" + t.About; s.terms.About != "" && len(both) <= ahp.MaxAbout {
		t.About = both
	}
	return t
}

func sameListing(a, b tool.Tool) bool {
	return a.Name == b.Name && a.About == b.About && a.Type == b.Type && a.Model == b.Model &&
		a.Params == b.Params && a.Result == b.Result && a.Safe == b.Safe
}

// checkFree refuses a tool's name if a share other than owner has it. d.mu is held.
func (d *Daemon) checkFree(name, owner string) error {
	taken := func(by string) error {
		return protocol.Conflict.Errorf("the share %q has a tool named %q already", by, name)
	}
	if stored, ok := d.config.Find(name); ok && tool.Fold(stored) != tool.Fold(owner) && !d.config.Tools[stored].IsSet() {
		return taken(stored)
	}
	if s := d.setWith(name); s != nil && tool.Fold(s.terms.Name) != tool.Fold(owner) {
		return taken(s.terms.Name)
	}
	return nil
}

// setWith returns the set that has put a tool on the shelf, if any. d.mu is held.
func (d *Daemon) setWith(name string) *set {
	for _, s := range d.sets {
		if _, ok := s.shared[tool.Fold(name)]; ok {
			return s
		}
	}
	return nil
}

// SetState implements api.Daemon.
func (d *Daemon) SetState(name string) api.SetState {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.sets[tool.Fold(name)]; s != nil {
		return s.state
	}
	return api.SetState{}
}
