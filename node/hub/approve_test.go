package hub_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/msg"
)

func TestApprovingADeviceCostsLittleMoreAmongMany(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		// approving returns the bytes that are allocated to approve each of so many new devices.
		approving := func(count int) uint64 {
			for i := range count {
				d := h.newDevice(fmt.Sprint("d", count, "-", i), "mqtt", "on")
				d.say(msg.TypeRegister, d.declared)
			}
			var before, after runtime.MemStats
			waiting := must(h.Approvals().List())
			runtime.ReadMemStats(&before)
			for _, a := range waiting {
				must(h.Approvals().Approve(t.Context(), a.ID))
			}
			runtime.ReadMemStats(&after)
			return (after.TotalAlloc - before.TotalAlloc) / uint64(count)
		}
		few, many := approving(20), approving(500)
		if t.Log(few, many); many > 3*few {
			t.Errorf("each of many takes %d bytes, and each of a few %d", many, few)
		}
	})
}
