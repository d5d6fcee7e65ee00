package hub

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// ApprovalKind is that of the questions that the hub asks the operator. Their subject is a DID.
const ApprovalKind = "device"

// register handles a register. A retry is handled again, which changes nothing unless the
// device has lost its place in the queue meanwhile.
func (h *Hub) register(s *stay, m *msg.Message, link Link) (any, error) {
	declared, err := parseDeclaration(m.Payload, m.Sender)
	if err != nil {
		return nil, err
	} else if len(m.Bytes()) > 2*maxDeclaration {
		return nil, protocol.TooLarge.Errorf("a register is at most %d bytes as it is sent", 2*maxDeclaration)
	} else if err := checkTransport(declared, link); err != nil {
		return nil, err
	}
	pace := rate.NewLimiter(rate.Inf, 0)
	switch d, approved := h.find(m.Sender); {
	case approved != nil:
		pace = d.allowed
	case d != nil:
		pace = d.pace
	case !h.newcomers.Allow():
		return nil, protocol.LimitReached("new_devices", time.Second, "the hub takes %d new devices a second", newcomerRate)
	}
	if err := h.config.Store.UpdateLazily(func(tx *store.Tx) error { return remember(tx, h.asked, m, pace) }); err != nil {
		return nil, err
	}
	for _, c := range declared.Capabilities {
		t, err := s.toolOf(c)
		if err == nil {
			err = s.Shelf.CheckTerms(t)
		}
		if err != nil {
			return nil, fmt.Errorf("the capability %q: %w", c.ID, err)
		}
	}
	d, err := h.enrol(s, m, declared)
	if err != nil {
		return nil, err
	}
	h.heard(s, d, link)
	d.back.Fire()
	h.mu.Lock()
	defer h.mu.Unlock()
	return d.standing(m.ID), nil
}

// enrol puts into force as much of a declaration as is approved, and asks about the rest.
func (h *Hub) enrol(s *stay, m *msg.Message, declared *Declaration) (*device, error) {
	h.editing.Lock()
	defer h.editing.Unlock()
	d, before := h.find(m.Sender)
	var evicted *device
	if d == nil {
		d, evicted = h.newDevice(m.Sender), h.longestSilent()
	}
	denied := d.isDenied()
	var approved *Declaration
	var added []string
	switch wanted := declared.Agent.Name; {
	case before == nil && denied:
		return nil, errDenied()
	case before == nil:
		if err := h.checkName(declared); err != nil {
			return nil, err
		}
	case wanted != before.Agent.Name:
		return nil, protocol.Conflict.Errorf("this device was approved as %q, and cannot become %q", before.Agent.Name, wanted).
			WithHint("the operator can run `souk devices remove %s` first", before.Agent.Name)
	default:
		if approved, added = declared.within(before); len(added) == 0 {
			declared = nil
		}
	}

	changed, update := !bytes.Equal(approved.encode(), before.encode()), h.config.Store.UpdateLazily
	if changed {
		update = h.config.Store.Update
	}
	if err := update(func(tx *store.Tx) error {
		if changed {
			tx.Put(devicePrefix+string(d.did), approved.encode())
		}
		if evicted != nil {
			h.erase(tx, evicted)
		}
		if !denied && !d.denied.IsZero() {
			tx.Delete(deniedPrefix + string(d.did))
		}
		if before == nil {
			tx.Put(signedPrefix+string(d.did), m.Bytes())
		}
		if declared == nil || denied {
			h.config.Approvals.Withdraw(tx, ApprovalKind, string(d.did))
			return nil
		}
		_, err := h.config.Approvals.Ask(tx, question(declared, added))
		return err
	}); err != nil {
		return nil, err
	}

	if evicted != nil {
		h.drop(evicted)
	}
	if d.wanted == nil && declared != nil {
		h.log.Info("a device waits for approval", "device", declared.Agent.Name, "did", d.did, "msg_id", m.ID)
	}
	h.mu.Lock()
	h.devices[d.did], d.approved, d.wanted, d.registered = d, approved, declared, m.ID
	d.beat = min(d.beat, m.CreatedAt) // its clock may have been set back
	if !denied {
		d.denied = time.Time{}
	}
	if protocolOf(d.link) != d.declared().Endpoint.Protocol {
		d.link = nil
	}
	h.mu.Unlock()
	if changed {
		h.replace(s, d, before)
	}
	return d, nil
}

func errDenied() error { return protocol.Forbidden.Errorf("the hub's operator has denied this device") }

// longestSilent returns the device that must give way to a new one, if the queue is full.
// So a flood costs a real device its place only until it registers again, and lifts no denial.
func (h *Hub) longestSilent() (oldest *device) {
	h.mu.Lock()
	defer h.mu.Unlock()
	waiting := 0
	for _, d := range h.devices {
		if d.approved == nil && !d.isDenied() {
			if waiting++; oldest == nil || d.seen.Before(oldest.seen) {
				oldest = d
			}
		}
	}
	if waiting < MaxWaiting {
		return nil
	}
	return oldest
}

// checkName refuses the name of an agent, which every approved device is. Those that only
// wait have no claim to theirs.
func (h *Hub) checkName(d *Declaration) error {
	name := tool.Fold(d.Agent.Name)
	for _, agent := range h.config.Agents.All() {
		if tool.Fold(agent.Name) == name && (agent.Device != string(d.Agent.DID) || agent.Name != d.Agent.Name) {
			return protocol.Conflict.Errorf("the name %q is taken on this hub", d.Agent.Name).WithHint("register under another")
		}
	}
	return nil
}

// checkRoom is asked only when the operator approves, so that no refusal tells a stranger of a share.
func (h *Hub) checkRoom(s *stay, wanted, before *Declaration) error {
	name, devices := tool.Fold(wanted.Agent.Name), 0
	tools := len(wanted.Capabilities)
	for taken, t := range s.Shelf.All {
		tools++
		if rest, like := strings.CutPrefix(taken, name); before == nil && !IsDevice(t) && like && (rest == "" || rest[0] == '.') {
			return protocol.Conflict.Errorf("the device %q would take the name of the tool %q", wanted.Agent.Name, taken).
				WithHint("unshare that, or give the device another name")
		}
	}
	if before != nil {
		tools -= len(before.Capabilities)
	}
	for _, d := range h.devices { // which change only under h.editing
		if d.approved != nil && d.did != wanted.Agent.DID {
			devices++
		}
	}
	if devices >= maxDevices || tools > ahp.MaxCapabilities {
		return protocol.TooLarge.Errorf("a hub has at most %d devices, and %d tools in all", maxDevices, ahp.MaxCapabilities).
			WithHint("remove a device first")
	}
	if len(wanted.Groups) > 0 && len(h.groups(wanted)) > mail.MaxDeviceGroups {
		return protocol.TooLarge.Errorf("a hub's devices are in at most %d groups", mail.MaxDeviceGroups)
	}
	return h.checkName(wanted)
}

// question words a declaration for the operator. What the device chose comes last, where it
// cannot push the rest out of sight.
func question(d *Declaration, added []string) access.Approval {
	summary := fmt.Sprintf("let the device %s (%s) add %d: %s", d.Agent.Name, d.Agent.DID, len(added), strings.Join(added, ", "))
	if len(added) == 0 {
		_, all := d.within(&Declaration{})
		summary = fmt.Sprintf("let the device %s (%s) join over %s, and call the network's tools as an agent", d.Agent.Name, d.Agent.DID, d.Endpoint.Protocol)
		if len(all) > 0 {
			summary += fmt.Sprintf(". Its capabilities and groups (%d): %s", len(all), strings.Join(all, ", "))
		}
	}
	return access.Approval{Kind: ApprovalKind, Subject: string(d.Agent.DID), Summary: summary, Detail: d.encode()}
}

// decide carries out the operator's answer.
func (h *Hub) decide(_ context.Context, a access.Approval, yes bool) error {
	s, err := h.enter()
	if err != nil {
		return err
	}
	defer s.work.Done()
	h.editing.Lock()
	defer h.editing.Unlock()
	d, before := h.find(msg.DID(a.Subject))
	if d == nil || !bytes.Equal(d.wanted.encode(), a.Detail) {
		return protocol.Conflict.Errorf("the device has registered again, or lost its place, since %s was asked", a.ID).
			WithHint("souk approvals lists what waits now")
	}
	if !yes {
		h.mu.Lock()
		d.denied = time.Now()
		h.mu.Unlock()
		return h.config.Store.Update(func(tx *store.Tx) error {
			if h.config.Approvals.Withdraw(tx, ApprovalKind, a.Subject); before == nil {
				tx.Delete(signedPrefix + a.Subject)
			}
			return tx.Save(deniedPrefix+a.Subject, denial{d.wanted, int64(h.config.Store.Uptime() / time.Second)})
		})
	}
	if err := h.checkRoom(s, d.wanted, before); err != nil {
		return err
	}
	if _, err := h.config.Agents.AddDevice(d.wanted.Agent.Name, string(d.did), nil); err != nil {
		return err
	}
	if err := h.config.Store.Update(func(tx *store.Tx) error {
		h.config.Approvals.Withdraw(tx, ApprovalKind, a.Subject)
		tx.Put(devicePrefix+a.Subject, d.wanted.encode())
		return nil
	}); err != nil {
		return err
	}
	h.mu.Lock()
	d.approved, d.wanted, h.unsaved = d.wanted, nil, true
	standing := d.standing(d.registered)
	h.mu.Unlock()
	h.replace(s, d, before)
	if standing.ReplyTo != "" { // if this is lost, its next heartbeat tells it
		s.work.Go(func() { h.tell(s.ctx, d, msg.TypeAck, standing) })
	}
	return nil
}

// lookup returns the device of a DID or a name. h.editing must be held.
func (h *Hub) lookup(which string) (*device, error) {
	did, _ := msg.ParseDID(which)
	var named []*device
	for _, d := range h.all() {
		if same := tool.Fold(d.name()) == tool.Fold(which); d.did == did || same && d.approved != nil {
			return d, nil
		} else if same {
			named = append(named, d)
		}
	}
	switch len(named) {
	case 0:
		return nil, protocol.NotFound.Errorf("there is no device %.70q", which).WithHint("`souk devices` lists them")
	case 1:
		return named[0], nil
	}
	return nil, protocol.Conflict.Errorf("%d devices that are not approved call themselves %q", len(named), which).WithHint("give the DID")
}

// Grant replaces the grants of an approved device, which is given by its name or DID.
func (h *Hub) Grant(which string, grants access.Grants) (Device, error) {
	h.editing.Lock()
	defer h.editing.Unlock()
	d, err := h.lookup(which)
	if err != nil {
		return Device{}, err
	} else if d.approved == nil {
		return Device{}, protocol.Conflict.Errorf("the device %q is not approved", d.name()).WithHint("`souk approvals` lists what waits")
	}
	if _, err := h.config.Agents.AddDevice(d.name(), string(d.did), &grants); err != nil {
		return Device{}, err
	}
	return h.view(d), nil
}

// Remove forgets a device, with its tools and grants, and cancels its tasks. It may register anew.
func (h *Hub) Remove(which string) (Device, error) {
	s, err := h.enter()
	if err != nil {
		return Device{}, err
	}
	defer s.work.Done()
	h.editing.Lock()
	defer h.editing.Unlock()
	d, err := h.lookup(which)
	if err != nil {
		return Device{}, err
	}
	was := h.view(d)
	// The agent goes first: if the rest fails, the device can call nothing, and can be removed again.
	if was.Grants != nil {
		if err := h.config.Agents.RemoveDevice(was.Name, string(d.did)); err != nil {
			return Device{}, err
		}
	}
	if err := h.config.Store.Update(func(tx *store.Tx) error { h.erase(tx, d); return nil }); err != nil {
		return Device{}, err
	}
	h.drop(d)
	s.unshare(d.approved, &Declaration{})
	s.Mail.Retry()
	return was, nil
}

// erase deletes what is stored of a device. drop follows the transaction.
func (h *Hub) erase(tx *store.Tx, d *device) {
	h.config.Approvals.Withdraw(tx, ApprovalKind, string(d.did))
	for _, prefix := range []string{devicePrefix, signedPrefix, deniedPrefix} {
		tx.Delete(prefix + string(d.did))
	}
}

func (h *Hub) drop(d *device) {
	d.box.close()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.devices, d.did)
	d.link = nil
	d.forget()
}
