package main

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// startThermometer starts "thermo" on MQTT. Its "read" gives {"degrees": 29.5}: it has no sensor.
func startThermometer(broker string) (stop func()) {
	return device.Start(device.Config{
		Signer: msg.Ed25519(protocol.GenerateSigner()), Name: "thermo", URL: broker,
		Capabilities: []device.Capability{{
			ID: "read", Type: "temperature", Summary: "The temperature of the hall", Safe: true,
			Run: func(context.Context, jsontext.Value) (any, error) { return temperature{29.5}, nil },
		}},
	}).Close
}
