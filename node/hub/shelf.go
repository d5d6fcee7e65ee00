package hub

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// toolOf returns a capability's tool, with no handler.
func (s *stay) toolOf(c Capability) (tool.Tool, error) {
	params, err := schemaOf(c.InputSchema)
	result, resultErr := schemaOf(c.OutputSchema)
	t := tool.Tool{
		Name: c.Tool, About: c.Summary, Type: c.Type, Params: params, Result: result, Safe: c.Safe,
		Timeout: time.Duration(c.Timeout * float64(time.Second)),
	}
	if s.Network.IsOpen() { // which has no members
		t.To = []protocol.Key{s.Network.Self()}
	}
	return t, cmp.Or(err, resultErr)
}

// absent is the handler of a device that is offline. The shelf polls a tool.Checker, so only
// these are one, and a device that is online costs no timer.
type absent struct{ handler }

func (absent) Check(context.Context) error {
	return protocol.Unreachable.Errorf("the device is offline")
}

// IsDevice reports whether a tool is a device's capability.
func IsDevice(t tool.Tool) bool {
	switch t.Handler.(type) {
	case handler, absent:
		return true
	}
	return false
}

// isOthers reports whether a name is on the shelf, and is not the hub's to touch.
func (s *stay) isOthers(name string) bool {
	shared, found := s.Shelf.Shared(name, s.Network.Self())
	return found && !IsDevice(shared.Tool)
}

// shelve shares a device's tools, as working or not. h.editing must be held.
func (h *Hub) shelve(s *stay, d *device) {
	if d.approved == nil {
		return
	}
	h.mu.Lock()
	d.listed = d.online()
	h.mu.Unlock()
	for _, c := range d.approved.Capabilities {
		t, err := s.toolOf(c)
		t.Device = string(d.did)
		if t.Handler = (handler{h, d, c.ID}); !d.listed {
			t.Handler = absent{handler{h, d, c.ID}}
		}
		if s.isOthers(t.Name) {
			err = protocol.Conflict.Errorf("the node shares another tool of that name")
		} else if err == nil {
			err = s.Shelf.Share(t)
		}
		if err != nil {
			h.log.Warn("a device's capability is not shared", "tool", t.Name, "error", err)
		}
	}
}

// Unshare takes one of the node's own tools off its shelf, and gives the name back to any device
// that had to give way. It refuses a device's tool.
func (h *Hub) Unshare(shelf *call.Shelf, name string) error {
	s, err := h.enter()
	if err != nil { // no device's tool is on the shelf yet
		return shelf.Unshare(name)
	}
	defer s.work.Done()
	h.editing.Lock()
	defer h.editing.Unlock()
	if shared, _ := shelf.Shared(name, s.Network.Self()); IsDevice(shared.Tool) {
		return protocol.NotFound.Errorf("%q is a device's tool, and no share", shared.Name).WithHint("`souk devices remove` forgets a device")
	} else if err := shelf.Unshare(name); err != nil {
		return err
	}
	wants := func(c Capability) bool { return tool.Fold(c.Tool) == tool.Fold(name) }
	for _, d := range h.all() {
		if d.approved != nil && slices.ContainsFunc(d.approved.Capabilities, wants) {
			h.shelve(s, d)
		}
	}
	return nil
}

// reshelve lists those of the devices that have come online, and unlists those that have gone.
func (h *Hub) reshelve(s *stay, devices ...*device) {
	settled := func(d *device) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return d.approved == nil || d.listed == d.online() || d.ctx.Err() != nil
	}
	if devices = slices.DeleteFunc(devices, settled); len(devices) == 0 {
		return
	}
	h.editing.Lock()
	defer h.editing.Unlock()
	for _, d := range slices.DeleteFunc(devices, settled) {
		h.shelve(s, d)
	}
}

// replace brings the shelf and the mail into line with a new declaration. h.editing must be held.
func (h *Hub) replace(s *stay, d *device, before *Declaration) {
	s.unshare(before, d.approved)
	h.shelve(s, d)
	s.Mail.Retry()
}

func (s *stay) unshare(before, now *Declaration) {
	if before == nil {
		return
	}
	for _, c := range before.Capabilities {
		if now.capability(c.ID) == nil && !s.isOthers(c.Tool) {
			s.Shelf.Unshare(c.Tool) // fails only if it is not there
		}
	}
}
