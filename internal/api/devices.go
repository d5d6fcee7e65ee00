package api

import (
	"context"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/protocol"
)

var deviceOps = []Operation{Devices, GrantDevice, RemoveDevice}

// A DeviceRequest is about one of a hub's devices.
type DeviceRequest struct {
	Device string        `json:"device"` // its name or DID
	Grants access.Grants `json:"grants"` // for GrantDevice
}

// Devices lists a hub's devices, with those that wait. GrantDevice replaces the grants of one,
// and RemoveDevice forgets one.
var (
	Devices     = deviceOp("devices", func(h *hub.Hub, _ None) ([]hub.Device, error) { return h.Devices(), nil })
	GrantDevice = deviceOp("grant-device", func(h *hub.Hub, r DeviceRequest) (*hub.Device, error) {
		return deviceOrNil(h.Grant(r.Device, r.Grants))
	})
	RemoveDevice = deviceOp("remove-device", func(h *hub.Hub, r DeviceRequest) (*hub.Device, error) { return deviceOrNil(h.Remove(r.Device)) })
)

// deviceOrNil keeps the zero Device out of a failure's answer, which its empty DID would make unreadable.
func deviceOrNil(d hub.Device, err error) (*hub.Device, error) {
	if err != nil {
		return nil, err
	}
	return &d, nil
}

func deviceOp[Request, Response any](name string, run func(*hub.Hub, Request) (Response, error)) Op[Request, Response] {
	return Op[Request, Response]{name, func(_ context.Context, s *Session, r Request) (none Response, _ error) {
		if s.Node.Hub() == nil {
			return none, protocol.Unavailable.Errorf("this node is not a hub").WithHint("run `souk down`, and then `souk up --hub`")
		}
		return run(s.Node.Hub(), r)
	}}
}
