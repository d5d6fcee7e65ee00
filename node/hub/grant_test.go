package hub_test

import (
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func TestAnApprovedDeviceCallsNothingUntilItIsGranted(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, lock := h.newDevice("sensor", "mqtt", "read"), h.approved("lock", "open")
		d.say(msg.TypeRegister, d.declared)
		h.is(h.approve(d), nil)
		h.is(h.Share(says("diary")), nil)
		for to, capability := range map[msg.DID]string{h.Hub().DID(): "diary", lock.DID(): "open"} {
			_, err := d.runs(to, capability)
			h.is(err, protocol.Forbidden)
		}
		h.equal(d.finds(""))
		lock.getsNothing(time.Second)

		must(h.Hub().Grant("sensor", access.Grants{Tools: []string{"diary"}}))
		h.equal(append(d.finds(""), must(d.runs(h.Hub().DID(), "diary"))), "diary", "diary")
	})
}
