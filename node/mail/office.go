// Package mail sends signed messages to a DID or a group, at least once, and takes those that
// come, once each. docs/messages.md has the rules and the wire format.
package mail

import (
	"context"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// An Office is a node's outbox, inbox and groups. It is safe for concurrent use.
type Office struct{}

// A Branch takes mail for those behind this node: a hub's devices.
type Branch interface {
	// Has reports whether a DID is an approved device.
	Has(did msg.DID) bool
	// InGroup returns the approved devices that are in a group, whose name is folded.
	InGroup(name string) []msg.DID
	// Deliver returns nil once the device has acknowledged, and Unreachable at once if it has no link.
	Deliver(ctx context.Context, to msg.DID, m *msg.Message) error
}

// Attach gives the office its branch. Call it before the network starts.
func (o *Office) Attach(b Branch) {}

// Retry says that a device has come back, or that the devices or their groups have changed. It does not block.
func (o *Office) Retry() {}

// Relay passes on a device's checked message, as it signed it.
func (o *Office) Relay(ctx context.Context, m *msg.Message) error {
	return protocol.Unavailable.Errorf("this node relays no mail")
}
