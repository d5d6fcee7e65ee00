package task

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// keptPartial is how long a provider keeps a task whose input has not all come.
const keptPartial = time.Hour

// ran has the keys of jobs that started and have been dropped. A request that is older than this
// memory is never started.
var ran = store.Recent{Prefix: "/task/ran/", Life: Kept + 2*msg.Window}

// A host is the provider's half.
type host struct {
	ctx   context.Context
	path  *call.Path
	store *store.Store
	self  protocol.Key

	lanes *lanes
	room  room
	turns work.Turns
	// early has the calls that were cancelled before they came: an older stream may yet bring one.
	early *lru.Cache[ahp.SettlementID, bool]
	seen  *lru.Cache[protocol.Hash, bool] // envelopes, though no task is harmed by a replay

	mu     sync.Mutex
	jobs   map[string]*job
	loaded []*job // that start is to queue
}

func openHost(ctx context.Context, p *call.Path, group *work.Group) (*host, error) {
	h := &host{ctx: ctx, path: p, store: p.Store, self: p.Store.Signer().Key(), lanes: newLanes(group), jobs: map[string]*job{}}
	h.early, _ = lru.New[ahp.SettlementID, bool](4096) // fails only for a size below 1
	h.seen, _ = lru.New[protocol.Hash, bool](4096)
	for p, err := range store.All[post](h.store, jobPrefix) {
		if err == nil {
			err = h.load(*p)
		}
		if err != nil {
			return nil, err
		}
	}
	return h, nil
}

func (h *host) start() {
	slices.SortFunc(h.loaded, func(a, b *job) int { return cmp.Compare(a.snapshot().Place, b.snapshot().Place) })
	for _, j := range h.loaded {
		h.enqueue(j)
	}
	h.loaded = nil
}

func (h *host) job(key string) *job {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.jobs[key]
}

func (h *host) widthOf(name string, sender protocol.Key) int {
	shared, _ := h.path.Shelf.Shared(name, sender)
	return min(cmp.Or(shared.Concurrency, atOnce), atOnce)
}

// enqueue queues a job, and estimates its finish: by the tool's average, or until it has one by its timeout.
func (h *host) enqueue(j *job) {
	p := j.snapshot()
	shared, _ := h.path.Shelf.Shared(j.lane.tool, j.lane.peer)
	each := min(shared.Timeout, cmp.Or(p.Terms.timeout(), tool.MaxTimeout))
	if shared.Reliability != nil {
		each = min(each, time.Duration(shared.Reliability.AverageMS)*time.Millisecond)
	}
	width := h.widthOf(j.lane.tool, j.lane.peer)
	ahead, _ := h.lanes.look(j.lane)
	j.edit(func() { j.estimate = time.Now().Add(time.Duration(ahead/width+1) * each) })
	h.lanes.push(j.lane, width, &j.chore, false, func(refused time.Duration) error { return h.run(j, refused) })
}

// attend serves one visit of a sender, until it has been told how the task ended. fetch gives the
// input from an offset. An error leaves the task as it stands.
func (h *host) attend(ctx context.Context, sender protocol.Key, v *visit, fetch func(int64) (io.Reader, error), tell func(*news) error) error {
	j, verdict, err := h.admit(ctx, sender, v, fetch)
	if err != nil {
		return err
	} else if verdict != nil {
		verdict.Restarts = v.Restarts
		return tell(verdict)
	}
	return h.report(ctx, j, v, tell)
}

// admit returns the visit's job, which is queued and on disk, or else the last word on it.
func (h *host) admit(ctx context.Context, sender protocol.Key, v *visit, fetch func(int64) (io.Reader, error)) (*job, *news, error) {
	key := jobKey(sender, v.id)
	done, err := h.turns.Take(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	if err := h.store.Err(); err != nil { // it may show writes that are lost
		return nil, nil, err
	}
	j := h.job(key)
	if j == nil {
		var verdict *news
		if j, verdict, err = h.create(sender, v); j == nil {
			return nil, verdict, err
		}
	}
	p := j.snapshot()
	switch {
	case p.Terms.Envelope.Nonce != v.terms.Envelope.Nonce || p.Terms.Input != v.terms.Input:
		return nil, ending(protocol.Conflict.Errorf("the provider has another task with this id")), nil
	case v.Cancel:
		return j, nil, h.cancel(j)
	case p.Stage != arriving:
		return j, nil, nil
	}
	if err := h.receive(j, fetch); err != nil {
		return nil, nil, err
	}
	h.enqueue(j)
	return j, nil, nil
}

func ending(problem *protocol.Problem) *news { return &news{Outcome: &call.Outcome{Problem: problem}} }

// create makes the job of a task that the host does not have, if it may start.
func (h *host) create(sender protocol.Key, v *visit) (*job, *news, error) {
	t := &v.terms
	_, before, err := ran.Get(h.store, h.store.Uptime(), jobKey(sender, v.id))
	name := ahp.ToolName(t.Envelope.Tool)
	shared, found := h.path.Shelf.Shared(name, sender)
	switch {
	case err != nil:
		return nil, nil, err
	case before:
		return nil, ending(protocol.ResultGone.Errorf("the task has already run, and its output is no longer kept")), nil
	case time.Since(time.Unix(t.Envelope.Time, 0)) > Kept:
		return nil, ending(protocol.OutcomeUnknown.Errorf("the provider does not remember the task, which may have run: its sender's clock dated it %s",
			time.Unix(t.Envelope.Time, 0).UTC().Format(time.RFC3339))), nil
	case v.From > 0 || v.Restarts > 0:
		return nil, ending(protocol.OutcomeUnknown.Errorf("the provider does not remember the task, which may have run")), nil
	case v.Cancel || h.early.Contains(t.Envelope.CallID()):
		h.early.Add(t.Envelope.CallID(), true)
		return nil, ending(errCancelledEarly()), nil
	case sender != h.self && h.path.Reputation.Shuns(sender):
		return nil, &news{Refusal: protocol.Unavailable.Errorf("the provider does not serve this caller")}, nil
	case !found:
		return nil, &news{Refusal: protocol.NotFound.Errorf("the provider has no tool %q for this caller", name)}, nil
	}
	j := h.newJob(post{ID: v.id, Terms: *t, Known: h.path.Knows(sender, shared.Tool), Stage: arriving, Expires: expiry(h.store, keptPartial)})
	j.post.Device = cmp.Or(v.device, new(shared.Device))
	if limit := j.accounts[0].limit.bytes; t.Input.size() > limit {
		return nil, &news{Refusal: protocol.TooLarge.Errorf("the provider keeps at most %d MiB of tasks for %s", limit>>20, j.accounts[0].whose)}, nil
	} else if err := h.room.admit(j.accounts, load{1, t.Input.size()}); err != nil {
		return nil, &news{Refusal: protocol.ProblemOf(err)}, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs[j.key] = j
	return j, nil, nil
}

// receive takes the rest of a job's input, and stores the job.
func (h *host) receive(j *job, fetch func(int64) (io.Reader, error)) error {
	p := j.snapshot()
	size := p.Terms.Input.size()
	if size >= chunkSize { // so that what has come is found after a restart
		if err := h.store.UpdateLazily(func(tx *store.Tx) error { return tx.Save(jobPrefix+j.key, &p) }); err != nil {
			return err
		}
	}
	if lacking := size - j.input.size(); lacking > 0 {
		rest, err := fetch(size - lacking)
		for buffer := make([]byte, min(lacking, chunkSize)); err == nil && lacking > 0; lacking = size - j.input.size() {
			piece := buffer[:min(lacking, chunkSize)]
			if _, err = io.ReadFull(rest, piece); err == nil {
				err = j.input.append(piece)
			}
		}
		if err != nil {
			return err
		}
	}
	err := h.path.Updater(true, j.lane.peer)(func(tx *store.Tx) (err error) {
		j.input.seal(tx)
		p.Stage = queued
		p.Place, err = tx.Next("/task/place")
		return cmp.Or(err, tx.Save(jobPrefix+j.key, &p))
	})
	if err == nil {
		j.input.sealed()
		j.edit(func() { j.post = p })
	}
	return err
}

// report tells a sender of each change to a job, and gives it the output that it lacks.
func (h *host) report(ctx context.Context, j *job, v *visit, tell func(*news) error) error {
	quiet := time.NewTicker(keepAlive)
	defer quiet.Stop()
	var told *tool.Progress
	for at, first := v.From, true; ; first = false {
		changed := j.changed.Next()
		j.mu.Lock()
		p, refusal := j.post, j.refusal
		n := &news{Running: p.Stage == running, Restarts: p.Restarts, Head: p.Head, Waiting: j.waiting}
		if first {
			n.estimate = j.estimate
		}
		if j.progress != told {
			n.progress, told = j.progress, j.progress
		}
		j.mu.Unlock()
		if refusal != nil {
			return tell(&news{Refusal: refusal})
		} else if first && p.Restarts != v.Restarts {
			at = 0
		}

		var err error
		if n.data, err = j.output.read(at); err != nil {
			return err
		} else if len(n.data) > 0 {
			n.Offset, n.Head, n.Running = at, j.snapshot().Head, true
		}
		at += int64(len(n.data))
		if p.Stage == ended && at >= p.Output {
			var found bool
			if n.Outcome, found, err = store.Load[*call.Outcome](h.store, jobDataPrefix+j.key+"/outcome"); !found {
				return cmp.Or(err, error(protocol.Unavailable.Errorf("the task has just been dropped")))
			}
		}
		if err := tell(n); err != nil || n.Outcome != nil {
			return err
		} else if at < j.output.size() {
			continue
		}
		select {
		case <-changed:
		case <-quiet.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// release drops a task whose sender wants no more of it, and first cancels it if need be.
func (h *host) release(ctx context.Context, sender protocol.Key, id string) error {
	key := jobKey(sender, id)
	done, err := h.turns.Take(ctx, key)
	if err != nil {
		return err
	}
	defer done()
	j := h.job(key)
	if j == nil {
		return nil
	} else if err := h.cancel(j); err != nil {
		return err
	}
	for {
		changed := j.changed.Next()
		if h.job(key) != j {
			return nil
		} else if j.snapshot().Stage == ended {
			return h.drop(j, h.store.UpdateLazily)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *host) sweep(uptime time.Duration) {
	h.mu.Lock()
	jobs := slices.Collect(maps.Values(h.jobs))
	h.mu.Unlock()
	for _, j := range jobs {
		done, free := h.turns.Try(j.key)
		if !free {
			continue
		}
		if p := j.snapshot(); (p.Stage == ended || p.Stage == arriving) && p.Expires < int64(uptime/time.Second) && h.job(j.key) == j {
			if err := h.drop(j, h.store.UpdateLazily); err != nil {
				h.path.Log.Error("cannot forget an old task", "task", p.ID, "error", err)
			}
		}
		done()
	}
}
