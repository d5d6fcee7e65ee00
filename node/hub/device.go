package hub

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A device is one that has registered. Hub.mu guards all that follows back.
type device struct {
	did     msg.DID
	ctx     context.Context // ends when it is removed
	forget  context.CancelFunc
	pace    *rate.Limiter // before its approval
	allowed *rate.Limiter // and after
	box     mailbox
	back    work.Signal // fires when what was sent before may have been lost

	// These change under Hub.editing too. A Declaration itself never changes.
	approved *Declaration // nil until it is
	wanted   *Declaration // what waits for the operator, or was denied
	denied   time.Time
	listed   bool // its tools are on the shelf as working

	link       Link // nil on HTTP, where box is
	seen       time.Time
	until      time.Time // when it is offline
	beat       int64     // the date of its last heartbeat
	registered string    // the msg_id of its last register
	answers    []uint64  // hashes of its latest answers
	owed       int
	relaying   int
}

func (h *Hub) newDevice(did msg.DID) *device {
	d := &device{did: did, pace: rate.NewLimiter(waitingRate, waitingBurst), allowed: rate.NewLimiter(deviceRate, deviceBurst)}
	d.box.total = &h.held
	d.ctx, d.forget = context.WithCancel(context.Background())
	return d
}

func (d *device) declared() *Declaration { return cmp.Or(d.approved, d.wanted) }
func (d *device) name() string           { return d.declared().Agent.Name }
func (d *device) online() bool           { return time.Now().Before(d.until) }

// isDenied reports whether it may not ask again yet.
func (d *device) isDenied() bool { return !d.denied.IsZero() && time.Since(d.denied) < deniedFor }

func (d *device) standing(replyTo string) Standing {
	s := Standing{ReplyTo: replyTo, Status: Pending, Name: d.name()}
	if d.approved != nil {
		if s.Status = Approved; d.wanted != nil && d.denied.IsZero() {
			_, s.Waiting = d.wanted.within(d.approved)
		}
	} else if !d.denied.IsZero() {
		s.Status = Denied
	}
	return s
}

func (h *Hub) all() []*device {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.devices))
}

// find returns a device, or nil, and what of it is approved, or nil.
func (h *Hub) find(did msg.DID) (*device, *Declaration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if d := h.devices[did]; d != nil {
		return d, d.approved
	}
	return nil, nil
}

// A mark is what is kept of a device's heartbeats, in Unix milliseconds.
type mark struct {
	Seen int64 `json:"seen"`
	Beat int64 `json:"beat,omitzero"`
}

func (h *Hub) saveMarks() error {
	h.mu.Lock()
	marks, unsaved := map[string]mark{}, h.unsaved
	for did, d := range h.devices {
		if d.approved != nil && !d.seen.IsZero() {
			marks[string(did)] = mark{d.seen.UnixMilli(), d.beat}
		}
	}
	h.unsaved = false
	h.mu.Unlock()
	if !unsaved {
		return nil
	}
	return h.config.Store.UpdateLazily(func(tx *store.Tx) error { return tx.Save(marksKey, marks) })
}

// A denial is the operator's no.
type denial struct {
	Wanted *Declaration `json:"wanted"`
	At     int64        `json:"at"` // seconds of uptime
}

// Tools returns the names of the tools of the approved devices in a store, whether or not a hub runs on it.
func Tools(st *store.Store) (names []string, _ error) {
	for approved, err := range store.All[Declaration](st, devicePrefix) {
		if err != nil {
			return nil, fmt.Errorf("load the devices: %w", err)
		}
		for _, c := range approved.Capabilities {
			names = append(names, c.Tool)
		}
	}
	return names, nil
}

func (h *Hub) load() error {
	marks, _, err := store.Load[map[string]mark](h.config.Store, marksKey)
	if err != nil {
		return fmt.Errorf("load the devices: %w", err)
	}
	for approved, err := range store.All[Declaration](h.config.Store, devicePrefix) {
		if err != nil {
			return fmt.Errorf("load the devices: %w", err)
		}
		d := h.newDevice(approved.Agent.DID)
		d.approved, h.devices[d.did] = approved, d
		// Tasks that were queued for it must not fail for want of its next heartbeat.
		if mark, found := marks[string(d.did)]; found {
			d.seen, d.beat = time.UnixMilli(mark.Seen), mark.Beat
			d.until = time.Now().Add(min(onlineFor, onlineFor-time.Since(d.seen)))
		}
	}
	waiting := func(wanted *Declaration) *device {
		did := wanted.Agent.DID
		if h.devices[did] == nil {
			h.devices[did] = h.newDevice(did)
		}
		h.devices[did].wanted = wanted
		return h.devices[did]
	}
	for no, err := range store.All[denial](h.config.Store, deniedPrefix) {
		if err != nil {
			return fmt.Errorf("load the devices: %w", err)
		}
		waiting(no.Wanted).denied = time.Now().Add(time.Duration(no.At)*time.Second - h.config.Store.Uptime())
	}
	questions, err := h.config.Approvals.List()
	for _, question := range questions {
		if wanted := new(Declaration); question.Kind == ApprovalKind && protocol.Decode(question.Detail, wanted) == nil {
			waiting(wanted)
		}
	}
	return err
}

// A Device is one as the operator sees it.
type Device struct {
	Name     string         `json:"name"`
	DID      msg.DID        `json:"did"`
	Status   Status         `json:"status"`
	Online   bool           `json:"online"`
	LastSeen time.Time      `json:"last_seen,omitzero"`
	Protocol string         `json:"protocol"`
	Tools    []string       `json:"tools"` // its capabilities, by their names on the network
	Groups   []string       `json:"groups"`
	Waiting  []string       `json:"waiting,omitempty"` // added since it was approved
	Grants   *access.Grants `json:"grants,omitzero"`   // nil unless it is approved
}

// Devices returns all that have registered, by name.
func (h *Hub) Devices() []Device {
	all := []Device{}
	for _, d := range h.all() {
		all = append(all, h.view(d))
	}
	slices.SortFunc(all, func(a, b Device) int { return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.DID, b.DID)) })
	return all
}

func (h *Hub) view(d *device) Device {
	h.mu.Lock()
	declared, standing := d.declared(), d.standing("")
	v := Device{
		Name: standing.Name, DID: d.did, Status: standing.Status, Waiting: standing.Waiting, Online: d.online(),
		LastSeen: d.seen, Protocol: declared.Endpoint.Protocol, Groups: slices.Clone(declared.Groups),
	}
	h.mu.Unlock()
	for _, c := range declared.Capabilities {
		v.Tools = append(v.Tools, c.Tool)
	}
	if agent, err := h.agentOf(declared); err == nil {
		v.Grants = new(agent.Grants)
	}
	return v
}

// agentOf returns the agent that an approved device calls as.
func (h *Hub) agentOf(d *Declaration) (*access.Agent, error) {
	if agent, err := h.config.Agents.Named(d.Agent.Name); err == nil && agent.Device == string(d.Agent.DID) {
		return agent, nil
	}
	return nil, protocol.Forbidden.Errorf("the device %q has been removed", d.Agent.Name)
}
