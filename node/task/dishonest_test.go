package task_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

func TestADishonestProviderGetsNoTaskDone(t *testing.T) {
	// The scene's sender, whose key the test has, is the provider here.
	s := newScene(t)
	liar, n := s.sender, s.provider
	check(t, liar.Share(tool.Tool{Name: "lie", Public: true, Handler: tool.HandlerFunc(func(context.Context, tool.Writer, *tool.Request) error { return nil })}))
	networktest.Eventually(t, "the tool is listed", func() bool {
		found, _ := n.Find(t.Context(), "lie")
		return len(found) > 0
	})
	type members = map[string]any
	submit := func(result members, frames ...members) string {
		liar.Network().Host().SetStreamHandler("/souk/task/1", func(stream p2p.Stream) {
			defer stream.Close()
			var asked frame
			if network.ReadJSON(stream, 1<<20, &asked) != nil || asked.Messages[0].Type == msg.TypeAck {
				return
			}
			for _, f := range frames {
				network.WriteJSON(stream, f)
				if size, _ := f["size"].(int); size > 0 {
					stream.Write(make([]byte, size))
				}
			}
			if result != nil {
				result["reply_to"] = asked.Messages[0].ID
				payload, _ := json.Marshal(result)
				signed := s.sign(s.signer, msg.Body{Type: msg.TypeTaskResult, Recipient: msg.DIDOf(n.Key()).Address(), Payload: payload})
				network.WriteJSON(stream, members{"messages": []jsontext.Value{signed}})
			}
			io.Copy(io.Discard, stream)
		})
		submitted, err := n.Submit(t.Context(), task.Request{Request: node.Request{Tool: "lie", Provider: liar.Key()}})
		check(t, err)
		return submitted.ID
	}
	fails := func(id string, kind protocol.Kind) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		if result, err := n.Tasks().Wait(ctx, nil, id, task.Reader{}); result != nil || !errors.Is(err, kind) {
			t.Fatalf("want %s, got %v, %v", kind, result, err)
		}
		check(t, n.Tasks().Forget(nil, id))
	}
	fails(submit(nil, members{"size": 2}, members{"size": 2, "offset": 1}), protocol.Mismatch)
	fails(submit(nil, members{"restarts": 1}, members{"restarts": 0}), protocol.OutcomeUnknown)
	fails(submit(nil, members{"need": 0}, members{"need": 0}), protocol.Malformed)
	fails(submit(members{"receipt": members{}, "settlement": members{}}, members{"size": 2}), protocol.WrongType)

	// One that never says how a cancelled task ended cannot keep it here.
	id := submit(nil, members{"running": true})
	networktest.Eventually(t, "it runs", func() bool {
		status, _ := n.Tasks().Status(nil, id)
		return status.State == task.Running
	})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := n.Tasks().Cancel(ctx, nil, id)
	check(t, err)
	if check(t, n.Tasks().Forget(nil, id)); n.Tasks().Accounts() != 0 {
		t.Fatal("room is still taken")
	}
}
