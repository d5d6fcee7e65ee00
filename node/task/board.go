package task

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// cancelWait is how long Cancel waits for a provider that is there to say how the task ended.
const cancelWait = 2 * time.Second

// Config is the parts of a node that tasks run on.
type Config struct {
	Path   *call.Path
	Agents *access.Agents
}

// A Board holds the tasks that a node has submitted, and runs those that it has been sent. It is
// safe for concurrent use. In its methods a nil agent is the operator, who sees all, and a
// unique prefix of an id will do.
type Board struct {
	path   *call.Path
	agents *access.Agents
	store  *store.Store
	log    *slog.Logger
	signer *msg.Signer
	self   protocol.Key

	host    *host
	lanes   *lanes
	room    room
	turns   work.Turns
	results *lru.Cache[*errand, call.Result] // spares Wait checking signatures again

	mu      sync.Mutex
	errands map[string]*errand

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	group work.Group
}

// Open loads the tasks, which go on at Start.
func Open(config Config) (_ *Board, err error) {
	p := config.Path
	b := &Board{
		path: p, agents: config.Agents, store: p.Store, log: p.Log,
		signer: msg.Ed25519(p.Store.Signer()), self: p.Store.Signer().Key(), errands: map[string]*errand{},
	}
	b.lanes = newLanes(&b.group)
	b.results, _ = lru.New[*errand, call.Result](256) // fails only for a size below 1
	b.ctx, b.stop = context.WithCancelCause(context.Background())
	if b.host, err = openHost(b.ctx, p, &b.group); err == nil {
		err = b.load()
	}
	if err != nil {
		b.stop(nil)
		return nil, err
	}
	p.Network.Host().SetStreamHandler(taskProtocol, b.answer)
	p.Network.Watch(func(peer protocol.Key, connected bool) {
		if connected {
			b.lanes.wake(func(key laneKey) bool { return key.peer == peer })
		}
	})
	wakeRefused := func() { b.lanes.wake(func(key laneKey) bool { return p.CheckCallee(key.peer) != nil }) }
	p.Network.WatchMembers(wakeRefused)
	p.Reputation.WatchContacts(wakeRefused)
	return b, nil
}

// Start takes up the tasks that had not ended.
func (b *Board) Start() {
	b.host.start()
	for _, e := range b.visible(nil) {
		if !e.snapshot().State.Ended() {
			b.enqueue(e)
		}
	}
	b.group.Go(func() {
		for work.Pause(b.ctx, sweepEvery) {
			b.sweep(b.store.Uptime())
		}
	})
}

// Close stops the tools that run, as a crash would, and returns when their handlers have.
func (b *Board) Close() error {
	b.group.Stop()
	b.stop(call.ErrPending)
	b.group.Wait()
	for _, ls := range []*lanes{b.lanes, b.host.lanes} {
		ls.wake(func(laneKey) bool { return true }) // to stop their timers
	}
	return nil
}

// sweep drops, on both sides, what has been kept for long enough.
func (b *Board) sweep(uptime time.Duration) {
	b.host.sweep(uptime)
	for _, e := range b.visible(nil) {
		if r := e.snapshot(); r.State.Ended() && r.Expires < int64(uptime/time.Second) {
			if err := b.forget(e); err != nil {
				b.log.Error("cannot forget an old task", "task", r.ID, "error", err)
				return
			}
		}
	}
}

func ownerOf(agent *access.Agent) string {
	if agent == nil {
		return ""
	}
	return agent.ID()
}

// visible returns an agent's tasks, oldest first.
func (b *Board) visible(agent *access.Agent) []*errand {
	b.mu.Lock()
	all := slices.Collect(maps.Values(b.errands))
	b.mu.Unlock()
	if owner := ownerOf(agent); agent != nil {
		all = slices.DeleteFunc(all, func(e *errand) bool { return e.owner != owner })
	}
	slices.SortFunc(all, func(a, b *errand) int { return cmp.Compare(a.place, b.place) })
	return all
}

func (b *Board) find(agent *access.Agent, id string) (found *errand, _ error) {
	id, owner := strings.ToLower(strings.TrimSpace(id)), ownerOf(agent)
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.errands[id]; e != nil && (agent == nil || e.owner == owner) {
		return e, nil
	}
	if id != "" && len(id) < 2*idSize {
		for whole, e := range b.errands {
			if !strings.HasPrefix(whole, id) || agent != nil && e.owner != owner {
				continue
			} else if found != nil {
				return nil, protocol.Conflict.Errorf("the ids of several tasks start with %q", id).WithHint("give more of it")
			}
			found = e
		}
	}
	if found == nil {
		return nil, protocol.NotFound.Errorf("there is no task %.64q", id).WithHint("`souk task list` shows them")
	}
	return found, nil
}

// Status returns a task as it stands.
func (b *Board) Status(agent *access.Agent, id string) (*Task, error) {
	e, err := b.find(agent, id)
	if err != nil {
		return nil, err
	}
	return b.view(e), nil
}

// List returns the tasks, oldest first.
func (b *Board) List(agent *access.Agent) ([]*Task, error) {
	tasks := []*Task{}
	for _, e := range b.visible(agent) {
		tasks = append(tasks, b.view(e))
	}
	return tasks, nil
}

// Cancel stops a task. One that may have reached a provider who is away stays Cancelling until
// that is back, and may turn out to be done. One that has ended is returned as it is.
func (b *Board) Cancel(ctx context.Context, agent *access.Agent, id string) (*Task, error) {
	e, err := b.find(agent, id)
	if err != nil {
		return nil, err
	} else if !b.group.Enter() {
		return nil, work.ErrStopping()
	}
	defer b.group.Done()
	if err := b.cancel(e); err != nil {
		return nil, err
	}
	ctx, stop := context.WithTimeout(ctx, cancelWait)
	defer stop()
	for {
		changed, t := e.changed.Next(), b.view(e)
		if t.State.Ended() || !b.isNear(t.Provider) || ctx.Err() != nil {
			return t, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (b *Board) isNear(provider protocol.Key) bool {
	return provider == b.self || b.path.Network.IsConnected(provider)
}

// Forget drops a task that has ended, with its output. Its receipt stays in the ledger. It also
// gives up one that is Cancelling, whose provider may never answer, and may yet run it.
func (b *Board) Forget(agent *access.Agent, id string) error {
	e, err := b.find(agent, id)
	if err != nil {
		return err
	}
	switch r := e.snapshot(); {
	case r.State.Ended():
	case !r.Cancelling:
		return protocol.Conflict.Errorf("the task %s has not ended", r.ID).WithHint("cancel it first")
	case !b.group.Enter():
		return work.ErrStopping()
	default:
		defer b.group.Done()
		if err := b.giveUp(e); err != nil {
			return err
		}
	}
	return b.forget(e)
}
