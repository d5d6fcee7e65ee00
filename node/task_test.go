package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func submitTask(t *testing.T, n *node.Node, r node.Request) string {
	t.Helper()
	submitted, err := n.Submit(t.Context(), task.Request{Request: r})
	check(t, err)
	return submitted.ID
}

func waitTask(t *testing.T, n *node.Node, id string, r task.Reader) (*node.Result, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	return n.Tasks().Wait(ctx, nil, id, r)
}

// taskGives waits for a task that must succeed with this output.
func taskGives(t *testing.T, n *node.Node, id, want string) *node.Result {
	t.Helper()
	result, err := waitTask(t, n, id, task.Reader{})
	if err != nil {
		status, _ := n.Tasks().Status(nil, id)
		t.Fatalf("%v: %+v", err, status)
	} else if string(result.Data) != want {
		t.Fatalf("got %d bytes, %.40q; want %d, %.40q", len(result.Data), result.Data, len(want), want)
	}
	return result
}

func taskFails(t *testing.T, n *node.Node, id string, kind protocol.Kind, words string) *node.Result {
	t.Helper()
	result, err := waitTask(t, n, id, task.Reader{})
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		status, _ := n.Tasks().Status(nil, id)
		t.Fatalf("want %s saying %q, got %v: %+v", kind, words, err, status)
	}
	return result
}

func awaitTask(t *testing.T, n *node.Node, id string, is func(*task.Task) bool) (status *task.Task) {
	t.Helper()
	awaitThat(t, "the task has come so far", func() bool {
		var err error
		status, err = n.Tasks().Status(nil, id)
		return err == nil && is(status)
	})
	return status
}

func taskIs(state task.State) func(*task.Task) bool {
	return func(t *task.Task) bool { return t.State == state }
}

func cancelTask(t *testing.T, n *node.Node, id string) *task.Task {
	t.Helper()
	status, err := n.Tasks().Cancel(t.Context(), nil, id)
	check(t, err)
	return status
}

// A taskGate is a tool that writes its first words, waits to be opened, and echoes.
type taskGate struct {
	first string
	runs  atomic.Int32
	open  chan struct{}
}

func newTaskGate(first string) *taskGate { return &taskGate{first: first, open: make(chan struct{})} }

func (g *taskGate) ServeTool(ctx context.Context, w tool.Writer, r *tool.Request) error {
	g.runs.Add(1)
	w.SetContentType("text/plain")
	w.Progress(tool.Progress{Done: 1, Total: 2, Message: "half"})
	io.WriteString(w, g.first)
	select {
	case <-g.open:
		return echo(ctx, w, r)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func taskNoise(size int) []byte {
	noise := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(noise)
	return noise
}

func TestTaskIsFollowedAndReadByOffset(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		gate, body := newTaskGate("start:"), taskNoise(5<<20+17)
		share(t, provider, tool.Tool{Name: "slow"}, gate.ServeTool)
		id := submitTask(t, consumer, node.Request{Tool: "slow", Params: []byte(`{"a":1}`), Body: bytes.NewReader(body)})
		status := awaitTask(t, consumer, id[:8], func(s *task.Task) bool { return s.Output == 6 && s.Progress != nil })
		if status.State != task.Running || status.Progress.Message != "half" || !status.EstimatedFinish.After(status.Submitted) {
			t.Fatalf("got %+v", status)
		}
		if err := consumer.Tasks().Forget(nil, id); !errors.Is(err, protocol.Conflict) {
			t.Fatal(err)
		}
		var read bytes.Buffer
		ctx, leave := context.WithCancel(t.Context())
		_, err := consumer.Tasks().Wait(ctx, nil, id, task.Reader{Output: &read, Changed: func(*task.Task) { leave() }})
		if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		close(gate.open)
		want := "start:" + string(body)
		result, err := waitTask(t, consumer, id, task.Reader{From: int64(read.Len()), Output: &read})
		if check(t, err); read.String() != want || result.Receipt.ResponseHash != protocol.HashOf(read.Bytes()) || result.ContentType != "text/plain" {
			t.Fatalf("read %d bytes of %s", read.Len(), result.ContentType)
		}
		for _, from := range []int{3, 65536, 70001, len(want)} {
			if rest, err := waitTask(t, consumer, id, task.Reader{From: int64(from)}); err != nil || string(rest.Data) != want[from:] {
				t.Fatalf("from %d: %v", from, err)
			}
		}
		if _, err := waitTask(t, consumer, id, task.Reader{From: int64(len(want) + 1)}); !errors.Is(err, protocol.Malformed) {
			t.Fatal(err)
		}
		check(t, consumer.Tasks().Forget(nil, id))
		if taskFails(t, consumer, id, protocol.NotFound, "no task"); gate.runs.Load() != 1 || len(rows(t, consumer)) != 1 || len(rows(t, provider)) != 1 {
			t.Fatalf("%d runs", gate.runs.Load())
		}
	})
}

func TestTaskIsCancelledOrTimesOut(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		gate := newTaskGate("x")
		share(t, provider, tool.Tool{Name: "slow", Concurrency: 1}, gate.ServeTool)
		first := submitTask(t, consumer, node.Request{Tool: "slow"})
		awaitTask(t, consumer, first, taskIs(task.Running))
		second := submitTask(t, consumer, node.Request{Tool: "slow"})
		if provider != consumer {
			awaitTask(t, consumer, second, taskIs(task.Accepted))
		}
		timed, err := consumer.Submit(t.Context(), task.Request{Request: node.Request{Tool: "slow"}, ExecuteTimeout: 20 * time.Millisecond})
		check(t, err)
		awaitThat(t, "it has waited for longer than it may run", func() bool { return time.Since(timed.Submitted) > 50*time.Millisecond })

		cancelTask(t, consumer, second)
		taskFails(t, consumer, second, protocol.Cancelled, "before it started")
		cancelTask(t, consumer, first)
		taskFails(t, consumer, first, protocol.Cancelled, "while it ran")
		if result := taskFails(t, consumer, timed.ID, protocol.Timeout, "20ms"); result == nil || gate.runs.Load() != 2 {
			t.Fatalf("%d runs, and the result %v", gate.runs.Load(), result)
		}
		if a, b := cancelTask(t, consumer, first), cancelTask(t, consumer, timed.ID); a.State != task.Cancelled || b.State != task.Failed {
			t.Fatal(a, b)
		}
	})
}

func TestTaskWithAnIDRunsOnce(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		var runs atomic.Int32
		share(t, provider, tool.Tool{Name: "echo"}, counted(&runs))
		r := node.Request{Tool: "echo", Data: []byte("a"), ID: "1"}
		id := submitTask(t, consumer, r)
		if taskGives(t, consumer, id, "a"); submitTask(t, consumer, r) != id {
			t.Fatal("the same id made another task")
		}
		if _, err := consumer.Submit(t.Context(), task.Request{Request: node.Request{Tool: "echo", Data: []byte("b"), ID: "1"}}); !errors.Is(err, protocol.Conflict) {
			t.Fatal(err)
		}
		check(t, consumer.Tasks().Forget(nil, id))
		if _, err := waitTask(t, consumer, submitTask(t, consumer, r), task.Reader{}); !errors.Is(err, protocol.ResultGone) && !errors.Is(err, protocol.Conflict) || runs.Load() != 1 {
			t.Fatalf("%d runs, %v", runs.Load(), err)
		}
	})
}

func TestBadTasksAreRefused(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "echo", Params: `{"required": ["to"]}`}, echo)
	for _, c := range []struct {
		r    task.Request
		kind protocol.Kind
	}{
		{task.Request{Request: node.Request{Tool: "absent", Provider: provider.Key()}}, protocol.NotFound},
		{task.Request{Request: node.Request{Tool: ""}}, protocol.Malformed},
		{task.Request{Request: node.Request{Tool: "http://127.0.0.1:1/tool/x"}}, protocol.Malformed},
		{task.Request{Request: node.Request{Tool: "echo", Output: io.Discard}}, protocol.Malformed},
		{task.Request{Request: node.Request{Tool: "echo"}, ExecuteTimeout: -1}, protocol.Malformed},
		{task.Request{Request: node.Request{Tool: "echo", Params: []byte("[")}}, protocol.InvalidParams},
		{task.Request{Request: node.Request{Tool: "echo", Body: strings.NewReader(""), BodySize: task.MaxBytes + 1}}, protocol.TooLarge},
		{task.Request{Request: node.Request{Tool: "echo", Body: strings.NewReader("a"), BodySize: 2}}, protocol.EnvelopeMismatch},
		{task.Request{Request: node.Request{Tool: "echo", Body: io.MultiReader(bytes.NewReader(taskNoise(200_000)), iotest.ErrReader(protocol.Timeout))}}, protocol.Timeout},
	} {
		awaitListed(t, consumer, "echo", provider)
		if _, err := consumer.Submit(t.Context(), c.r); !errors.Is(err, c.kind) {
			t.Errorf("%+v: want %s, got %v", c.r, c.kind, err)
		}
	}
	if all, _ := consumer.Tasks().List(nil); len(all) != 0 {
		t.Fatalf("%d were kept", len(all))
	}
	taskFails(t, consumer, submitTask(t, consumer, node.Request{Tool: "echo"}), protocol.InvalidParams, "to")
}

func TestAgentsHaveTheirOwnTasks(t *testing.T) {
	n := start(t, node.Config{})
	share(t, n, tool.Tool{Name: "echo"}, echo)
	ann, bob := addAgent(t, n, "ann", access.Grants{}), addAgent(t, n, "bob", access.Grants{Tools: []string{"other"}})
	r := task.Request{Request: node.Request{Tool: "echo", Data: []byte("a"), ID: "1"}}
	if _, err := bob.Submit(t.Context(), r); !errors.Is(err, protocol.Forbidden) {
		t.Fatal(err)
	}
	hers, err := ann.Submit(t.Context(), r)
	check(t, err)
	result, err := ann.WaitTask(t.Context(), hers.ID, task.Reader{})
	check(t, err)
	_, err = ann.Row(result.Receipt.ID)
	check(t, err)
	taskGives(t, n, submitTask(t, n, r.Request), "a")

	_, status := bob.Task(hers.ID)
	_, cancel := bob.CancelTask(t.Context(), hers.ID[:6])
	_, wait := bob.WaitTask(t.Context(), hers.ID, task.Reader{})
	for _, err := range []error{status, cancel, wait, bob.ForgetTask(hers.ID)} {
		if !errors.Is(err, protocol.NotFound) {
			t.Error(err)
		}
	}
	own, _ := ann.Tasks()
	if all, _ := n.Tasks().List(nil); len(own) != 1 || len(all) != 2 || all[0].Agent != "ann" {
		t.Fatal(own, all)
	}
}

func TestQueuedTasksAllReachTheProviderAndRunOnce(t *testing.T) {
	provider, consumer := pair(t)
	trust(t, provider, consumer)
	gate := newTaskGate("")
	share(t, provider, tool.Tool{Name: "slow", Concurrency: 2}, gate.ServeTool)
	share(t, provider, tool.Tool{Name: "quick"}, echo)
	var ids []string
	for i := range 100 {
		ids = append(ids, submitTask(t, consumer, node.Request{Tool: "slow", Data: fmt.Append(nil, i)}))
	}
	for _, id := range ids {
		awaitTask(t, consumer, id, func(s *task.Task) bool { return s.State != task.Queued })
	}
	taskGives(t, consumer, submitTask(t, consumer, node.Request{Tool: "quick", Data: []byte("first")}), "first")
	cancelTask(t, consumer, ids[99])
	taskFails(t, consumer, ids[99], protocol.Cancelled, "before it started")
	close(gate.open)
	for i, id := range ids[:99] {
		taskGives(t, consumer, id, fmt.Sprint(i))
	}
	if gate.runs.Load() != 99 {
		t.Fatalf("%d runs", gate.runs.Load())
	}
}

func TestAStrangersTasksWaitForRoom(t *testing.T) {
	provider, consumer := pair(t)
	gate := newTaskGate("")
	share(t, provider, tool.Tool{Name: "slow"}, gate.ServeTool)
	var ids []string
	for range 101 {
		ids = append(ids, submitTask(t, consumer, node.Request{Tool: "slow"}))
	}
	awaitThat(t, "one is told of the limit", func() bool {
		all, _ := consumer.Tasks().List(nil)
		return slices.ContainsFunc(all, func(s *task.Task) bool { return strings.Contains(s.Waiting, "at most 100 tasks") })
	})
	close(gate.open)
	for _, id := range ids {
		taskGives(t, consumer, id, "")
	}
	if gate.runs.Load() != 101 {
		t.Fatalf("%d runs", gate.runs.Load())
	}
}

// A taskBackend is down until it is told otherwise.
type taskBackend struct {
	tool.HandlerFunc
	up atomic.Bool
}

func (b *taskBackend) Check(context.Context) error {
	if b.up.Load() {
		return nil
	}
	return tool.ErrDown
}

func TestTaskWaitsForItsBackend(t *testing.T) {
	t.Parallel()
	n := start(t, node.Config{})
	var once sync.Once
	backend := &taskBackend{HandlerFunc: func(ctx context.Context, w tool.Writer, r *tool.Request) (err error) {
		if once.Do(func() { err = tool.ErrDown }); err != nil {
			return err
		}
		return echo(ctx, w, r)
	}}
	check(t, n.Share(tool.Tool{Name: "lamp", Public: true, Handler: backend}))
	id := submitTask(t, n, node.Request{Tool: "lamp", Provider: n.Key(), Data: []byte("on")})
	awaitTask(t, n, id, func(s *task.Task) bool { return strings.Contains(s.Waiting, "down") })
	backend.up.Store(true)
	taskGives(t, n, id, "on")
}
