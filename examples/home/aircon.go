package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/protocol/msg"
)

// startAircon starts "aircon" on WebSocket, with a P-256 key as a secure element has. When
// it is set, it asks the thermometer through the hub.
func startAircon(hub string) *device.Device {
	var self atomic.Pointer[device.Device]
	set := func(ctx context.Context, params jsontext.Value) (any, error) {
		aircon := self.Load()
		reading, err := aircon.Task(ctx, aircon.Hub(), msg.TaskRequest{Capability: "thermo.read"})
		if err != nil {
			return nil, err
		}
		var room, wanted temperature
		text, _ := reading.Output()
		if err := errors.Join(json.Unmarshal(text, &room), json.Unmarshal(params, &wanted)); err != nil {
			return nil, err
		} else if room.Degrees <= wanted.Degrees {
			return "idle", nil
		}
		return fmt.Sprintf("cooling from %v to %v", room.Degrees, wanted.Degrees), nil
	}
	self.Store(device.Start(device.Config{
		Signer: must(msg.P256(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))), Name: "aircon", URL: hub,
		Capabilities: []device.Capability{{
			ID: "set", Type: "climate", Summary: "Cools the hall", Input: map[string]string{"degrees": "number"}, Run: set,
		}},
	}))
	return self.Load()
}
