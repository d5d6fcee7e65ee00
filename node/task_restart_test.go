package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// A taskSide is a node that can stop, or lose all that it has not synced, and start again.
type taskSide struct {
	*node.Node
	t     *testing.T
	dir   string
	disk  *vfs.MemFS
	syncs atomic.Int32
	tools []tool.Tool
}

func newTaskSide(t *testing.T, tools ...tool.Tool) *taskSide {
	s := &taskSide{t: t, dir: t.TempDir(), disk: vfs.NewCrashableMem(), tools: tools}
	s.start()
	return s
}

func (s *taskSide) start(peers ...*node.Node) {
	counted := errorfs.Wrap(s.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) && strings.HasSuffix(op.Path, ".log") {
			s.syncs.Add(1)
		}
		return nil
	}))
	s.Node = start(s.t, node.Config{Dir: s.dir, FS: counted, Prepare: func(n *node.Node) (err error) {
		for _, shared := range s.tools {
			shared.Public = true
			err = errors.Join(err, n.Share(shared))
		}
		return err
	}}, peers...)
}

func (s *taskSide) stop(crash bool) {
	if crash {
		s.disk = s.disk.CrashClone(vfs.CrashCloneCfg{})
	}
	check(s.t, s.Close())
}

// taskSides returns a provider of a tool, and a sender that trusts it and has credit there.
func taskSides(t *testing.T, shared tool.Tool) (provider, sender *taskSide) {
	provider, sender = newTaskSide(t, shared), newTaskSide(t)
	trust(t, sender.Node, provider.Node)
	check(t, provider.Wallet().SetCredit(pay.OneKey(sender.Key()), 100*sat))
	check(t, sender.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(1000 * sat)}))
	_, err := sender.Network().Dial(t.Context(), provider.Addrs()...)
	check(t, err)
	awaitListed(t, sender.Node, shared.Name, provider.Node)
	return provider, sender
}

func stoppedOrCrashed(t *testing.T, test func(t *testing.T, crash bool)) {
	t.Parallel()
	t.Run("stopped", func(t *testing.T) { test(t, false) })
	t.Run("crashed", func(t *testing.T) { test(t, true) })
}

func paidTool(handler tool.Handler) tool.Tool {
	paid := costs(10 * sat)
	paid.Handler, paid.Concurrency = handler, 1
	return paid
}

func TestPaidTasksOutliveTheirSender(t *testing.T) {
	stoppedOrCrashed(t, func(t *testing.T, crash bool) {
		gate := newTaskGate(string(taskNoise(150_000)))
		provider, sender := taskSides(t, paidTool(gate))
		first := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("1")})
		awaitTask(t, sender.Node, first, func(s *task.Task) bool { return s.Output == 150_000 })
		second := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("2")})
		awaitTask(t, sender.Node, second, taskIs(task.Accepted))

		// A node that has restarted asks after its open purchases, which must not void a queued task.
		sender.stop(crash)
		sender.start(provider.Node)
		check(t, sender.Reconcile(t.Context()))
		sender.stop(crash)
		close(gate.open)
		awaitThat(t, "both have run with no sender", func() bool { return len(rows(t, provider.Node)) == 2 })
		provider.stop(false)
		provider.start()
		sender.start(provider.Node)

		rest, err := waitTask(t, sender.Node, first, task.Reader{From: 100_000})
		if check(t, err); string(rest.Data) != gate.first[100_000:]+"1" || rest.Receipt.Amount != "10" {
			t.Fatalf("got %d bytes for %s", len(rest.Data), rest.Receipt.Amount)
		}
		taskGives(t, sender.Node, second, gate.first+"2")
		awaitCharged(t, provider.Node, sender.Node, 20*sat)
		provider.stop(false)
		sender.stop(crash)
		sender.start()
		if taskGives(t, sender.Node, second, gate.first+"2"); gate.runs.Load() != 2 || len(rows(t, sender.Node)) != 2 {
			t.Fatalf("%d runs", gate.runs.Load())
		}
	})
}

func TestTasksWaitForAProviderThatIsAway(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	provider, sender := taskSides(t, paidTool(counted(&runs)))
	taskGives(t, sender.Node, submitTask(t, sender.Node, node.Request{Tool: "paid"}), "")
	provider.stop(false)
	awaitThat(t, "it has gone", func() bool { return !sender.Network().IsConnected(provider.Key()) })
	named := submitTask(t, sender.Node, node.Request{Tool: "paid", Provider: provider.Key(), Data: []byte("a")})
	bare := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("b")})
	dropped := submitTask(t, sender.Node, node.Request{Tool: "paid", Provider: provider.Key()})
	if status := cancelTask(t, sender.Node, dropped); status.State != task.Cancelled {
		t.Fatalf("got %+v", status)
	}
	awaitTask(t, sender.Node, named, func(s *task.Task) bool { return s.State == task.Queued && s.Waiting != "" })
	sender.stop(true)
	sender.start()
	provider.start(sender.Node)
	taskGives(t, sender.Node, named, "a")
	taskGives(t, sender.Node, bare, "b")
	if awaitCharged(t, provider.Node, sender.Node, 30*sat); runs.Load() != 3 {
		t.Fatalf("%d runs", runs.Load())
	}
}

func TestATaskNeverPaysMoreThanWhenItWasSubmitted(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	provider, sender := taskSides(t, paidTool(counted(&runs)))
	for _, price := range []protocol.Amount{20 * sat, 5 * sat} {
		awaitListed(t, sender.Node, "paid", provider.Node)
		provider.stop(false)
		awaitThat(t, "it has gone", func() bool { return !sender.Network().IsConnected(provider.Key()) })
		id := submitTask(t, sender.Node, node.Request{Tool: "paid", Provider: provider.Key()})
		sender.stop(true)
		sender.start()
		provider.tools[0].Pricing.Price = price
		if provider.start(sender.Node); price > 10*sat {
			taskFails(t, sender.Node, id, protocol.PriceChanged, "10 sat")
		} else {
			taskGives(t, sender.Node, id, "")
		}
	}
	if awaitCharged(t, provider.Node, sender.Node, 5*sat); runs.Load() != 1 {
		t.Fatalf("%d runs", runs.Load())
	}
}

func TestTasksAfterTheProvidersRestart(t *testing.T) {
	stoppedOrCrashed(t, func(t *testing.T, crash bool) {
		for _, c := range []struct{ safe, own bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
			t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
				before, after := newTaskGate(strings.Repeat("old", 30_000)), newTaskGate("new")
				close(after.open)
				shared := paidTool(before)
				shared.Safe = c.safe
				provider, sender := taskSides(t, shared)
				if c.own {
					sender = provider
				}
				running := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("1")})
				awaitTask(t, sender.Node, running, func(s *task.Task) bool { return s.Output == 90_000 })
				waiting := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("2")})
				if !c.own {
					awaitTask(t, sender.Node, waiting, taskIs(task.Accepted))
				}
				provider.stop(crash)
				if provider.tools[0].Handler = after; c.own {
					provider.start()
				} else {
					provider.start(sender.Node)
				}

				taskGives(t, sender.Node, waiting, "new2")
				runs := int32(1)
				if c.safe {
					runs++
					taskGives(t, sender.Node, running, "new1")
					var spliced bytes.Buffer
					if _, err := waitTask(t, sender.Node, running, task.Reader{From: 2, Output: &spliced}); !errors.Is(err, protocol.Conflict) || spliced.Len() > 0 {
						t.Fatalf("a reader of the first run got %q, %v", &spliced, err)
					}
					if rest, err := waitTask(t, sender.Node, running, task.Reader{From: 2, Restarts: 1}); err != nil || string(rest.Data) != "w1" {
						t.Fatal(rest, err)
					}
				} else {
					taskFails(t, sender.Node, running, protocol.OutcomeUnknown, "not safe to repeat")
				}
				if before.runs.Load() != 1 || after.runs.Load() != runs {
					t.Fatalf("%d runs, then %d", before.runs.Load(), after.runs.Load())
				}
				if !c.own {
					awaitCharged(t, provider.Node, sender.Node, protocol.Amount(runs)*10*sat)
				}
			})
		}
	})
}

func TestTaskIsCancelledWhileItsProviderIsAway(t *testing.T) {
	t.Parallel()
	gate := newTaskGate("x")
	shared := paidTool(gate)
	shared.Safe = true
	provider, sender := taskSides(t, shared)
	running := submitTask(t, sender.Node, node.Request{Tool: "paid"})
	awaitTask(t, sender.Node, running, func(s *task.Task) bool { return s.Output == 1 })
	waiting := submitTask(t, sender.Node, node.Request{Tool: "paid"})
	awaitTask(t, sender.Node, waiting, taskIs(task.Accepted))
	provider.stop(true)
	if status := cancelTask(t, sender.Node, waiting); !status.Cancelling || status.State.Ended() {
		t.Fatalf("got %+v", status)
	}
	sender.stop(true)
	sender.start()
	provider.start(sender.Node)
	taskFails(t, sender.Node, waiting, protocol.Cancelled, "before it started")

	// As with a call, breaking off after some output is paid for.
	awaitTask(t, sender.Node, running, func(s *task.Task) bool { return s.Output == 1 && s.Restarts == 1 })
	cancelTask(t, sender.Node, running)
	if result := taskFails(t, sender.Node, running, protocol.Cancelled, "pays"); result.Receipt.Amount != "10" || gate.runs.Load() != 2 {
		t.Fatalf("%d runs for %s", gate.runs.Load(), result.Receipt.Amount)
	}
	awaitCharged(t, provider.Node, sender.Node, 10*sat)
}

func TestTaskThatCannotBePaidDoesNotRun(t *testing.T) {
	provider, sender := onCredit(t, 15*sat, 100*sat)
	var runs atomic.Int32
	share(t, provider, costs(10*sat), counted(&runs))
	r := node.Request{Tool: "paid", Provider: provider.Key()}
	taskGives(t, sender, submitTask(t, sender, r), "")
	taskFails(t, sender, submitTask(t, sender, r), protocol.PaymentRequired, "cannot be paid")
	check(t, sender.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(15 * sat)}))
	taskFails(t, sender, submitTask(t, sender, r), protocol.OverBudget, "")
	if awaitCharged(t, provider, sender, 10*sat); runs.Load() != 1 {
		t.Fatalf("%d runs", runs.Load())
	}
}

func TestTaskOnTheNodesOwnToolTakesAtMostThreeSyncs(t *testing.T) {
	n := newTaskSide(t, tool.Tool{Name: "echo", Handler: tool.HandlerFunc(echo)})
	fewest := int32(100) // lazy writes are synced now and then
	for range 20 {
		before := n.syncs.Load()
		taskGives(t, n.Node, submitTask(t, n.Node, node.Request{Tool: "echo", Data: []byte("a")}), "a")
		fewest = min(fewest, n.syncs.Load()-before)
	}
	if fewest != 2 && fewest != 3 { // its submission and its start may share one
		t.Fatalf("it took %d", fewest)
	}
}

func TestTaskOnTheNodesOwnToolIsOnDiskOnceSubmitted(t *testing.T) {
	started := make(chan struct{})
	n := newTaskSide(t, tool.Tool{Name: "hold", Concurrency: 1, Handler: tool.HandlerFunc(func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
		select {
		case started <- struct{}{}:
		case <-ctx.Done():
		}
		<-ctx.Done()
		return ctx.Err()
	})})
	submitTask(t, n.Node, node.Request{Tool: "hold"})
	<-started // so that the second waits, and no start of its own syncs it
	submitTask(t, n.Node, node.Request{Tool: "hold"})
	n.stop(true)
	n.start()
	if tasks, err := n.Tasks().List(nil); len(tasks) != 2 {
		t.Fatalf("%d tasks of 2 outlasted the crash: %v", len(tasks), err)
	}
}
