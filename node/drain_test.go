package node_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// A heldTool does its work only when it is let go.
type heldTool struct{ started, letGo chan struct{} }

func newHeldTool() heldTool { return heldTool{make(chan struct{}, 8), make(chan struct{})} }

func (h heldTool) then(work tool.HandlerFunc) tool.HandlerFunc {
	return func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		h.started <- struct{}{}
		select {
		case <-h.letGo:
			return work(ctx, w, r)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// stopCleanly returns once the node refuses calls. It closes as soon as it has drained.
func stopCleanly(t *testing.T, n *node.Node) <-chan error {
	done := make(chan error, 1)
	go func() { done <- errors.Join(n.Drain(t.Context()), n.Close()) }()
	awaitThat(t, "the node drains", n.Draining)
	return done
}

func TestDrainFinishesCallsAndRefusesNewOnes(t *testing.T) {
	t.Parallel()
	for _, who := range []string{"provider", "consumer", "gateway", "registered provider"} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			held := newHeldTool()
			var consumer, stopping *node.Node
			r := node.Request{Tool: "slow"}
			if who == "provider" || who == "consumer" {
				stopping, consumer = pair(t)
				share(t, stopping, tool.Tool{Name: "slow"}, held.then(echo))
				awaitListed(t, consumer, "slow", stopping)
				if who == "consumer" {
					stopping = consumer
				}
			} else {
				b := openBazaar(t, false, node.Config{})
				r, consumer, stopping = b.offer(tool.Tool{Name: "slow"}, held.then(echo)), b.consumer, b.provider
				if who == "gateway" {
					stopping = b.gateway
				}
			}
			r.Data = make([]byte, 500_000)
			running := inBackground(t.Context(), consumer, r)
			<-held.started
			stopped := stopCleanly(t, stopping)
			failing(t, consumer, r, protocol.Unavailable, "is stopping")
			close(held.letGo)
			check(t, <-running)
			check(t, <-stopped)
			if len(held.started) > 0 {
				t.Error("the refused call ran")
			}
		})
	}
}

func TestDrainLetsARunningToolCallOthers(t *testing.T) {
	t.Parallel()
	provider, consumer := pair(t)
	held := newHeldTool()
	share(t, provider, tool.Tool{Name: "inner"}, echo)
	share(t, provider, tool.Tool{Name: "outer"}, held.then(func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
		_, err := provider.Call(ctx, node.Request{Tool: "inner"})
		return err
	}))
	running := inBackground(t.Context(), consumer, node.Request{Tool: "outer", Provider: provider.Key()})
	<-held.started
	stopped := stopCleanly(t, provider)
	close(held.letGo)
	check(t, <-running)
	check(t, <-stopped)
}

func TestDrainEndsWithItsContext(t *testing.T) {
	n, held := start(t, node.Config{}), newHeldTool()
	share(t, n, tool.Tool{Name: "slow"}, held.then(echo))
	running := inBackground(t.Context(), n, node.Request{Tool: "slow"})
	<-held.started
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := n.Drain(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Drain gave %v", err)
	}
	if served, made := n.Running(); served != 1 || made != 1 {
		t.Errorf("%d served and %d made", served, made)
	}
	if check(t, n.Close()); !errors.Is(<-running, protocol.OutcomeUnknown) {
		t.Error("the call was not cut short")
	}
}

func TestDrainFinishesARunningTaskAndKeepsAQueuedOne(t *testing.T) {
	t.Parallel()
	held := newHeldTool()
	provider, sender := taskSides(t, paidTool(held.then(echo)))
	first := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("1")})
	<-held.started
	second := submitTask(t, sender.Node, node.Request{Tool: "paid", Data: []byte("2")})
	awaitTask(t, sender.Node, second, taskIs(task.Accepted))

	drained := make(chan error, 1)
	go func() { drained <- provider.Drain(t.Context()) }()
	awaitThat(t, "the node drains", provider.Draining)
	close(held.letGo)
	check(t, <-drained)
	taskGives(t, sender.Node, first, "1")
	awaitTask(t, sender.Node, second, func(s *task.Task) bool { return s.Waiting == "the node is stopping" })
	if provider.stop(false); len(held.started) > 0 {
		t.Fatal("the queued task started")
	}
	provider.start(sender.Node)
	taskGives(t, sender.Node, second, "2")
}

func TestDrainWaitsForAnAnswerThatHasJustLeft(t *testing.T) {
	t.Parallel()
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "quick"}, echo)
	awaitListed(t, consumer, "quick", provider)
	began := time.Now()
	check(t, <-inBackground(t.Context(), consumer, node.Request{Tool: "quick"}))
	if check(t, provider.Drain(t.Context())); time.Since(began) < 500*time.Millisecond {
		t.Error("the answer had no time to arrive")
	}
}
