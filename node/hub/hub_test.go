package hub_test

import (
	"context"
	"errors"
	"net/url"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

type link struct{ sent chan []byte }

func (*link) Protocol() string                           { return "mqtt" }
func (l *link) Send(_ context.Context, raw []byte) error { l.sent <- raw; return nil }

func TestDeviceFromRegistrationToRemoval(t *testing.T) {
	is := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("want %v, got %v", want, err)
		}
	}
	n, err := node.Open(t.Context(), node.Config{InMemory: true, Hub: true, Listen: []string{networktest.Loopback}})
	is(err, nil)
	defer n.Close()
	h, l, me := n.Hub(), &link{make(chan []byte, 64)}, msg.Ed25519(networktest.Store(t).Signer())
	var last, answer []byte
	send := func(typ string, payload any) error {
		m, err := me.Compose(typ, h.DID().Address(), payload)
		is(err, nil)
		last = m.Bytes()
		answer, err = h.Receive(t.Context(), last, l)
		return err
	}
	await := func(typ string) *msg.Message {
		var m *msg.Message
		networktest.Eventually(t, "a "+typ+" has come", func() bool {
			if len(l.sent) > 0 {
				m, _ = msg.Open(<-l.sent)
			}
			return m != nil && m.Type == typ
		})
		return m
	}
	d := hub.Declaration{Agent: hub.Identity{DID: h.DID(), Name: "thermo"}, Endpoint: hub.Endpoint{Protocol: "mqtt"},
		Capabilities: []hub.Capability{{ID: "read", Type: "room_heat", InputSchema: []byte(`{"unit":"string"}`)}}}
	is(send(msg.TypeRegister, d), protocol.Mismatch)
	d.Agent.DID = me.DID()
	is(send(msg.TypeRegister, d), nil)
	read := msg.TaskRequest{Capability: "thermo.read"}
	is(send(msg.TypeTaskRequest, read), protocol.Forbidden)
	waiting, _ := n.Approvals().List()
	_, err = n.Approvals().Approve(t.Context(), waiting[0].ID)
	is(err, nil)
	_, err = n.Agents().Add("thermo", nil)
	is(err, protocol.Conflict)
	if found, err := h.Discover(hub.Asker{}, url.Values{}); len(found) != 0 || err != nil {
		t.Errorf("a stranger sees %v, %v", found, err)
	}

	is(send(msg.TypeTaskRequest, read), nil)
	_, err = h.Receive(t.Context(), last, l)
	is(err, protocol.Replay)
	is(send(msg.TypeTaskResult, msg.TaskResult{ReplyTo: await(msg.TypeTaskRequest).ID, Result: []byte(`"29"`)}), nil)
	var result msg.TaskResult
	if await(msg.TypeTaskResult).Decode(&result); string(result.Result) != `"29"` || result.Receipt == nil {
		t.Errorf("the result is %+v", result)
	}

	_, err = h.Grant("thermo", access.Grants{Tools: []string{"other"}})
	is(err, nil)
	is(send(msg.TypeTaskRequest, read), nil)
	if m, _ := msg.Open(answer); m.Type != msg.TypeTaskReject {
		t.Errorf("outside its grants: %s", answer)
	}
	_, err = h.Remove("thermo")
	is(err, nil)
	is(send(msg.TypeHeartbeat, struct{}{}), protocol.Unauthorized)
	if tools := n.Shelf().Tools(); len(tools) != 0 {
		t.Errorf("still shared: %v", tools)
	}
}
