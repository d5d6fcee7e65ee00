package task_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// offer shares a tool, and returns how to submit a task for it.
func (s *scene) offer(shared tool.Tool, handler tool.HandlerFunc) (submit func(body []byte) string) {
	shared.Public, shared.Handler = true, handler
	check(s.t, s.provider.Share(shared))
	return func(body []byte) string {
		submitted, err := s.sender.Submit(s.t.Context(), task.Request{Request: node.Request{Tool: shared.Name, Provider: s.provider.Key(), Data: body}})
		check(s.t, err)
		return submitted.ID
	}
}

func (s *scene) wait(id string) (*node.Result, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 30*time.Second)
	defer cancel()
	return s.sender.Tasks().Wait(ctx, nil, id, task.Reader{})
}

func TestQueuedInputLeavesRoomForOutput(t *testing.T) {
	task.LimitStrangers(t, 1<<20)
	s, open := newScene(t), make(chan struct{})
	submit := s.offer(tool.Tool{Name: "slow", Concurrency: 1}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		select {
		case <-open:
		case <-ctx.Done():
		}
		_, err := io.Copy(w, r.Body)
		return err
	})
	var ids []string
	for i := range 4 { // which together would fill the room
		ids = append(ids, submit(make([]byte, 1<<18-2)))
		networktest.Eventually(t, "it has been sent", func() bool {
			status, _ := s.sender.Tasks().Status(nil, ids[i])
			return status.State != task.Queued || status.Waiting != ""
		})
	}
	close(open)
	for _, id := range ids {
		_, err := s.wait(id)
		check(t, err)
	}
}

func onCredit(t *testing.T) *scene {
	s := newScene(t)
	check(t, s.provider.Wallet().SetCredit(pay.OneKey(s.sender.Key()), 10*protocol.Sat))
	check(t, s.sender.Wallet().SetBudget(pay.Node, pay.Limits{Total: new(10 * protocol.Sat)}))
	check(t, s.sender.Reputation().Trust(s.provider.Key(), ""))
	return s
}

func TestOutputThatFillsItsSendersQuotaIsPaidFor(t *testing.T) {
	task.LimitStrangers(t, 1<<20)
	s := onCredit(t)
	submit := s.offer(tool.Tool{Name: "endless", Pricing: tool.Pricing{Price: protocol.Sat}}, func(_ context.Context, w tool.Writer, r *tool.Request) (err error) {
		piece := make([]byte, 100_000)
		if r.HasBody { // so that none of it fits
			piece = make([]byte, 2<<20)
		}
		for err == nil {
			_, err = w.Write(piece)
		}
		return err
	})
	result, err := s.wait(submit(nil))
	if !errors.Is(err, protocol.TooLarge) || !strings.Contains(err.Error(), "1 MiB") || len(result.Data) == 0 || result.Receipt.Amount != "1" {
		t.Fatalf("%v, for %s sat", err, result.Receipt.Amount)
	}
	result, err = s.wait(submit([]byte("a")))
	if !errors.Is(err, protocol.ToolFailed) || len(result.Data) > 0 || result.Receipt.Amount != "0" {
		t.Fatalf("%v, for %s sat", err, result.Receipt.Amount)
	}
	networktest.Eventually(t, "the provider's room is given back", func() bool { return s.provider.Tasks().Accounts() == 0 })
}

func TestOtherStrangersCannotTakeThePaidTasksRoom(t *testing.T) {
	s := onCredit(t)
	crowded := func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		io.WriteString(w, "first, ")
		s.provider.Tasks().Crowd(512 << 20)
		defer s.provider.Tasks().Crowd(-512 << 20)
		_, err := io.WriteString(w, "and the rest")
		return err
	}
	result, err := s.wait(s.offer(tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: protocol.Sat}}, crowded)(nil))
	if err != nil || string(result.Data) != "first, and the rest" || result.Receipt.Amount != "1" {
		t.Fatalf("%q and %v, for %s sat", result.Data, err, result.Receipt.Amount)
	}
	if _, err := s.wait(s.offer(tool.Tool{Name: "free"}, crowded)(nil)); err == nil || !strings.Contains(err.Error(), "all strangers") {
		t.Fatalf("a free task in a full room: %v", err)
	}
}

func TestAPaidTaskWaitsUntilItsRoomCanBeSetAside(t *testing.T) {
	s, open := onCredit(t), make(chan struct{})
	var runs atomic.Int32
	submit := s.offer(tool.Tool{Name: "paid", Concurrency: 1, Pricing: tool.Pricing{Price: protocol.Sat}}, func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
		if runs.Add(1) == 1 {
			select {
			case <-open:
			case <-ctx.Done():
			}
		}
		return nil
	})
	until := func(id, what string, holds func(*task.Task) bool) {
		networktest.Eventually(t, what, func() bool {
			status, err := s.sender.Tasks().Status(nil, id)
			return err == nil && holds(status)
		})
	}
	first := submit(nil)
	until(first, "the first runs", func(status *task.Task) bool { return status.State == task.Running })
	second := submit(nil)
	until(second, "the second is stored", func(status *task.Task) bool { return status.State == task.Accepted })
	s.provider.Tasks().Crowd(2 << 30)
	close(open)
	until(second, "the second waits for room", func(status *task.Task) bool { return strings.Contains(status.Waiting, "set aside") })
	if totals, _ := s.provider.Wallet().Totals(); runs.Load() != 1 || totals[pay.Earned] != -protocol.Sat {
		t.Fatalf("%d runs, and the accounts %v", runs.Load(), totals)
	}
	s.provider.Tasks().Crowd(-2 << 30)
	_, err := s.wait(second)
	check(t, err)
	networktest.Eventually(t, "the provider's room is given back", func() bool { return s.provider.Tasks().Accounts() == 0 })
}
