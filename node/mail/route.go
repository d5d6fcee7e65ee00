package mail

import (
	"context"
	"slices"
	"sync"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A target is one recipient of a message.
type target struct {
	did       msg.DID
	hub       protocol.Key // the other node that has it, if that is known
	own       bool         // it is this node's device
	devices   bool         // did is a hub's, and stands for its devices in the group
	strangers bool         // it may be a node that is not known
}

// targets returns whom a message to a group goes to, which is never its sender.
func (o *Office) targets(m *msg.Message) (all []target) {
	name, _ := m.Recipient.Group()
	if o.hasJoined(name) {
		all = append(all, target{did: o.signer.DID()})
	}
	for _, device := range o.inGroup(name) {
		all = append(all, target{did: device, own: true})
	}
	for _, b := range o.known() {
		if slices.Contains(b.Groups, name) {
			all = append(all, target{did: msg.DIDOf(b.Node)})
		}
		if slices.Contains(b.DeviceGroups, name) {
			all = append(all, target{did: msg.DIDOf(b.Node), devices: true})
		}
	}
	return slices.DeleteFunc(all, func(t target) bool { return t.did == m.Sender })
}

// devicesAt asks a hub which of its devices are in a group.
func (o *Office) devicesAt(ctx context.Context, hub target, group msg.Address) (all []target, _ error) {
	key, _ := hub.did.Key()
	reply, err := o.ask(ctx, key, false, &question{Who: group}, nil)
	if err != nil && protocol.ProblemOf(err).Kind() == protocol.Forbidden {
		return nil, nil // its devices are not for us
	} else if err != nil {
		return nil, err
	}
	for _, did := range reply.Devices[:min(len(reply.Devices), maxBehind)] {
		if _, isNode := o.nodeOf(did); !isNode && did != "" {
			all = append(all, target{did: did, hub: key})
		}
	}
	return all, nil
}

// carry hands a message to one recipient, and returns nil once that has it.
func (o *Office) carry(ctx context.Context, t target, m *msg.Message) error {
	key, isNode := o.nodeOf(t.did)
	switch {
	case key == o.self:
		return o.keep(o.self, m)
	case t.own && o.branch.Load() == nil: // the outbox is resumed before the hub is attached
		return protocol.Unavailable.Errorf("this node is not running as a hub")
	case t.own || o.hasDevice(t.did):
		return o.pass(ctx, t.did, m)
	case isNode:
	case !t.hub.IsZero():
		key = t.hub
	default:
		if hub, err := o.locate(ctx, t.did); err == nil {
			key, t.strangers = hub, false
		} else if key.IsZero() || !t.strangers {
			return err
		}
	}
	_, err := o.ask(ctx, key, t.strangers, &question{For: t.did, ID: m.ID}, m)
	return err
}

// locate asks the known hubs for a device, and returns the first that shows that it has it.
func (o *Office) locate(ctx context.Context, device msg.DID) (hub protocol.Key, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = protocol.NotFound.Errorf("%s is no member or trusted key, and no hub of theirs has such a device", device.Short())
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, b := range o.known() {
		if !b.Hub {
			continue
		}
		asking.Go(func() {
			reply, failure := o.ask(ctx, b.Node, false, &question{Who: device.Address()}, nil)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
			case failure != nil:
				err = protocol.Unreachable.Errorf("cannot ask the hub %s for %s: %v", b.Node.Short(), device.Short(), failure)
			case isRegistration(reply.Registration, device, b.Node):
				hub, err = b.Node, nil
				cancel()
			}
		})
	}
	asking.Wait()
	return hub, err
}

// isRegistration reports whether raw is a device's own word that it belongs to a hub.
func isRegistration(raw []byte, device msg.DID, hub protocol.Key) bool {
	m, err := msg.Open(raw)
	return err == nil && m.Type == msg.TypeRegister && m.Sender == device && m.Recipient == msg.DIDOf(hub).Address()
}
