package mail

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A mailbox is a node's signed word on which groups it has joined, and whether it has devices behind it.
type mailbox struct {
	Node    protocol.Key `json:"node"`
	Network string       `json:"network"`
	Seq     int64        `json:"seq"`
	Groups  []string     `json:"groups"` // folded, in order
	Hub     bool         `json:"hub,omitzero"`
	// DeviceGroups are those that its devices are in. A hub can make up devices, and so read what
	// they get: like any joiner, it must first say so to all.
	DeviceGroups []string `json:"device_groups,omitempty"`
}

const maxMailbox = 32 << 10

func (b *mailbox) saysSame(other *mailbox) bool {
	return b.Hub == other.Hub && slices.Equal(b.Groups, other.Groups) && slices.Equal(b.DeviceGroups, other.DeviceGroups)
}

func (*mailbox) Format() protocol.Format {
	return protocol.Format{Type: "souk-mailbox", MaxSize: maxMailbox}
}

func (b *mailbox) Author() protocol.Key { return b.Node }

func (b *mailbox) Check() error {
	if b.Seq < 1 || b.Seq > protocol.MaxInteger || len(b.Groups) > maxGroups || len(b.DeviceGroups) > MaxDeviceGroups {
		return errors.New("seq is out of range, or there are too many groups")
	}
	for _, groups := range [][]string{b.Groups, b.DeviceGroups} {
		for i, name := range groups {
			if folded, err := foldGroup(name); err != nil || folded != name || i > 0 && groups[i-1] >= name {
				return errors.New("groups must be folded names, in order")
			}
		}
	}
	return nil
}

func foldGroup(name string) (string, error) {
	address, err := msg.Group(name)
	folded, _ := address.Group()
	return folded, err
}

// A directory is the latest mailbox of each node, this one's too.
type directory struct {
	set     *replica.Set
	editing sync.Mutex

	mu    sync.Mutex
	boxes map[protocol.Key]*mailbox // which never change
}

func (d *directory) of(key protocol.Key) *mailbox {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.boxes[key]
}

func (o *Office) openDirectory() (err error) {
	d := &o.directory
	d.boxes = map[protocol.Key]*mailbox{}
	apply := func(change func(*mailbox)) func(string) {
		return func(summary string) {
			d.mu.Lock()
			defer d.mu.Unlock()
			if b := new(mailbox); json.Unmarshal([]byte(summary), b) == nil {
				change(b)
			}
		}
	}
	d.set, err = o.config.Replica.Register(replica.Kind{
		Name: "mailboxes", MaxSize: maxMailbox,
		Open: func(raw []byte) (replica.Record, error) { return openMailbox(raw, o.config.Network.ID()) },
		Voice: func(key protocol.Key) float64 {
			if o.config.Reputation.Knows(key) {
				return 1
			}
			return 0
		},
		Added: apply(func(b *mailbox) {
			if d.boxes[b.Node] = b; b.Hub {
				o.wakeWhere(func(*courier) bool { return true })
			}
		}),
		Removed: apply(func(b *mailbox) {
			if held := d.boxes[b.Node]; held != nil && held.Seq == b.Seq && held.saysSame(b) {
				delete(d.boxes, b.Node)
			}
		}),
	})
	if err == nil {
		o.config.Network.WatchMembers(d.set.Reconsider)
		o.config.Reputation.WatchVoice(d.set.Reconsider)
	}
	return err
}

func openMailbox(raw []byte, network string) (replica.Record, error) {
	var b mailbox
	if _, err := protocol.Open(raw, &b); err != nil {
		return replica.Record{}, err
	} else if b.Network != network {
		return replica.Record{}, protocol.Mismatch.Errorf("the mailbox is of another network")
	}
	b.Network = ""
	summary, err := json.Marshal(b)
	return replica.Record{Author: b.Node, Version: b.Seq, Summary: string(summary)}, err
}

// publish brings the node's own mailbox up to date. edit is given a copy of its groups.
func (o *Office) publish(ctx context.Context, edit func([]string) ([]string, error)) error {
	o.directory.editing.Lock()
	defer o.directory.editing.Unlock()
	held := o.directory.of(o.self)
	if held == nil {
		held = new(mailbox)
	}
	groups, err := edit(slices.Clone(held.Groups))
	b := &mailbox{Node: o.self, Network: o.config.Network.ID(), Groups: groups}
	if branch := o.branch.Load(); branch != nil {
		b.Hub, b.DeviceGroups = true, (*branch).Groups()
	}
	if err != nil || b.saysSame(held) {
		return err
	}
	err = o.config.Store.Update(func(tx *store.Tx) (err error) {
		b.Seq, err = tx.NextSeq("/mail/mailbox")
		return err
	})
	if err != nil {
		return err
	}
	b.Seq = max(b.Seq, held.Seq+1)
	signed, err := protocol.Sign(o.config.Store.Signer(), b)
	if err != nil {
		return err
	}
	return o.directory.set.Publish(ctx, signed.Bytes())
}

// Join has the node take a group's messages, from when their senders hear of it. It is safe to repeat.
func (o *Office) Join(ctx context.Context, group string) error {
	name, err := foldGroup(group)
	if err != nil {
		return err
	}
	return o.publish(ctx, func(groups []string) ([]string, error) {
		at, found := slices.BinarySearch(groups, name)
		if found {
			return groups, nil
		} else if len(groups) >= maxGroups {
			return nil, protocol.LimitReached("groups", 0, "a node can be in %d groups", maxGroups).WithHint("leave one first")
		}
		return slices.Insert(groups, at, name), nil
	})
}

// Leave undoes Join.
func (o *Office) Leave(ctx context.Context, group string) error {
	name, err := foldGroup(group)
	if err != nil {
		return err
	}
	return o.publish(ctx, func(groups []string) ([]string, error) {
		at, found := slices.BinarySearch(groups, name)
		if !found {
			return nil, protocol.NotFound.Errorf("this node is not in the group %q", name)
		}
		return slices.Delete(groups, at, at+1), nil
	})
}

func (o *Office) hasJoined(name string) bool {
	own := o.directory.of(o.self)
	return own != nil && slices.Contains(own.Groups, name)
}

// known returns the mailboxes of members and trusted keys, but for the node's own, in order of key.
func (o *Office) known() []*mailbox {
	o.directory.mu.Lock()
	boxes := slices.Collect(maps.Values(o.directory.boxes))
	o.directory.mu.Unlock()
	boxes = slices.DeleteFunc(boxes, func(b *mailbox) bool { return b.Node == o.self || !o.config.Reputation.Knows(b.Node) })
	slices.SortFunc(boxes, func(a, b *mailbox) int { return a.Node.Compare(b.Node) })
	return boxes
}

// A Group is a name that nodes or devices have joined.
type Group struct {
	Name   string         `json:"name"`
	Joined bool           `json:"joined"` // by this node
	Nodes  []protocol.Key `json:"nodes"`  // the others, which this node's messages go to
	Hubs   []protocol.Key `json:"hubs"`   // whose devices they go to, this node too if it is one
}

// Groups returns those that the node, its members, its trusted keys or their devices are in, in order of name.
func (o *Office) Groups() []Group {
	boxes, named := o.known(), map[string]Group{}
	if own := o.directory.of(o.self); own != nil {
		boxes = append(boxes, own)
	}
	for _, b := range boxes {
		for _, name := range b.Groups {
			g := named[name]
			if b.Node == o.self {
				g.Joined = true
			} else {
				g.Nodes = append(g.Nodes, b.Node)
			}
			named[name] = g
		}
		for _, name := range b.DeviceGroups {
			g := named[name]
			g.Hubs = append(g.Hubs, b.Node)
			named[name] = g
		}
	}
	var groups []Group
	for _, name := range slices.Sorted(maps.Keys(named)) {
		g := named[name]
		g.Name = name
		groups = append(groups, g)
	}
	return groups
}
