package task

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// The provider's keys, each followed by a job's key.
const (
	jobPrefix     = "/task/job/"      // post
	jobDataPrefix = "/task/job-data/" // its spools, and "/outcome"
)

// jobKey holds nothing that a sender spelt, so that no job's keys can lie among another's.
func jobKey(sender protocol.Key, id string) string {
	return protocol.Derive("task job", sender.String(), id).String()
}

// A stage is how far a job has come.
type stage string

const (
	arriving stage = "arriving"
	queued   stage = "queued"
	running  stage = "running"
	ended    stage = "ended"
)

// A post is what the provider stores of a task.
type post struct {
	ID      string `json:"id"`
	Terms   terms  `json:"terms"`
	Known   bool   `json:"known,omitzero"`
	Place   int64  `json:"place,omitzero"`
	Stage   stage  `json:"stage"`
	Expires int64  `json:"expires"` // seconds of uptime; only while it is arriving or has ended

	// Device is the tool's when the task came: empty for the node's own, and nil if that is not known.
	Device *string `json:"device,omitzero"`

	Started  bool      `json:"started,omitzero"` // in any run
	Safe     bool      `json:"safe,omitzero"`
	Restarts int       `json:"restarts,omitzero"`
	Head     call.Head `json:"head,omitzero"`
	Output   int64     `json:"output,omitzero"` // once it has ended
}

// A job is one task, on the provider's side.
type job struct {
	host          *host
	key           string
	lane          laneKey
	accounts      []account
	forOutput     []account // the same, with the limits of the present run
	input, output *spool
	changed       work.Signal
	chore         seat

	mu        sync.Mutex
	post      post
	stop      context.CancelFunc // set while a run has the job, and only that may change its post
	cancelled bool
	refusal   *protocol.Problem // why it was dropped unstarted
	waiting   string
	estimate  time.Time
	progress  *tool.Progress
}

func (h *host) newJob(p post) *job {
	sender := p.Terms.Envelope.Consumer
	key := jobKey(sender, p.ID)
	return &job{
		host: h, key: key, post: p, accounts: senderAccounts(sender, p.Known),
		lane:  laneKey{peer: sender, tool: tool.Fold(ahp.ToolName(p.Terms.Envelope.Tool))},
		input: inputOf(h.store, jobDataPrefix+key, 0), output: outputOf(h.store, jobDataPrefix+key, p.Restarts, p.Output),
	}
}

func (j *job) snapshot() post {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.post
}

func (j *job) edit(change func()) {
	j.mu.Lock()
	change()
	j.mu.Unlock()
	j.changed.Fire()
}

// load takes up a stored job. One that was running starts over if its tool is safe, and ends if not.
func (h *host) load(p post) (err error) {
	j := h.newJob(p)
	switch p.Stage {
	case arriving:
		err = j.input.recover()
	case running:
		if err = j.output.recover(); err == nil && p.Safe && p.Restarts < maxRestarts {
			j.post.Stage, j.post.Restarts = queued, p.Restarts+1
			err = h.store.Update(func(tx *store.Tx) error {
				j.output.drop(tx)
				return tx.Save(jobPrefix+j.key, &j.post)
			})
			j = h.newJob(j.post)
		}
		fallthrough
	case queued:
		j.input.saved = p.Terms.Input.size()
	}
	if err != nil {
		return err
	}
	h.jobs[j.key] = j
	h.room.add(j.accounts, j.load())
	switch j.post.Stage {
	case queued:
		h.loaded = append(h.loaded, j)
	case running:
		return h.fail(j, protocol.OutcomeUnknown.Errorf("the provider stopped while the task ran, and its tool is not safe to repeat"))
	}
	return nil
}

// load is what the job counts for in its accounts.
func (j *job) load() load {
	if p := j.snapshot(); p.Stage != ended {
		return load{1, p.Terms.Input.size() + j.output.size()}
	}
	return load{1, j.output.size()}
}

func errDown(t call.Shared) error {
	return protocol.Unavailable.Errorf("the backend of %q is down", t.Name)
}

// run is a job's chore.
func (h *host) run(j *job, refused time.Duration) (pause error) {
	ctx, stop := context.WithCancel(h.ctx)
	defer stop()
	j.mu.Lock()
	p, skip := j.post, j.cancelled
	if !skip {
		j.stop = stop
	}
	j.mu.Unlock()
	if skip {
		return nil
	}

	h.lanes.resize(j.lane, h.widthOf(j.lane.tool, j.lane.peer)) // the tool may have been shared again
	shared, found := h.path.Shelf.Shared(j.lane.tool, j.lane.peer)
	var err error
	if shared.Down != nil {
		err = errDown(shared)
	} else if err = h.serve(ctx, j, shared.Pricing); err == nil {
		return nil
	}
	if _, still := h.path.Shelf.Shared(j.lane.tool, j.lane.peer); !still { // it may have gone since the first look
		found = false
	}
	started := j.snapshot().Stage == running && !call.NeverStarted(err)
	if !started && j.snapshot().Stage == running { // its backend turned out to be down
		if err := h.store.UpdateLazily(func(tx *store.Tx) error { return tx.Save(jobPrefix+j.key, &p) }); err != nil {
			return nil // nothing more is written until the node restarts
		}
		j.edit(func() { j.post = p })
	}
	switch {
	case h.ctx.Err() != nil || h.store.Err() != nil:
		return nil // the next start sees to it
	case started:
	case h.path.Traffic.Begun():
		pause = work.ErrStopping() // it stays queued, for the next start
	case errors.Is(err, protocol.Limit), errors.Is(err, protocol.Unavailable) && shared.Down != nil:
		pause = err
	case (errors.Is(err, protocol.Unavailable) || !found) && refused < grace:
		pause = &doubtful{err}
	}
	var cancelled bool
	j.edit(func() {
		if cancelled = j.cancelled; pause != nil && !cancelled {
			j.stop, j.waiting = nil, pause.Error()
		}
	})
	switch {
	case cancelled && (started || p.Started):
		err = h.fail(j, errCancelledLate())
	case cancelled:
		err = h.fail(j, errCancelledEarly())
	case pause != nil:
		return pause
	case !call.NeverStarted(err):
		err = h.fail(j, protocol.ProblemOf(err))
	case p.Started:
		err = h.fail(j, protocol.OutcomeUnknown.Errorf("the provider stopped while the task ran, and cannot run it again: %v", err))
	case !found && p.Device != nil && *p.Device != "": // sent again, it might reach the device's namesake
		err = h.fail(j, protocol.Cancelled.Errorf("the device no longer offers %q", j.lane.tool))
	default:
		// The sender is free to send it again, having paid for instance. So it must be gone for good.
		refusal := protocol.ProblemOf(err)
		if err = h.drop(j, h.path.Updater(true, j.lane.peer)); err == nil {
			j.edit(func() { j.refusal = refusal })
		}
	}
	if err != nil {
		h.path.Log.Error("cannot record how a task ended", "task", p.ID, "error", err)
	}
	return nil
}

func errCancelledLate() *protocol.Problem {
	return protocol.Cancelled.Errorf("the task was cancelled while it ran, and may have done part of its work")
}

// serve takes a job through the provider's half of a call. With no error it has ended.
func (h *host) serve(ctx context.Context, j *job, pricing tool.Pricing) error {
	p := j.snapshot()
	j.forOutput = j.accounts
	if e := &p.Terms.Envelope; !p.Known && e.Rail != "" && (pricing.Price > 0 || e.Deal != "") {
		accounts, release, err := h.room.setAside(e.Consumer)
		if err != nil {
			return err
		}
		defer release()
		j.forOutput = accounts
	}
	params, body, err := p.Terms.Input.open(j.input)
	if err != nil {
		return err
	}
	order := &call.Order{Envelope: &p.Terms.Envelope, Params: params, Body: body, BodySize: p.Terms.Input.BodySize, ContentType: p.Terms.ContentType}
	var last *post
	done, err := h.path.ServeStored(ctx, order, &call.Storage{
		Sink: j, Timeout: p.Terms.timeout(), Device: p.Device,
		Begin: func(tx *store.Tx, safe bool) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			now := p
			now.Stage, now.Started, now.Safe = running, true, safe
			j.edit(func() { j.post, j.waiting = now, "" })
			return tx.Save(jobPrefix+j.key, &now)
		},
		End: func(tx *store.Tx, done *call.Outcome) (err error) {
			last, err = j.conclude(tx, done)
			return err
		},
	})
	if err != nil {
		return err
	} else if last == nil { // the path knew the call by its nonce, and did not run it
		return h.end(j, done)
	}
	j.concluded(last)
	return nil
}

// Send implements call.Sink.
func (j *job) Send(_ context.Context, piece []byte, head call.Head) error {
	size := j.output.size()
	if size+int64(len(piece)) > MaxBytes {
		return errTooLarge("output")
	} else if err := j.host.room.take(j.forOutput, load{bytes: int64(len(piece))}); err != nil {
		if refusal, _ := errors.AsType[full](err); size > 0 && !refusal.shared {
			return protocol.TooLarge.Errorf("%v", err) // which is paid for, or filling its quota would get a sender the output for nothing
		}
		return tool.Errorf("%v", err) // a failure, which costs the sender nothing
	}
	if size == 0 {
		j.mu.Lock()
		j.post.Head = head
		j.mu.Unlock()
	}
	defer j.changed.Fire()
	return j.output.append(piece)
}

// Progress implements call.Sink.
func (j *job) Progress(_ context.Context, p tool.Progress) error {
	j.edit(func() { j.progress = &p })
	return nil
}

// conclude writes how a job ended. concluded follows the transaction.
func (j *job) conclude(tx *store.Tx, done *call.Outcome) (*post, error) {
	p := j.snapshot()
	p.Stage, p.Output, p.Expires = ended, j.output.size(), expiry(j.host.store, Kept)
	j.input.drop(tx)
	j.output.seal(tx)
	return &p, cmp.Or(tx.Save(jobDataPrefix+j.key+"/outcome", done), tx.Save(jobPrefix+j.key, &p))
}

func (j *job) concluded(p *post) {
	j.output.sealed()
	j.host.room.add(j.accounts, load{bytes: -p.Terms.Input.size()})
	j.edit(func() { j.post, j.waiting = *p, "" })
}

func (h *host) end(j *job, done *call.Outcome) error {
	var p *post
	err := h.path.Updater(true, j.lane.peer)(func(tx *store.Tx) (err error) {
		p, err = j.conclude(tx, done)
		return err
	})
	if err == nil {
		j.concluded(p)
	}
	return err
}

// fail ends a job with no receipt.
func (h *host) fail(j *job, problem *protocol.Problem) error {
	return h.end(j, &call.Outcome{Problem: problem})
}

// cancel ends a job that waits, or has its run end it. The caller has the job's turn.
func (h *host) cancel(j *job) error {
	j.mu.Lock()
	p, stop, before := j.post, j.stop, j.cancelled
	j.cancelled = true
	j.mu.Unlock()
	h.lanes.withdraw(&j.chore)
	switch {
	case before || p.Stage == ended:
	case stop != nil:
		stop()
	case p.Started:
		return h.fail(j, errCancelledLate())
	default:
		return h.fail(j, errCancelledEarly())
	}
	return nil
}

// drop forgets a job that is not running, all but that it has run.
func (h *host) drop(j *job, update func(func(*store.Tx) error) error) error {
	p, uptime := j.snapshot(), h.store.Uptime()
	err := update(func(tx *store.Tx) error {
		if j.output.drop(tx); p.Stage != ended {
			j.input.drop(tx)
		}
		tx.Delete(jobDataPrefix + j.key + "/outcome")
		tx.Delete(jobPrefix + j.key)
		if p.Started {
			return ran.Put(tx, uptime, j.key, []byte{1})
		}
		return nil
	})
	if err == nil {
		h.mu.Lock()
		delete(h.jobs, j.key)
		h.mu.Unlock()
		held := j.load()
		h.room.add(j.accounts, load{-held.tasks, -held.bytes})
	}
	return err
}
