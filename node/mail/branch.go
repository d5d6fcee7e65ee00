package mail

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A Branch takes mail for those behind this node: a hub's devices.
type Branch interface {
	// Has reports whether a DID is an approved device.
	Has(did msg.DID) bool
	// Registration returns the envelope with which such a device registered.
	Registration(did msg.DID) ([]byte, error)
	// Groups returns the folded names of those that approved devices are in, in order.
	Groups() []string
	// InGroup returns the approved devices that are in a group, whose name is folded.
	InGroup(name string) []msg.DID
	// Deliver returns nil once the device has acknowledged, and Unreachable at once if it has no link.
	Deliver(ctx context.Context, to msg.DID, m *msg.Message) error
}

// passed is what devices have lately acknowledged. It spares them most retries, though one whose
// own acknowledgement is lost still sees a msg_id twice.
var passed = store.Recent{Prefix: "/mail/passed/", Life: time.Hour}

// Attach gives the office its branch. Call it before the network starts.
func (o *Office) Attach(b Branch) {
	o.branch.Store(&b)
	o.Retry()
}

// Retry says that a device has come back, or that the devices or their groups have changed. It does not block.
func (o *Office) Retry() { o.changed.Ring() }

// announce tells the network whether the node is a hub, and its devices' groups, and has
// those who have mail for its devices try again.
func (o *Office) announce() (done bool) {
	err := o.publish(o.ctx, func(groups []string) ([]string, error) { return groups, nil })
	o.wake(o.self)
	o.mu.Lock()
	defer o.mu.Unlock()
	for peer := range o.waiting {
		// If this is lost, the peer still retries by itself.
		o.tasks.Go(func() { o.ask(o.ctx, peer, false, &question{Wake: true}, nil) })
	}
	clear(o.waiting)
	return err == nil
}

func (o *Office) hasDevice(did msg.DID) bool {
	b := o.branch.Load()
	return b != nil && (*b).Has(did)
}

func (o *Office) inGroup(name string) []msg.DID {
	if b := o.branch.Load(); b != nil {
		return (*b).InGroup(name)
	}
	return nil
}

// devicesFor returns the node's own devices that an address means.
func (o *Office) devicesFor(to msg.Address) []msg.DID {
	if name, ok := to.Group(); ok {
		return o.inGroup(name)
	} else if did, ok := to.DID(); ok && o.hasDevice(did) {
		return []msg.DID{did}
	}
	return nil
}

// who answers a peer that asks which of the node's devices an address means.
func (o *Office) who(peer protocol.Key, to msg.Address) (reply *answer, err error) {
	devices := o.devicesFor(to)
	reply = &answer{Devices: devices[:min(len(devices), maxBehind)]}
	if did, one := to.DID(); one && len(devices) == 0 {
		o.wakeLater(peer) // it may yet be approved
	} else if one {
		reply.Registration, err = (*o.branch.Load()).Registration(did)
	}
	return reply, err
}

// pass hands a checked message to one of the node's own devices.
func (o *Office) pass(ctx context.Context, device msg.DID, m *msg.Message) error {
	st, key := o.config.Store, hashOf(device, m).String()
	if _, done, err := passed.Get(st, st.Uptime(), key); err != nil || done {
		return err
	} else if !slices.Contains(o.devicesFor(m.Recipient), device) {
		return protocol.NotFound.Errorf("the hub %s has no device %s that takes messages for %s", o.self.Short(), device.Short(), m.Recipient)
	}
	ctx, cancel := context.WithTimeout(ctx, deviceTimeout)
	defer cancel()
	if err := (*o.branch.Load()).Deliver(ctx, device, m); err != nil {
		if p := protocol.ProblemOf(err); !isPassing(p) && !isFinal(p, device.Address()) && o.hasDevice(device) {
			// It would be retried, and hold up all that is behind it.
			return protocol.Forbidden.Errorf("the device refused the message (%s): %v", p.Kind(), p)
		}
		return err
	}
	return st.UpdateLazily(func(tx *store.Tx) error { return passed.Put(tx, st.Uptime(), key, []byte{1}) })
}

// isPassing reports whether a device that did not take a message may take it later.
func isPassing(p *protocol.Problem) bool {
	return slices.Contains([]protocol.Kind{protocol.Unreachable, protocol.Unavailable, protocol.Timeout, protocol.Limit, protocol.Expired}, p.Kind())
}

// Relay passes on a device's checked message, as it signed it: to this node's inbox, another device, a
// member or trusted key, a device of their hub, or a group. nil means that the recipient has it; for a
// group, all that can be reached now. The device retries otherwise, since only it can sign afresh.
func (o *Office) Relay(ctx context.Context, m *msg.Message) error {
	ctx, done, err := o.tasks.Begin(ctx, o.ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := checkPlain(m); err != nil {
		return err
	} else if _, isNode := o.nodeOf(m.Sender); isNode {
		return errNotHandedBySender(m)
	} else if did, ok := m.Recipient.DID(); ok {
		return o.carry(ctx, target{did: did}, m)
	}
	found, err := o.spread(ctx, o.targets(m), m)
	if err = cmp.Or(err, ctx.Err()); err == nil && !found {
		return errNobody(m.Recipient)
	}
	return err
}

// spread carries a device's message to a group's targets at once, and reports whether there was
// any. It fails only if one that is there may take a retry.
func (o *Office) spread(ctx context.Context, targets []target, m *msg.Message) (bool, error) {
	found, failures := make([]bool, len(targets)), make([]error, len(targets))
	var carrying sync.WaitGroup
	for i, t := range targets {
		found[i] = !t.devices && t.did != m.Sender
		carrying.Go(func() {
			var err error
			var behind []target
			if key, isNode := o.nodeOf(t.did); t.did == m.Sender || isNode && key != o.self && !o.isNear(ctx, key) {
				return
			} else if !t.devices {
				err = o.carry(ctx, t, m)
			} else if behind, err = o.devicesAt(ctx, t, m.Recipient); err == nil {
				found[i], err = o.spread(ctx, behind, m)
			}
			if p := protocol.ProblemOf(err); p != nil && p.Kind() != protocol.Unreachable && !isFinal(p, m.Recipient) {
				failures[i] = err
			}
		})
	}
	carrying.Wait()
	return slices.Contains(found, true), cmp.Or(failures...)
}

// isNear reports whether a node is connected, or can be at once.
func (o *Office) isNear(ctx context.Context, key protocol.Key) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return o.config.Discovery.Reach(ctx, key) == nil
}
