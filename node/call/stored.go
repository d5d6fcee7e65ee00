package call

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// What the path does for a call that is stored first and collected later.

// untilReleased is the expiry of a stored call's memo.
const untilReleased = protocol.MaxInteger

func storedKey(id string) string { return sentPrefix + "stored/" + id }

func (p *Path) isStored(key string) (bool, error) {
	m, err := loadMemo[sent](p.Store, key)
	return m != nil && m.Expires == untilReleased, err
}

// IsSent reports whether the stored call with this id may have reached its provider.
func (p *Path) IsSent(id string) (bool, error) { return p.isStored(storedKey(id)) }

// Release forgets a stored call that has ended, and is not under way. If its cost is open, the
// node asks the provider about it, when the caller has called Released after the transaction.
func (p *Path) Release(tx *store.Tx, id string) error { return forgetMemo(tx, storedKey(id)) }

// Released follows the Release of a call that had no receipt.
func (p *Path) Released() { p.unanswered.Ring() }

// Updater returns how to write a step of a call with a peer. Writes reach the disk in order, so
// a node that stores a call to itself waits only before the tool runs and for the ledger.
func (p *Path) Updater(stored bool, peer protocol.Key) func(func(*store.Tx) error) error {
	if stored && peer == p.self {
		return p.Store.UpdateLazily
	}
	return p.Store.Update
}

// A Plan is what the Request of a call that is made later must say.
type Plan struct {
	Provider protocol.Key // who may be away
	Params   []byte
	Bare     bool
}

// Plan is for a call that is to be made later. It fails with the refusal that the call would get now.
func (p *Path) Plan(ctx context.Context, agent *access.Agent, r Request) (Plan, error) {
	e, err := p.newErrand(agent, &r)
	if err != nil {
		return Plan{}, err
	} else if _, err := ahp.NewRequestHash(ahp.ToolPath(r.Tool), e.params, false); err != nil {
		return Plan{}, err
	}
	ctx, leave, err := p.tasks.Begin(ctx, p.ctx)
	if err != nil {
		return Plan{}, err
	}
	defer leave()
	// mayWait reports whether a provider cannot say now if it takes the call.
	mayWait := func(key protocol.Key) bool {
		listing := discovery.Listing{Provider: key, Capability: ahp.Capability{Name: r.Tool}}
		if key != p.self {
			return !key.IsZero() && !p.Network.IsConnected(key) && p.Allows(agent, listing)
		}
		it := p.Shelf.find(r.Tool, key)
		if it != nil {
			listing.Capability = it.capability
		}
		return it != nil && it.downBecause() != nil && p.Allows(agent, listing)
	}
	if mayWait(r.Provider) {
		return Plan{r.Provider, e.params, false}, nil
	}
	to, err := p.choose(ctx, e)
	if r.Provider.IsZero() && ctx.Err() == nil && errors.Is(err, protocol.NotFound) {
		before, _ := p.choices.of(p.Store, r.Tool) // choose has just read it
		for _, key := range slices.Backward(slices.Concat(before.Served, []protocol.Key{before.Usual, p.self})) {
			if mayWait(key) && (r.Anyone || p.mayTakeName(key, before)) {
				return Plan{key, e.params, true}, nil
			}
		}
	}
	return Plan{to.Provider, e.params, e.setsUsual()}, p.censor(agent, err)
}

// HasDeal reports whether the caller of a provider's tool counts on a deal: one is live, or the
// caller has not been told of its end.
func (p *Path) HasDeal(provider protocol.Key, name string) (bool, error) {
	lines, err := p.Deals.Lines(store.Consumer, provider, name)
	return len(lines) > 0, err
}

// A Storage keeps a stored call on its provider's side.
type Storage struct {
	Sink
	// Timeout, if set, shortens the tool's.
	Timeout time.Duration
	// Device, if set, is what the tool's must still be.
	Device *string
	// Begin is in the transaction that is on disk before the tool runs, and End in that of the receipt.
	Begin func(tx *store.Tx, safe bool) error
	End   func(*store.Tx, *Outcome) error
}

// ServeStored is the provider's half of a stored call, whose consumer has been authenticated and
// whose body is at hand. To end ctx is the consumer's breaking off, unless the cause is ErrPending.
// An error means that nothing was signed.
func (p *Path) ServeStored(ctx context.Context, o *Order, s *Storage) (*Outcome, error) {
	if !o.Envelope.Once {
		return nil, protocol.Malformed.Errorf("a stored call's envelope must be once-only")
	}
	ctx, leave, err := p.tasks.Begin(ctx, p.ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	in := &order{envelope: o.Envelope, params: o.Params, bodySize: o.BodySize, contentType: o.ContentType, stored: s}
	if o.Body != nil {
		in.body = &readerSource{o.Body, make([]byte, min(o.BodySize+1, ahp.MaxChunk))}
	}
	return p.serve(ctx, in, s.Sink)
}

// isStopping reports whether it is the provider that ends a call's context.
func (p *Path) isStopping(ctx context.Context) bool {
	return p.ctx.Err() != nil || errors.Is(context.Cause(ctx), ErrPending)
}

func (j *job) timeout() time.Duration {
	if j.stored == nil {
		return j.tool.Timeout
	}
	return min(j.tool.Timeout, cmp.Or(j.stored.Timeout, j.tool.Timeout))
}

// Shared returns the tool that a caller means by a name, if it may call it, and how it is doing.
func (s *Shelf) Shared(name string, caller protocol.Key) (_ Shared, found bool) {
	if it := s.find(name, caller); it != nil {
		return Shared{Tool: it.Tool, Down: it.downBecause(), Reliability: it.reliability()}, true
	}
	return Shared{}, false
}

// Knows reports whether a key is more to this node than a stranger, as the caller of a tool.
func (p *Path) Knows(key protocol.Key, t tool.Tool) bool {
	return p.knows(key) || slices.Contains(t.To, key)
}
