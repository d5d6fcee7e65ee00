package hub_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func TestATaskForOneHubCannotBeReplayedAtAnother(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		other := &home{t: t, net: h.net, Node: h.net.Add(node.Config{Hub: true})}
		h.is(other.Join(t.Context(), invitation(h.Node), node.JoinOptions{}), nil)
		d, member := h.approved("lamp"), h.member()
		twin := &device{Signer: d.Signer, wire: &wire{protocol: "mqtt"}, h: other, declared: d.declared}
		twin.enrol()
		h.is(member.Share(says("diary")), nil)
		pass(5 * time.Second)

		asked := d.toHub(msg.TypeTaskRequest, msg.TaskRequest{Capability: "diary", Provider: msg.DIDOf(member.Key())})
		h.equal([]string{d.send(asked).Type}, msg.TypeTaskAccept)
		h.equal([]string{twin.send(asked).Type}, msg.TypeTaskReject)
	})
}

func TestADenialOutlastsARestart(t *testing.T) {
	inHome(t, node.Config{Dir: t.TempDir()}, func(t *testing.T, h *home) {
		d, grown, pardoned := h.newDevice("lamp", "mqtt"), h.approved("lock"), h.newDevice("bell", "mqtt")
		grown.declared.Groups = []string{"home"}
		for _, each := range []*device{d, grown, pardoned} {
			each.say(msg.TypeRegister, each.declared)
			must(h.Approvals().Deny(t.Context(), h.question(each)))
		}
		must(h.Hub().Remove("bell"))
		pass(30 * time.Minute)
		h.restart()
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.Forbidden)
		grown.say(msg.TypeRegister, grown.declared)
		h.equal([]string{h.question(d), h.question(grown)}, "", "")
		pardoned.enrol()
		pass(31 * time.Minute)
		d.enrol()
		h.restart()
		h.equal([]string{string(d.beat().Status)}, "approved")
	})
}

func TestJoiningAsksOfDevicesWhileTheHubIsOff(t *testing.T) {
	inHome(t, node.Config{Dir: t.TempDir()}, func(t *testing.T, h *home) {
		h.approved("lock", "open")
		h.config.Hub = false
		h.restart()
		token := invitation(h.net.Add(node.Config{}))
		if err := h.Join(t.Context(), token, node.JoinOptions{}); err == nil || !strings.Contains(err.Error(), "lock.open") {
			t.Fatalf("joining gave %v", err)
		}
		h.is(h.Join(t.Context(), token, node.JoinOptions{ShareTools: true}), nil)
	})
}

func TestWhatWaitsForPollsIsBoundedInAll(t *testing.T) {
	hub.LimitHeld(t, 300<<10)
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		large := fmt.Appendf(nil, `{"x":%q}`, strings.Repeat("x", 200<<10))
		first, second := h.newDevice("first", "http").enrol(), h.newDevice("second", "http").enrol()
		holds := func(d *device) (held bool) {
			for _, raw := range must(h.Hub().Poll(t.Context(), d.toHub(msg.TypePoll, map[string]int{"wait": 0}).Bytes())) {
				held = held || len(raw) > len(large)
			}
			return held
		}
		for _, d := range []*device{first, second} {
			must(h.Mail().Send(t.Context(), mail.Letter{To: d.DID().Address(), Payload: large}))
		}
		if holds(second) || !holds(first) {
			t.Fatal("both were held, or the first was not")
		}
		if pass(5 * time.Second); !holds(second) {
			t.Error("the room was not given back")
		}
	})
}

func TestAHubsDevicesAreInSoManyGroups(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		member := h.member()
		for i := range mail.MaxDeviceGroups/16 + 1 {
			d := h.newDevice(fmt.Sprint("d", i), "mqtt")
			for j := range 16 {
				d.declared.Groups = append(d.declared.Groups, fmt.Sprintf("%0128d", 16*i+j))
			}
			d.say(msg.TypeRegister, d.declared)
			if err := h.approve(d); (err != nil) != (16*i == mail.MaxDeviceGroups) {
				t.Fatalf("device %d: %v", i, err)
			}
		}
		if pass(5 * time.Second); len(member.Mail().Groups()) != mail.MaxDeviceGroups {
			t.Errorf("a member sees %d groups", len(member.Mail().Groups()))
		}
	})
}
