package call

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// An item is a tool on the shelf.
type item struct {
	tool.Tool
	capability ahp.Capability
	listedSize int // in a manifest
	params     *schema
	load

	down    atomic.Pointer[error]
	recheck work.Bell
	unwatch context.CancelFunc

	mu            sync.Mutex
	calls, failed int64
	spent         time.Duration
}

// A load is what counts against a tool's limits. It passes to the next tool of the same name.
type load struct {
	slots     chan struct{} // one for each running call; nil if there is no limit
	freeCalls *freeCalls
}

// inherit takes on what counted against an earlier tool. A new concurrency counts afresh.
func (l *load) inherit(earlier load) {
	if l.freeCalls = earlier.freeCalls; cap(l.slots) == cap(earlier.slots) {
		l.slots = earlier.slots
	}
}

func newItem(t tool.Tool) (*item, error) {
	if err := tool.CheckName(t.Name); err != nil {
		return nil, err
	}
	bad := func(format string, args ...any) (*item, error) {
		return nil, protocol.Malformed.Errorf("tool %q: "+format, append([]any{t.Name}, args...)...)
	}
	switch {
	case t.Handler == nil:
		return bad("it has no handler")
	case t.Public && len(t.To) > 0:
		return bad("it cannot be both public and for certain keys")
	case slices.Contains(t.To, protocol.Key{}):
		return bad("one of the keys that it is for is empty")
	case t.Concurrency < 0:
		return bad("its concurrency cannot be negative")
	case t.Timeout < 0 || t.Timeout > tool.MaxTimeout:
		return bad("its timeout must be between 0 and %v", tool.MaxTimeout)
	}
	t.Timeout, t.To = cmp.Or(t.Timeout, tool.DefaultTimeout), slices.Clone(t.To)

	it := &item{Tool: t, load: load{freeCalls: new(freeCalls)}, recheck: work.NewBell()}
	if t.Concurrency > 0 {
		it.slots = make(chan struct{}, t.Concurrency)
	}
	var err error
	if it.params, err = compileSchema(t.Params); err != nil {
		return bad("the schema of its parameters: %v", err)
	}
	if _, err := compileSchema(t.Result); err != nil {
		return bad("the schema of its result: %v", err)
	}
	it.capability = ahp.Capability{
		Name: t.Name, About: t.About, Type: t.Type, Model: t.Model,
		InputSchema: compact(t.Params), OutputSchema: compact(t.Result),
		Pricing: t.Pricing, Safe: t.Safe, Private: len(t.To) > 0,
		Timeout: int64((t.Timeout + time.Second - 1) / time.Second),
	}
	if err := it.capability.Check(); err != nil {
		return nil, err
	}
	listed, err := json.Marshal(it.capability)
	if err != nil {
		return bad("its description is not valid UTF-8")
	}
	it.listedSize = len(listed)
	return it, nil
}

// compact returns a schema that has compiled, without its white space.
func compact(schema string) jsontext.Value {
	if schema == "" {
		return nil
	}
	value := jsontext.Value(schema)
	value.Compact()
	return value
}

// awaitSlot waits until the tool's concurrency lets one more call run, for as
// long as a call may take. The slot is given back with freeSlot.
func (it *item) awaitSlot(ctx context.Context) error {
	if it.slots == nil {
		return nil
	}
	select {
	case it.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(it.Timeout):
		return protocol.LimitReached("concurrency", it.Timeout,
			"%q runs %d calls at once, and this one waited %v for its turn", it.Name, it.Concurrency, it.Timeout)
	}
}

func (it *item) freeSlot() {
	if it.slots != nil {
		<-it.slots
	}
}

func (it *item) count(ok bool, took time.Duration) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.calls++
	it.spent += took
	if !ok {
		it.failed++
	}
}

func (it *item) reliability() *ahp.Reliability {
	it.mu.Lock()
	defer it.mu.Unlock()
	if it.calls == 0 {
		return nil
	}
	return &ahp.Reliability{
		Calls:       it.calls,
		SuccessRate: float64(1000*(it.calls-it.failed)/it.calls) / 1000,
		AverageMS:   it.spent.Milliseconds() / it.calls,
	}
}
