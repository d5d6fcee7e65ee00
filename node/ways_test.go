package node_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node"
	path "github.com/souk/souk/node/call"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// Rules that hold whichever way a call is made.

type caller func(context.Context, *node.Node, node.Request) (*node.Result, error)

func asCallAndAsTask(t *testing.T, test func(*testing.T, caller)) {
	t.Run("call", func(t *testing.T) {
		test(t, func(ctx context.Context, n *node.Node, r node.Request) (*node.Result, error) { return n.Call(ctx, r) })
	})
	t.Run("task", func(t *testing.T) {
		test(t, func(ctx context.Context, n *node.Node, r node.Request) (*node.Result, error) {
			submitted, err := n.Submit(ctx, task.Request{Request: r})
			if err != nil {
				return nil, err
			}
			return n.WaitTask(ctx, submitted.ID, task.Reader{})
		})
	})
}

func TestABareNameDoesNotMoveToAMemberThatTakesItLater(t *testing.T) {
	asCallAndAsTask(t, func(t *testing.T, do caller) {
		consumer := startPrivate(t, node.Config{})
		first, squatter := admit(t, consumer, member.Member, node.Config{}), admit(t, consumer, member.Member, node.Config{})
		shareWithMembers(t, first, "t")
		awaitListed(t, consumer, "t", first)
		_, err := do(t.Context(), consumer, node.Request{Tool: "t"})
		check(t, err)

		check(t, first.Unshare("t"))
		shareWithMembers(t, squatter, "t")
		awaitListed(t, consumer, "t", squatter)
		if _, err := do(t.Context(), consumer, node.Request{Tool: "t"}); !errors.Is(err, protocol.NotFound) {
			t.Fatalf("with only a newcomer to serve it, the name gave %v", err)
		}
	})
}

func TestAHandlerCitesWhatItCalls(t *testing.T) {
	asCallAndAsTask(t, func(t *testing.T, do caller) {
		n := start(t, node.Config{})
		share(t, n, tool.Tool{Name: "inner"}, echo)
		share(t, n, tool.Tool{Name: "outer"}, func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
			_, err := do(ctx, n, node.Request{Tool: "inner"})
			return err
		})
		outer := call(t, n, node.Request{Tool: "outer"}).Receipt
		if inner := rows(t, n)[0].ID; !slices.Equal(outer.Inputs, []ahp.ReceiptID{inner}) {
			t.Fatalf("the inputs are %v, and the inner receipt is %s", outer.Inputs, inner)
		}
	})
}

func TestEachCallMadeIsWatchedOnce(t *testing.T) {
	asCallAndAsTask(t, func(t *testing.T, do caller) {
		var mu sync.Mutex
		var made []protocol.Kind
		n := start(t, node.Config{Watch: func(c path.Ended) {
			mu.Lock()
			defer mu.Unlock()
			if c.Role == store.Consumer {
				made = append(made, c.Failure)
			}
		}})
		share(t, n, tool.Tool{Name: "good"}, echo)
		share(t, n, tool.Tool{Name: "bad"}, func(context.Context, tool.Writer, *tool.Request) error { return tool.Errorf("no") })
		do(t.Context(), n, node.Request{Tool: "good"})
		do(t.Context(), n, node.Request{Tool: "bad"})
		check(t, n.Close())
		if slices.Sort(made); !slices.Equal(made, []protocol.Kind{"", protocol.ToolFailed}) {
			t.Fatalf("the calls made ended with %q", made)
		}
	})
}

func TestAFreeCallThatNeverStartedIsNotUsedUp(t *testing.T) {
	for _, way := range []string{"call", "task", "http"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			provider, consumer := pair(t)
			limited := costs(sat)
			limited.Pricing.Free = tool.Quota{Calls: 1, Per: "day"}
			var tries atomic.Int32
			share(t, provider, limited, func(context.Context, tool.Writer, *tool.Request) error {
				if tries.Add(1) == 1 {
					return tool.ErrDown
				}
				return nil
			})
			r := node.Request{Tool: "paid", Provider: provider.Key()}
			switch way {
			case "call":
				failing(t, consumer, r, protocol.Unavailable, "down")
				call(t, consumer, r)
			case "task": // which is tried again by itself
				taskGives(t, consumer, submitTask(t, consumer, r), "")
			case "http":
				if _, err := provider.Serve(t.Context(), consumer.Key(), r); !errors.Is(err, protocol.Unavailable) {
					t.Fatal(err)
				}
				_, err := provider.Serve(t.Context(), consumer.Key(), r)
				check(t, err)
			}
			failing(t, consumer, r, protocol.OverBudget, "budget")
		})
	}
}
