package node_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// What sharing a tool again does to its calls and tasks.

func TestSharingAgainGivesNoMoreFreeCalls(t *testing.T) {
	provider, consumer := onCredit(t, 100*sat, 100*sat)
	shared := costs(10 * sat)
	shared.Pricing.Free = tool.Quota{Calls: 1, Per: "day"}
	for i, want := range []protocol.Amount{0, 10 * sat, 10 * sat} {
		if i == 2 { // as when a server's tools go while it is down
			check(t, provider.Unshare("paid"))
		}
		share(t, provider, shared, echo)
		if got := call(t, consumer, node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte("x")}).Receipt.Charge(); got != want {
			t.Errorf("call %d cost %v, not %v", i, got, want)
		}
	}
}

func TestSharingAgainRunsNoMoreAtOnce(t *testing.T) {
	n, gate := start(t, node.Config{}), newTaskGate("")
	request := node.Request{Tool: "one", Data: []byte("x")}
	share(t, n, tool.Tool{Name: "one", Concurrency: 1}, gate.ServeTool)
	first := inBackground(t.Context(), n, request)
	awaitThat(t, "the first call runs", func() bool { return gate.runs.Load() == 1 })
	share(t, n, tool.Tool{Name: "one", About: "new words", Concurrency: 1, Timeout: 100 * time.Millisecond}, gate.ServeTool)
	if _, err := n.Call(t.Context(), request); err == nil || gate.runs.Load() != 1 {
		t.Errorf("a second call gave %v, and %d have started", err, gate.runs.Load())
	}
	close(gate.open)
	check(t, <-first)
	call(t, n, request)
}

func TestQueuedTasksFollowARaisedConcurrency(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		gate := newTaskGate("")
		share(t, provider, tool.Tool{Name: "slow", Concurrency: 1}, gate.ServeTool)
		var ids []string
		for range 4 {
			ids = append(ids, submitTask(t, consumer, node.Request{Tool: "slow", Provider: provider.Key(), Data: []byte("x")}))
			awaitThat(t, "the first task runs", func() bool { return gate.runs.Load() == 1 })
			if provider != consumer {
				awaitTask(t, consumer, ids[len(ids)-1], func(t *task.Task) bool { return t.State != task.Queued })
			}
		}
		var running atomic.Int32
		together := make(chan struct{})
		share(t, provider, tool.Tool{Name: "slow", Concurrency: 3, Timeout: 10 * time.Second}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
			if running.Add(1) == 3 {
				close(together)
			}
			select {
			case <-together:
				return echo(ctx, w, r)
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		close(gate.open)
		for _, id := range ids {
			taskGives(t, consumer, id, "x")
		}
	})
}
