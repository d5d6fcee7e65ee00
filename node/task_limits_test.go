package node_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func TestAShortTimeoutBuysNoFreeOutput(t *testing.T) {
	t.Parallel()
	provider, sender := onCredit(t, 100*sat, 100*sat)
	share(t, provider, costs(10*sat), newTaskGate("most of the answer").ServeTool)
	share(t, provider, tool.Tool{Name: "free"}, newTaskGate("").ServeTool)
	hurried := func(name string) string {
		submitted, err := sender.Submit(t.Context(), task.Request{Request: node.Request{Tool: name, Provider: provider.Key()}, ExecuteTimeout: 300 * time.Millisecond})
		check(t, err)
		return submitted.ID
	}
	paid, free := hurried("paid"), hurried("free")
	taskFails(t, sender, free, protocol.Timeout, "300ms")
	if result, _ := waitTask(t, sender, paid, task.Reader{}); result == nil || len(result.Data) == 0 || result.Receipt.Amount != "10" {
		t.Fatalf("got %+v", result)
	}
	taskFails(t, sender, paid, protocol.Cancelled, "300ms")
	awaitCharged(t, provider, sender, 10*sat)
	for _, name := range []string{"paid", "free"} {
		if shared, found := provider.Shelf().Shared(name, sender.Key()); !found || shared.Reliability != nil {
			t.Errorf("a sender's haste counts against %s: %+v", shared.Name, shared.Reliability)
		}
	}
}

// awaitHeldUp waits until one of a node's tasks is held up for this cause.
func awaitHeldUp(t *testing.T, n *node.Node, id, cause string) {
	t.Helper()
	awaitTask(t, n, id, func(s *task.Task) bool { return strings.Contains(s.Waiting, cause) })
}

func TestTasksThatWaitForRoomDoNotKeepOthersFromBeingCollected(t *testing.T) {
	t.Parallel()
	provider, stranger := pair(t)
	gate := newTaskGate("")
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "slow"}, gate.ServeTool)
	share(t, provider, tool.Tool{Name: "quick"}, counted(&runs))
	submit := func(name string, count int) (ids []string) {
		for range count {
			ids = append(ids, submitTask(t, stranger, node.Request{Tool: name, Provider: provider.Key()}))
		}
		return ids
	}
	slow := submit("slow", 100)
	for _, id := range slow {
		awaitTask(t, stranger, id, func(s *task.Task) bool { return s.State != task.Queued })
	}
	quick := submit("quick", 32)
	awaitHeldUp(t, stranger, quick[0], "at most 100 tasks")
	quick = append(quick, submit("quick", 110)...)
	close(gate.open)
	for _, id := range append(slow, quick...) {
		taskGives(t, stranger, id, "")
	}
	if int(runs.Load()) != len(quick) {
		t.Fatalf("%d runs", runs.Load())
	}
}

func TestTasksFarBackInTheQueueWaitForTheirBudget(t *testing.T) {
	t.Parallel()
	provider, sender := onCredit(t, 1000*sat, 350*sat)
	open := make(chan struct{})
	var runs atomic.Int32
	share(t, provider, costs(10*sat), func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
		runs.Add(1)
		select {
		case <-open:
		case <-ctx.Done():
		}
		return tool.Errorf("which costs less than the ceiling")
	})
	var ids []string
	for range 40 {
		ids = append(ids, submitTask(t, sender, node.Request{Tool: "paid", Provider: provider.Key()}))
		if len(ids) <= 35 {
			awaitTask(t, sender, ids[len(ids)-1], func(s *task.Task) bool { return s.State != task.Queued })
		}
	}
	awaitTask(t, sender, ids[39], func(s *task.Task) bool { return s.State.Ended() || s.Waiting != "" })
	close(open)
	for _, id := range ids {
		taskFails(t, sender, id, protocol.ToolFailed, "costs less")
	}
	awaitCharged(t, provider, sender, 0)
}

func TestTasksUseUpADeal(t *testing.T) {
	t.Parallel()
	lines := []deal.Line{lineOf(2, 3*sat, "")}
	provider, sender := dealtPair(t, lines, lines)
	share(t, provider, costs(10*sat), echo)
	r := node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte("a")}
	for _, id := range []string{submitTask(t, sender, r), submitTask(t, sender, r)} {
		if result := taskGives(t, sender, id, "a"); result.Receipt.Amount != "3" {
			t.Fatal(result.Receipt.Amount)
		}
	}
	wantLeft(t, 0, provider, sender)
	taskFails(t, sender, submitTask(t, sender, r), protocol.DealEnded, "")
	awaitCharged(t, provider, sender, 6*sat)
}

func TestQueuedTasksNeverPayTheListPriceWhenTheirDealEnds(t *testing.T) {
	t.Parallel()
	lines := []deal.Line{lineOf(2, 3*sat, "")}
	provider, sender := dealtPair(t, lines, lines)
	check(t, provider.Reputation().Untrust(sender.Key())) // so that some are unsent when the deal ends
	gate := newTaskGate("")
	share(t, provider, paidTool(gate), gate.ServeTool)
	var ids []string
	for i := range 150 {
		ids = append(ids, submitTask(t, sender, node.Request{Tool: "paid", Provider: provider.Key()}))
		if i == 0 {
			awaitTask(t, sender, ids[0], taskIs(task.Running))
		}
	}
	awaitHeldUp(t, sender, ids[149], "at most 100 tasks")
	close(gate.open)
	for _, id := range ids {
		if result, err := waitTask(t, sender, id, task.Reader{}); err == nil && result.Receipt.Amount != "3" || err != nil && !errors.Is(err, protocol.DealEnded) {
			t.Fatalf("%+v, %v", result, err)
		}
	}
	awaitCharged(t, provider, sender, 6*sat)
}

func TestACancelledTaskWhoseProviderStaysAwayCanBeForgotten(t *testing.T) {
	t.Parallel()
	gate := newTaskGate("")
	provider, sender := taskSides(t, paidTool(gate))
	id := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: bytes.Repeat([]byte("a"), 70_000)})
	awaitTask(t, sender.Node, id, taskIs(task.Running))
	provider.stop(true)
	if status := cancelTask(t, sender.Node, id); !status.Cancelling {
		t.Fatalf("got %+v", status)
	}
	check(t, sender.Tasks().Forget(nil, id))
	taskFails(t, sender.Node, id, protocol.NotFound, "no task")
	provider.start(sender.Node)
	awaitCharged(t, provider.Node, sender.Node, 0)
}
