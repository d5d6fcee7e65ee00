package api

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

const (
	maxWhole  = 1 << 20  // bytes of output that task_wait gives at once
	pageBytes = 64 << 10 // and task_read
	maxListed = 50
	maxRun    = int(tool.MaxTimeout / time.Second)
)

var taskTools = []AgentOperation{taskSubmit, taskWait, taskRead, taskList, taskCancel, taskForget}

// shownTask returns a task with its provider's words fit to show to a model.
func shownTask(t *task.Task, err error) (*task.Task, error) {
	if err != nil {
		return nil, err
	}
	shown := *t
	shown.Waiting, shown.ContentType = ShownText(t.Waiting), ShownText(t.ContentType)
	if p := t.Progress; p != nil {
		shown.Progress = &tool.Progress{Done: p.Done, Total: p.Total, Message: ShownText(p.Message)}
	}
	if t.Problem != nil {
		problem := *t.Problem
		problem.Detail, problem.Hint = ShownText(problem.Detail), ShownText(problem.Hint)
		shown.Problem = &problem
	}
	return &shown, nil
}

type taskOrder struct {
	toolCall
	Timeout int `json:"timeout_seconds,omitzero" jsonschema:"the longest that the tool may run; waiting to start does not count"`
}

var taskSubmit = agentOp(AgentOperation{
	Name:  "task_submit",
	About: "Start a call in the background, for a slow tool or a provider that is away. It takes call_tool's arguments, and survives restarts. Collect it with task_wait.",
}, func(ctx context.Context, s *AgentSession, r taskOrder) (*task.Task, error) {
	if r.Timeout < 0 || r.Timeout > maxRun {
		return nil, protocol.Malformed.Errorf("timeout_seconds is from 1 to %d", maxRun)
	}
	request, err := r.request()
	if err != nil {
		return nil, err
	}
	return shownTask(s.Agent.Submit(ctx, task.Request{Request: request, ExecuteTimeout: time.Duration(r.Timeout) * time.Second}))
})

type ownTask struct {
	Task string `json:"task" jsonschema:"the task's id"`
}

// watch returns a task when it has ended, or enough says so, or the seconds have passed.
func (s *AgentSession) watch(ctx context.Context, id string, seconds int, enough func(*task.Task) bool) (*task.Task, error) {
	if seconds < 0 || seconds > maxWait {
		return nil, protocol.Malformed.Errorf("wait_seconds is from 0 to %d", maxWait)
	}
	waiting, stop := context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
	defer stop()
	var told tool.Progress
	changed := func(t *task.Task) {
		if t.Progress != nil && *t.Progress != told && s.Progress != nil {
			told = *t.Progress
			s.Progress(told)
		}
		if enough(t) {
			stop()
		}
	}
	for {
		t, err := s.Agent.Task(id)
		if err != nil || t.State.Ended() || enough(t) || waiting.Err() != nil {
			return t, err
		}
		// How the wait ended shows in the task. Only output that started over is a reason to go on.
		_, err = s.Agent.WaitTask(waiting, id, task.Reader{From: t.Output, Restarts: t.Restarts, Output: io.Discard, Changed: changed})
		if err == nil || protocol.ProblemOf(err).Kind() != protocol.Conflict {
			stop()
		}
	}
}

type awaiting struct {
	ownTask
	Wait int `json:"wait_seconds,omitzero" jsonschema:"wait up to so long for it to end; at most 50"`
}

type uncollected struct {
	*task.Task
	Next string `json:"next"` // what the model can do about it
}

var taskWait = agentOp(AgentOperation{
	Name: "task_wait", ReadOnly: true,
	About: "Collect a task. One that has ended gives its result as call_tool would. Any other gives its state and progress, and goes on.",
}, func(ctx context.Context, s *AgentSession, r awaiting) (any, error) {
	t, err := shownTask(s.watch(ctx, r.Task, r.Wait, func(*task.Task) bool { return false }))
	switch {
	case err != nil:
		return nil, err
	case !t.State.Ended():
		return uncollected{t, "It has not ended. Call task_wait again, with wait_seconds."}, nil
	case t.Output > maxWhole:
		if t.Receipt != "" {
			s.Last.receipt.Store(&t.Receipt)
		}
		return uncollected{t, "Its output is too large to give at once. Call task_read."}, nil
	}
	result, err := s.Agent.WaitTask(ctx, r.Task, task.Reader{})
	if result != nil {
		s.Last.receipt.Store(new(result.Receipt.ID))
	}
	return result, err
})

type paging struct {
	ownTask
	From     int64 `json:"from,omitzero" jsonschema:"the offset of the first byte: the last page's next"`
	Restarts int   `json:"restarts,omitzero" jsonschema:"the last page's restarts"`
	Wait     int   `json:"wait_seconds,omitzero" jsonschema:"if there is nothing new, wait up to so long for more; at most 50"`
}

type page struct {
	State    task.State        `json:"state"`
	Text     *string           `json:"text,omitzero"`
	Base64   []byte            `json:"base64,omitzero"`
	Next     int64             `json:"next"`
	Restarts int               `json:"restarts"`
	End      bool              `json:"end"`
	Problem  *protocol.Problem `json:"problem,omitzero"`
}

var taskRead = agentOp(AgentOperation{
	Name: "task_read", ReadOnly: true,
	About: "Read a task's output in pages of 64 KiB, also while it runs. It is whole, and matches its receipt, only when end is true and the state is done.",
}, func(ctx context.Context, s *AgentSession, r paging) (*page, error) {
	if r.From < 0 {
		return nil, protocol.Malformed.Errorf("from cannot be negative")
	}
	stale := func(t *task.Task) bool { return r.From > 0 && t.Restarts != r.Restarts }
	t, err := shownTask(s.watch(ctx, r.Task, r.Wait, func(t *task.Task) bool { return t.Output > r.From || stale(t) }))
	switch {
	case err != nil:
		return nil, err
	case stale(t):
		return nil, protocol.Conflict.Errorf("the tool has run again after a crash, and its output has started over").
			WithHint("drop what you have read, and read from 0; give each page's restarts when you ask for the next")
	case r.From > t.Output:
		return nil, protocol.Malformed.Errorf("from is %d, and the output has %d bytes", r.From, t.Output)
	}
	data, err := s.readOutput(ctx, r.Task, task.Reader{From: r.From, Restarts: t.Restarts}, int(min(t.Output-r.From, pageBytes)))
	if err != nil {
		return nil, err
	}
	p := &page{State: t.State, Restarts: t.Restarts, Problem: t.Problem, End: t.State.Ended() && r.From+int64(len(data)) == t.Output}
	if text := wholeCharacters(data); !p.End && len(text) > 0 && utf8.Valid(text) {
		data = text
	}
	if p.Next = r.From + int64(len(data)); utf8.Valid(data) {
		p.Text = new(string(data))
	} else {
		p.Base64 = data
	}
	return p, nil
})

// wholeCharacters leaves out a last character that is cut short.
func wholeCharacters(text []byte) []byte {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return text[:i]
		}
	}
	return text
}

// readOutput returns so many bytes of output, which the task already has.
func (s *AgentSession) readOutput(ctx context.Context, id string, r task.Reader, size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	ctx, stop := context.WithTimeout(ctx, maxWait*time.Second)
	defer stop()
	w := &pageWriter{data: make([]byte, 0, size), full: stop}
	restarted := false
	r.Output, r.Changed = w, func(t *task.Task) { restarted = restarted || t.Restarts != r.Restarts }
	_, err := s.Agent.WaitTask(ctx, id, r)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.data) == size && !restarted {
		return w.data, nil
	} else if restarted || err == nil {
		err = protocol.Conflict.Errorf("the output started over while it was being read").WithHint("read it from 0")
	}
	return nil, err
}

// A pageWriter keeps what fits in its data.
type pageWriter struct {
	mu   sync.Mutex // a wait that ends early may leave a Write behind
	data []byte
	full func()
}

func (w *pageWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(p), cap(w.data)-len(w.data))
	if w.data = append(w.data, p[:n]...); len(w.data) == cap(w.data) {
		w.full()
		return n, io.ErrShortWrite
	}
	return n, nil
}

type taskPaging struct {
	Skip int `json:"skip,omitzero" jsonschema:"leave out so many of the newest"`
}

type ownTasks struct {
	Tasks []*task.Task `json:"tasks"`
	More  int          `json:"more,omitzero"` // older ones that were left out
}

var taskList = agentOp(AgentOperation{
	Name: "task_list", ReadOnly: true,
	About: "List your tasks, newest first, 50 at a time.",
}, func(_ context.Context, s *AgentSession, r taskPaging) (listed ownTasks, _ error) {
	if r.Skip < 0 {
		return listed, protocol.Malformed.Errorf("skip cannot be negative")
	}
	all, err := s.Agent.Tasks()
	all = all[:max(0, len(all)-r.Skip)]
	listed.More = max(0, len(all)-maxListed)
	for _, t := range slices.Backward(all[listed.More:]) {
		t, _ = shownTask(t, nil)
		listed.Tasks = append(listed.Tasks, t)
	}
	return listed, err
})

var taskCancel = agentOp(AgentOperation{
	Name:  "task_cancel",
	About: "Cancel a task that waits or runs. It is \"cancelling\" until its provider has said how it ended.",
}, func(ctx context.Context, s *AgentSession, r ownTask) (*task.Task, error) {
	return shownTask(s.Agent.CancelTask(ctx, r.Task))
})

var taskForget = agentOp(AgentOperation{
	Name:  "task_forget",
	About: "Delete a task that has ended, with its output, to make room for more. Its receipt stays.",
}, func(_ context.Context, s *AgentSession, r ownTask) (*task.Task, error) {
	t, err := s.Agent.Task(r.Task)
	if err == nil {
		err = s.Agent.ForgetTask(r.Task)
	}
	return shownTask(t, err)
})
