package hub_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/souk/souk/internal/sim"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func (h *home) inbox(n *sim.Node) (ids []string) {
	for _, item := range must(n.Mail().Inbox(h.t.Context(), mail.Reading{})).Items {
		ids = append(ids, item.Message.ID)
	}
	return ids
}

func TestMessagesAmongDevicesMembersAndGroups(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		bell, lamp, outsider := h.newDevice("bell", "mqtt"), h.newDevice("lamp", "mqtt"), h.approved("outsider")
		bell.declared.Groups, lamp.declared.Groups = []string{"my-home"}, []string{"group:My_Home"}
		bell.enrol()
		lamp.enrol()
		member, group := h.member(), must(msg.Group("my home"))
		h.is(member.Mail().Join(t.Context(), "my-home"), nil)
		pass(10 * time.Second)

		// The sender hears only once the recipient has it, and a retry is not passed on.
		ring := must(bell.Compose("ring", lamp.DID().Address(), struct{}{}))
		bell.send(ring)
		if got := lamp.gets("ring"); !bytes.Equal(got.Bytes(), ring.Bytes()) {
			t.Errorf("it arrived as %s", got.Bytes())
		}
		outsider.ack(ring)
		bell.getsNothing(time.Second)
		lamp.ack(ring)
		bell.gets(msg.TypeAck)
		h.equal([]string{bell.send(bell.retry(ring)).Type}, msg.TypeAck)
		lamp.getsNothing(time.Second)

		direct, toAll := must(bell.Compose("ring", msg.DIDOf(member.Key()).Address(), struct{}{})), must(bell.Compose("ring", group, struct{}{}))
		bell.send(direct)
		bell.gets(msg.TypeAck)
		bell.send(toAll)
		lamp.ack(lamp.gets("ring"))
		bell.gets(msg.TypeAck)
		h.equal(h.inbox(member), direct.ID, toAll.ID)

		go member.Mail().Send(t.Context(), mail.Letter{To: group, Payload: []byte(`{}`)})
		for _, d := range []*device{bell, lamp} {
			m := d.gets("message")
			h.equal([]string{string(m.Sender)}, string(msg.DIDOf(member.Key())))
			d.ack(m)
		}
		outsider.getsNothing(0)

		// A member's message waits for a device that is away.
		pass(3 * time.Minute)
		report := must(member.Mail().Send(t.Context(), mail.Letter{To: lamp.DID().Address(), Payload: []byte(`{}`)}))
		h.equal([]string{string(report.State)}, string(mail.Queued))
		lamp.beat()
		lamp.ack(lamp.gets("message"))
	})
}

func TestMessagesUnderWayAreBounded(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, deaf := h.approved("bell"), h.approved("deaf")
		ring := func() *msg.Message { return must(d.Compose("ring", deaf.DID().Address(), struct{}{})) }
		for range 32 {
			d.send(ring())
		}
		d.refused(ring(), protocol.Limit)
		pass(time.Minute)
		told := d.take()
		for _, m := range told {
			h.equal([]string{m.Type}, msg.TypeError)
		}
		if d.send(ring()); len(told) != 32 {
			t.Errorf("it was told of %d", len(told))
		}
	})
}
