package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node"
	callpath "github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func TestSameIDRunsOnce(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		var runs atomic.Int32
		share(t, provider, tool.Tool{Name: "send"}, counted(&runs))
		r := node.Request{Tool: "send", Params: []byte(`{"to":"x"}`), Data: []byte("hello"), ID: "mail-1"}
		var calls []<-chan error
		for range 10 {
			calls = append(calls, inBackground(t.Context(), consumer, r))
		}
		first := call(t, consumer, r)
		for _, done := range calls {
			if err := <-done; err != nil {
				t.Error(err)
			}
		}
		provider.Unshare("send")
		r.Params = []byte(`{ "to": "x" }`)
		if again := call(t, consumer, r); string(again.Data) != "hello" || !bytes.Equal(again.Receipt.Bytes(), first.Receipt.Bytes()) {
			t.Errorf("the second answer is %q with %s", again.Data, again.Receipt.Bytes())
		}
		if runs.Load() != 1 || len(rows(t, consumer)) != 1 || len(rows(t, provider)) != 1 {
			t.Errorf("%d runs, and %d and %d rows", runs.Load(), len(rows(t, consumer)), len(rows(t, provider)))
		}
	})
}

func TestSameIDWithAnotherRequestIsRefused(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "send"}, counted(&runs))
	share(t, provider, tool.Tool{Name: "other"}, counted(&runs))
	params := []byte(`{"n":9007199254740993}`)
	call(t, consumer, node.Request{Tool: "send", Params: params, Data: []byte("a"), ID: "1"})
	for _, r := range []node.Request{
		{Tool: "send", Params: params, Data: []byte("b")},
		{Tool: "send", Params: params},
		{Tool: "send", Params: []byte(`{"n":9007199254740992}`), Data: []byte("a")},
		{Tool: "other", Params: params, Data: []byte("a")},
		{Tool: "send", Params: params, Data: []byte("a"), Provider: consumer.Key()},
	} {
		r.ID = "1"
		failing(t, consumer, r, protocol.Conflict, "another request")
	}
	// Ids are per caller.
	call(t, start(t, node.Config{}, provider), node.Request{Tool: "send", Provider: provider.Key(), ID: "1"})
	if runs.Load() != 2 {
		t.Errorf("%d runs", runs.Load())
	}
}

func TestRefusedCallLeavesItsIDFree(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "send", Params: `{"required": ["to"]}`}, echo)
	failing(t, consumer, node.Request{Tool: "send", ID: "1"}, protocol.InvalidParams, "to")
	call(t, consumer, node.Request{Tool: "send", Params: []byte(`{"to":1}`), ID: "1"})
}

func TestOnceOnlyCallOutlivesItsCaller(t *testing.T) {
	provider := start(t, node.Config{})
	config := node.Config{Dir: t.TempDir()}
	consumer := start(t, config, provider)
	var runs atomic.Int32
	started, finish := make(chan bool, 1), make(chan bool)
	share(t, provider, tool.Tool{Name: "slow"}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		runs.Add(1)
		started <- true
		<-finish
		body, unread := r.ReadBody()
		_, err := fmt.Fprint(w, "read ", len(body))
		return errors.Join(unread, err, ctx.Err())
	})
	r := node.Request{Tool: "slow", Anyone: true, Data: make([]byte, 2_000_000), ID: "1"}
	done := inBackground(t.Context(), consumer, r)
	<-started
	consumer.Close()
	<-done

	consumer = start(t, config, provider)
	waiting := inBackground(t.Context(), consumer, r)
	close(finish)
	if err := <-waiting; err != nil {
		t.Fatal(err)
	}
	if got := call(t, consumer, r).Data; string(got) != "read 2000000" || runs.Load() != 1 {
		t.Errorf("got %q after %d runs", got, runs.Load())
	}
}

func TestOnceOnlyCallAfterItsProviderRestarts(t *testing.T) {
	var runs atomic.Int32
	var hanging atomic.Bool
	started := make(chan bool, 1)
	config := node.Config{Dir: t.TempDir(), Prepare: func(n *node.Node) error {
		for name, safe := range map[string]bool{"safe": true, "unsafe": false} {
			share(t, n, tool.Tool{Name: name, Safe: safe}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
				if hanging.Load() {
					started <- true
					<-ctx.Done()
					w.Write([]byte("too late")) // and ignores that this fails
					return nil
				}
				return counted(&runs)(ctx, w, r)
			})
		}
		return nil
	}}
	provider := start(t, config)
	consumer := start(t, node.Config{}, provider)
	trust(t, consumer, provider)
	request := func(name, id string) node.Request { return node.Request{Tool: name, Data: []byte(id), ID: id} }

	finished := call(t, consumer, request("unsafe", "finished"))
	hanging.Store(true)
	var cut []<-chan error
	for _, name := range []string{"safe", "unsafe"} {
		cut = append(cut, inBackground(t.Context(), consumer, request(name, name)))
		<-started
	}
	provider.Close()
	for _, done := range cut {
		if err := <-done; !errors.Is(err, protocol.OutcomeUnknown) {
			t.Fatalf("a call that was cut gave %v", err)
		}
	}
	// Another provider must not get a call that the first may have run.
	other := start(t, node.Config{}, consumer)
	trust(t, consumer, other)
	share(t, other, tool.Tool{Name: "unsafe"}, counted(&runs))
	awaitListed(t, consumer, "unsafe", other)
	failing(t, consumer, request("unsafe", "unsafe"), protocol.OutcomeUnknown, "cannot reach")

	hanging.Store(false)
	start(t, config)
	if again := call(t, consumer, request("unsafe", "finished")); again.Receipt.ID != finished.Receipt.ID || string(again.Data) != "finished" {
		t.Errorf("a finished call came back as %q", again.Data)
	}
	failing(t, consumer, request("unsafe", "unsafe"), protocol.OutcomeUnknown, "not safe to repeat")
	failing(t, consumer, node.Request{Tool: "safe", Data: []byte("other"), ID: "safe"}, protocol.Conflict, "another request")
	call(t, consumer, request("safe", "safe"))
	if runs.Load() != 2 {
		t.Errorf("%d runs", runs.Load())
	}
}

func TestLargeResultIsGoneButItsReceiptIsNot(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "echo"}, counted(&runs))
	kept := node.Request{Tool: "echo", Data: randomBytes(callpath.MaxKept), ID: "kept"}
	call(t, consumer, kept)
	if !bytes.Equal(call(t, consumer, kept).Data, kept.Data) {
		t.Error("a result at the limit came back changed")
	}
	large := node.Request{Tool: "echo", Data: randomBytes(callpath.MaxKept + 1), ID: "large"}
	first := call(t, consumer, large)
	if again := failing(t, consumer, large, protocol.ResultGone, "already run"); again.Receipt.ID != first.Receipt.ID || runs.Load() != 2 {
		t.Errorf("got %s after %d runs", again.Receipt.Bytes(), runs.Load())
	}
}

func TestFailureIsAnOutcomeToo(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "fail"}, func(context.Context, tool.Writer, *tool.Request) error {
		return tool.Errorf("run %d", runs.Add(1))
	})
	for range 2 {
		failing(t, consumer, node.Request{Tool: "fail", ID: "1"}, protocol.ToolFailed, "run 1")
	}
}
