package hub_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

func (d *device) asks(to msg.DID, capability string) *msg.Message {
	return must(d.Compose(msg.TypeTaskRequest, to.Address(), msg.TaskRequest{Capability: capability}))
}

// runs returns the result or the refusal of a task.
func (d *device) runs(to msg.DID, capability string) (string, error) {
	d.h.t.Helper()
	m := d.send(d.asks(to, capability))
	if m.Type == msg.TypeTaskAccept {
		m = d.gets(msg.TypeTaskResult)
		d.ack(m)
	}
	result := payloadOf[msg.TaskResult](m)
	if result.Problem != nil {
		return "", result.Problem
	}
	output, _ := result.Output()
	return string(output), nil
}

func TestAMemberCallsADevice(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, other, member := h.approved("oven", "bake"), h.approved("other"), h.member()
		var result *node.Result
		progress, ended := make(chan tool.Progress, 8), make(chan error, 1)
		call := func(ctx context.Context) *msg.Message {
			go func() {
				var err error
				result, err = member.Call(ctx, node.Request{Tool: "oven.bake", Data: []byte("bread"), Progress: func(p tool.Progress) { progress <- p }})
				ended <- err
			}()
			return d.gets(msg.TypeTaskRequest)
		}

		request := call(t.Context())
		h.equal([]string{d.gets(msg.TypeTaskRequest).ID, *payloadOf[msg.TaskRequest](request).Text}, request.ID, "bread")
		d.say(msg.TypeTaskProgress, msg.TaskProgress{ReplyTo: request.ID, Progress: tool.Progress{Done: 1, Message: "warm\x1b[2J"}})
		if p := <-progress; !strings.HasPrefix(p.Message, "warm") || strings.Contains(p.Message, "\x1b") {
			t.Errorf("the progress is %+v", p)
		}
		other.say(msg.TypeTaskResult, msg.TaskResult{ReplyTo: request.ID, Result: []byte(`"burnt"`)})
		d.getsNothing(30 * time.Second)
		d.say(msg.TypeTaskResult, msg.TaskResult{ReplyTo: request.ID, Result: []byte(`"baked"`)})
		h.is(<-ended, nil)
		h.equal([]string{string(result.Data)}, "baked")

		d.say(msg.TypeTaskReject, msg.Refusal{ReplyTo: call(t.Context()).ID, Problem: protocol.ToolFailed.Errorf("door\x1b[2J")})
		if err := <-ended; !errors.Is(err, protocol.ToolFailed) || !strings.Contains(err.Error(), "door") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("a reject gave %q", err)
		}

		ctx, leave := context.WithCancel(t.Context())
		request = call(ctx)
		d.say(msg.TypeTaskAccept, msg.Reply{ReplyTo: request.ID})
		leave()
		cancel := d.gets(msg.TypeTaskCancel)
		h.equal([]string{payloadOf[msg.Reply](cancel).ReplyTo}, request.ID)
		d.ack(cancel)
		d.getsNothing(30 * time.Second)
	})
}

func TestADeviceFollowsAndCancelsItsTask(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, oven, other := h.approved("cook"), h.approved("oven", "bake"), h.approved("other")
		asked := d.asks(oven.DID(), "bake")
		d.send(asked)
		request := oven.gets(msg.TypeTaskRequest)
		oven.say(msg.TypeTaskProgress, msg.TaskProgress{ReplyTo: request.ID, Progress: tool.Progress{Done: 1, Message: "warm"}})
		told := payloadOf[msg.TaskProgress](d.gets(msg.TypeTaskProgress))
		h.equal([]string{told.ReplyTo, told.Message}, asked.ID, "warm")
		other.refused(other.toHub(msg.TypeTaskCancel, msg.Reply{ReplyTo: asked.ID}), protocol.NotFound)
		d.say(msg.TypeTaskCancel, msg.Reply{ReplyTo: asked.ID})
		oven.ack(oven.gets(msg.TypeTaskCancel))
		result := d.gets(msg.TypeTaskResult)
		if d.ack(result); payloadOf[msg.TaskResult](result).Problem == nil {
			t.Errorf("the result is %s", result.Payload)
		}

		d.send(d.asks(oven.DID(), "bake"))
		oven.say(msg.TypeTaskAccept, msg.Reply{ReplyTo: oven.gets(msg.TypeTaskRequest).ID})
		must(h.Hub().Remove("cook"))
		oven.gets(msg.TypeTaskCancel)
	})
}

func TestGrantsAndBudgetsHoldWhoeverIsAddressed(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, lock, member, paid := h.approved("lamp"), h.approved("lock", "open"), h.member(), says("paid")
		paid.Pricing.Price = protocol.Sat
		h.is(errors.Join(member.Share(paid), member.Share(says("diary"))), nil)
		h.is(member.Wallet().SetCredit(pay.OneKey(h.Key()), 100*protocol.Sat), nil)
		h.is(h.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(100 * protocol.Sat)}), nil)
		pass(5 * time.Second)
		self, theirs := h.Hub().DID(), msg.DIDOf(member.Key())
		h.equal([]string{must(d.runs(self, "diary")), must(d.runs(theirs, "diary"))}, "diary", "diary")

		must(h.Hub().Grant("lamp", access.Grants{Tools: []string{"paid", "open"}}))
		for to, capability := range map[msg.DID]string{self: "lock.open", lock.DID(): "open", theirs: "diary"} {
			_, err := d.runs(to, capability)
			h.is(err, protocol.Forbidden)
		}
		d.refused(must(d.Compose("task_request2", lock.DID().Address(), struct{}{})), protocol.Mismatch)
		lock.getsNothing(time.Second)

		spends := func(allowed bool, total protocol.Amount) {
			t.Helper()
			_, err := d.runs(theirs, "paid")
			if charged := must(h.Wallet().Budget(pay.Node)).Charged.Total; (err == nil) != allowed || charged != total {
				t.Fatalf("%v is spent, and the task gave %v", charged, err)
			}
		}
		spends(false, 0)
		h.is(h.Wallet().SetBudget(pay.OfAgent("lamp", must(h.Agents().Named("lamp")).ID()), pay.Limits{Total: new(protocol.Sat)}), nil)
		spends(true, protocol.Sat)
		spends(false, protocol.Sat)
	})
}

func TestARejectedTaskStaysRejected(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d := h.approved("lamp")
		asked := d.asks(h.Hub().DID(), "late")
		first := payloadOf[msg.Refusal](d.send(asked)).Err()
		h.is(h.Share(says("late")), nil)
		again := d.send(d.retry(asked))
		h.equal([]string{again.Type}, msg.TypeTaskReject)
		h.is(payloadOf[msg.Refusal](again).Err(), first.Kind())
		d.getsNothing(time.Second)
	})
}

func TestOnlyAnAckEndsAResult(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d := h.approved("lamp")
		h.is(h.Share(says("clock")), nil)
		for _, typ := range []string{msg.TypeError, msg.TypeTaskAccept, msg.TypeTaskReject} {
			d.send(d.asks(h.Hub().DID(), "clock"))
			result := d.gets(msg.TypeTaskResult)
			d.say(typ, msg.Refusal{ReplyTo: result.ID, Problem: protocol.Expired.Errorf("my clock is not set")})
			d.ack(d.gets(msg.TypeTaskResult))
			d.getsNothing(20 * time.Second)
		}
		if left := must(h.Tasks().List(nil)); len(left) != 0 {
			t.Errorf("%d tasks are kept", len(left))
		}
	})
}

func TestResultsOutlastRestartsAndMoves(t *testing.T) {
	var runs atomic.Int32
	large := strings.Repeat("x", 100<<10)
	count := tool.Tool{Name: "count", Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		runs.Add(1)
		_, err := w.Write([]byte(large))
		return err
	})}
	inHome(t, node.Config{Dir: t.TempDir(), Prepare: func(n *node.Node) error { return n.Share(count) }}, func(t *testing.T, h *home) {
		d, waiting := h.approved("lamp"), h.newDevice("new", "mqtt", "on")
		waiting.say(msg.TypeRegister, waiting.declared)
		for i, upset := range []func(){h.restart, func() { h.is(h.Leave(t.Context()), nil) }} {
			asked := d.asks(h.Hub().DID(), "count")
			d.send(asked)
			first := d.gets(msg.TypeTaskResult)
			upset()
			d.refused(asked, protocol.Replay)
			d.send(d.retry(asked))
			again := d.gets(msg.TypeTaskResult)
			if result := payloadOf[msg.TaskResult](again); again.ID != first.ID || len(result.Result) != len(large)+2 {
				t.Fatalf("upset %d: the result is now %.300s", i, again.Payload)
			}
			d.ack(again)
			pass(time.Second)
			upset()
			h.equal([]string{d.send(d.retry(asked)).Type}, msg.TypeTaskAccept)
			if d.getsNothing(20 * time.Second); int(runs.Load()) != i+1 {
				t.Fatalf("%d tasks ran %d times", i+1, runs.Load())
			}
		}
		h.is(h.approve(waiting), nil)
	})
}

func TestTheHubStopsInMidTask(t *testing.T) {
	for name, upset := range map[string]func(*home){"restart": (*home).restart, "move": func(h *home) { h.is(h.Leave(h.t.Context()), nil) }} {
		t.Run(name, func(t *testing.T) {
			inHome(t, node.Config{Dir: t.TempDir()}, func(t *testing.T, h *home) {
				d, oven := h.approved("cook"), h.newDevice("oven", "mqtt", "bake", "read")
				oven.declared.Capabilities[1].Safe = true
				oven.enrol()
				for _, c := range oven.declared.Capabilities {
					d.send(d.asks(oven.DID(), c.ID))
					oven.say(msg.TypeTaskAccept, msg.Reply{ReplyTo: oven.gets(msg.TypeTaskRequest).ID})
					upset(h)
					pass(20 * time.Second)
					d.beat()
					oven.beat()
					if c.Safe {
						oven.say(msg.TypeTaskResult, msg.TaskResult{ReplyTo: oven.gets(msg.TypeTaskRequest).ID, Result: []byte(`"hot"`)})
					}
					m := d.gets(msg.TypeTaskResult)
					if result := payloadOf[msg.TaskResult](m); c.Safe {
						h.equal([]string{string(result.Result)}, `"hot"`)
					} else {
						h.is(result.Problem, protocol.OutcomeUnknown)
					}
					d.ack(m)
					oven.getsNothing(time.Second)
				}
			})
		})
	}
}

func TestUnacknowledgedTasksAreBounded(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, other, self := h.approved("greedy"), h.approved("other"), h.Hub().DID()
		h.is(h.Share(says("clock")), nil)
		for range 256 {
			d.send(d.asks(self, "clock"))
		}
		over := d.asks(self, "clock")
		d.refused(over, protocol.Limit)
		must(other.runs(self, "clock"))
		d.ack(d.take()[0])
		pass(time.Millisecond)
		h.equal([]string{d.send(d.retry(over)).Type}, msg.TypeTaskAccept)
	})
}

func TestPolling(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d := h.newDevice("lamp", "http", "on").enrol()
		poll := func() [][]byte {
			return must(h.Hub().Poll(t.Context(), d.toHub(msg.TypePoll, map[string]int{"wait": 999}).Bytes()))
		}
		h.equal([]string{string(payloadOf[hub.Standing](must(msg.Open(poll()[0]))).Status)}, "approved")
		start := time.Now()
		for range 6 {
			if got := poll(); len(got) != 0 {
				t.Fatalf("a poll gave %s", got)
			}
		}
		if waited := time.Since(start); waited != 6*25*time.Second {
			t.Errorf("six polls took %v", waited)
		}
		ended := make(chan error)
		go func() {
			_, err := h.Call(t.Context(), node.Request{Tool: "lamp.on"})
			ended <- err
		}()
		lost := must(msg.Open(poll()[0]))
		pass(10 * time.Second)
		got := poll()
		if len(got) != 1 || must(msg.Open(got[0])).ID != lost.ID {
			t.Fatalf("after a poll that was lost, the next gave %s", got)
		}
		d.say(msg.TypeTaskResult, msg.TaskResult{ReplyTo: lost.ID, Result: []byte(`"lit"`)})
		h.is(<-ended, nil)
	})
}

func TestATaskOutlastsTheEnvelopeThatAskedForIt(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, oven := h.approved("cook"), h.approved("oven", "bake")
		brief := d.asks(oven.DID(), "bake").Body
		brief.ExpiresIn = 5
		h.equal([]string{d.send(must(d.Sign(brief))).Type}, msg.TypeTaskAccept)
		request := oven.gets(msg.TypeTaskRequest)
		oven.say(msg.TypeTaskAccept, msg.Reply{ReplyTo: request.ID})
		d.getsNothing(90 * time.Second)
		oven.say(msg.TypeTaskResult, msg.TaskResult{ReplyTo: request.ID, Result: []byte(`"baked"`)})
		h.equal([]string{string(payloadOf[msg.TaskResult](d.gets(msg.TypeTaskResult)).Result)}, `"baked"`)
	})
}

func TestAWaitingTaskDoesNotGoToItsDevicesNamesake(t *testing.T) {
	for name, meanwhile := range map[string]func(*home){
		"at once":         func(*home) {},
		"after a restart": (*home).restart,
		"a little later":  func(*home) { pass(30 * time.Second) },
		"after a refusal": func(*home) { pass(100 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			inHome(t, node.Config{Dir: t.TempDir()}, func(t *testing.T, h *home) {
				first, member := h.approved("safe", "keep"), h.member()
				request := task.Request{Request: node.Request{Tool: "safe.keep", Provider: h.Key(), Data: []byte("secret")}}
				for range 40 { // more than run at once
					must(h.Submit(t.Context(), request))
					must(member.Submit(t.Context(), request))
				}
				pass(5 * time.Second)
				first.take()

				must(h.Hub().Remove("safe"))
				meanwhile(h)
				second := h.newDevice("safe", "mqtt", "keep")
				second.say(msg.TypeRegister, second.declared)
				must(h.Approvals().Approve(t.Context(), h.question(second)))
				for range 6 {
					pass(30 * time.Second)
					second.beat()
				}
				for _, m := range second.take() {
					if m.Type == msg.TypeTaskRequest {
						t.Fatalf("the second device got %s", m.Payload)
					}
				}
				for _, ended := range append(must(h.Tasks().List(nil)), must(member.Tasks().List(nil))...) {
					if ended.Problem == nil {
						t.Errorf("the task is %s: %v", ended.State, ended.Problem)
					}
				}
				must(member.Submit(t.Context(), request))
				second.gets(msg.TypeTaskRequest)
			})
		})
	}
}
