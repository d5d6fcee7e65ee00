package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

// A Place is the network that a node is in, and what it is there.
type Place struct {
	Network string      `json:"network"` // an open network's name, or a private one's id
	Open    bool        `json:"open"`
	Role    member.Role `json:"role"`    // none in an open network, and once kicked
	Members int         `json:"members"` // with this node and guests; 0 in an open network
	Founder Who         `json:"founder,omitzero"`
	Forks   []ForkOf    `json:"forks"` // that this node may follow
}

// A ForkOf is a network that split from this one.
type ForkOf struct {
	Network member.ID `json:"network"`
	Founder Who       `json:"founder"`
	Members int       `json:"members"`
	Kicked  bool      `json:"kicked"` // its founder was, from this network
}

// Network describes the node's network.
var Network = Op[None, Place]{"network", func(_ context.Context, s *Session, _ None) (Place, error) {
	return s.place(), nil
}}

func (s *Session) place() Place {
	net := s.Node.Network()
	place := Place{Network: cmp.Or(net.Name(), net.ID()), Open: net.IsOpen(), Role: net.Role(net.Self())}
	for _, m := range net.Members() {
		if !m.Kicked {
			place.Members++
		}
		if m.Role == member.Founder {
			place.Founder = s.who(m.Key)
		}
	}
	for _, charter := range net.Forks() {
		place.Forks = append(place.Forks, ForkOf{charter.ID(), s.who(charter.Founder), charter.Size(), net.IsBarred(charter.Founder)})
	}
	return place
}

// Others returns how many members a private network has besides this node.
func (p Place) Others() int {
	if p.Role == member.None {
		return p.Members
	}
	return p.Members - 1
}

// Moved is where a node is after it joined, forked, followed or left a network.
type Moved struct {
	Place
	From       Place    `json:"from"`
	LeftBehind int      `json:"left_behind"` // members of that network who are not of this one
	Readmitted []Who    `json:"readmitted"`  // kicked from that network, and named in this one
	Shown      []string `json:"shown"`       // its tools that the whole network sees
	Unserved   []string `json:"unserved"`    // its tools that have no audience there
}

// toolsForAll returns config.Config.ForAll for the tools that the node has loaded, together with
// any that were written into its file since: the next start serves those.
func (s *Session) toolsForAll() (func(onlyPublic bool) []string, error) {
	loaded, _ := s.Daemon.Config()
	written, err := config.Load(s.Daemon.Dir())
	if err != nil {
		return nil, fmt.Errorf("find the tools that others would see: %w", err)
	}
	return func(onlyPublic bool) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(loaded.ForAll(onlyPublic), written.ForAll(onlyPublic)))))
	}, nil
}

// move runs something that takes the node to another network, and has the daemon
// keep up. That may have happened even though it failed.
func (s *Session) move(move func() error) (*Moved, error) {
	if _, err := s.toolsForAll(); err != nil { // a mistake in the file stops the move before it begins
		return nil, err
	}
	from, before := s.place(), s.Node.Network().Members()
	if err := cmp.Or(move(), s.Daemon.Moved()); err != nil {
		return nil, err
	}
	tools, err := s.toolsForAll() // a join may have waited
	if err != nil {
		return nil, fmt.Errorf("the node has moved, but cannot %w", err)
	}
	moved, net := &Moved{Place: s.place(), From: from, Shown: tools(s.Node.Network().IsOpen())}, s.Node.Network()
	named := map[protocol.Key]bool{}
	for _, m := range net.Members() {
		named[m.Key] = !m.Revoked
	}
	for _, m := range before {
		switch {
		case m.Key == s.Node.Key() || moved.Network == from.Network:
		case m.Kicked && named[m.Key]:
			moved.Readmitted = append(moved.Readmitted, s.who(m.Key))
		case !m.Kicked && net.Role(m.Key) == member.None:
			moved.LeftBehind++
		}
	}
	moved.Unserved = slices.DeleteFunc(tools(false), func(name string) bool { return slices.Contains(moved.Shown, name) })
	return moved, nil
}

// A ForkRequest names the KEYs to leave behind.
type ForkRequest struct {
	Without []string `json:"without,omitempty"`
}

// Fork founds a network that the members of this one may follow.
var Fork = Op[ForkRequest, *Moved]{"fork", func(ctx context.Context, s *Session, r ForkRequest) (_ *Moved, err error) {
	without := make([]protocol.Key, len(r.Without))
	for i, text := range r.Without {
		if without[i], err = s.Node.ResolveKey(text); err != nil {
			return nil, err
		}
	}
	return s.move(func() error { return s.Node.Fork(ctx, without...) })
}}

// Follow moves to the fork that a key founded.
var Follow = keyOp("follow", func(ctx context.Context, s *Session, founder protocol.Key, _ KeyRequest) (*Moved, error) {
	return s.move(func() error { return s.Node.Follow(ctx, founder) })
})

// Leave moves to a new private network, of this node alone.
var Leave = Op[None, *Moved]{"leave", func(ctx context.Context, s *Session, _ None) (*Moved, error) {
	return s.move(func() error { return s.Node.Leave(ctx) })
}}

// A ConnectRequest is addresses of one node.
type ConnectRequest struct {
	Addrs []string `json:"addrs"`
}

// Connect dials a node, and remembers it.
var Connect = Op[ConnectRequest, *Peer]{"connect", func(ctx context.Context, s *Session, r ConnectRequest) (*Peer, error) {
	key, err := s.Node.Network().Dial(ctx, r.Addrs...)
	if err != nil {
		return nil, err
	}
	return new(s.peer(key)), nil
}}
