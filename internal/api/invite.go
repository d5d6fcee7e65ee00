package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

// An InviteRequest says whom an invitation admits, how often and for how long.
type InviteRequest struct {
	Role    member.Role `json:"role"` // none for a member, and in an open network
	Uses    int         `json:"uses"`
	Expires string      `json:"expires"` // a duration
}

// An Invitation is a token, and what it gives access to.
type Invitation struct {
	Token   string      `json:"token"`
	Network string      `json:"network"`
	Open    bool        `json:"open"`
	Role    member.Role `json:"role"`
	Uses    int         `json:"uses"`
	Expires time.Time   `json:"expires"`
	Tools   []string    `json:"tools"` // of this node, that whoever joins may call

	LoopbackOnly bool `json:"loopback_only"` // only nodes on this machine can use it
}

// Invite makes an invitation.
var Invite = Op[InviteRequest, *Invitation]{"invite", func(_ context.Context, s *Session, r InviteRequest) (*Invitation, error) {
	life, err := config.ParseDuration(r.Expires)
	if err != nil {
		return nil, err
	}
	tools, err := s.toolsForAll()
	if err != nil {
		return nil, err
	}
	net, place := s.Node.Network(), s.place()
	token, err := net.Invite(network.Invitation{Role: r.Role, Uses: r.Uses, Expires: life})
	if err != nil {
		return nil, err
	}
	if !place.Open {
		r.Role = cmp.Or(r.Role, member.Member)
	}
	return &Invitation{
		Token: token.String(), Network: place.Network, Open: place.Open, Role: r.Role, Uses: r.Uses,
		Expires: time.Now().Add(life).Truncate(time.Second), Tools: tools(r.Role < member.Member),
		LoopbackOnly: net.Health().LoopbackOnly,
	}, nil
}}

// A JoinRequest is a token, with the operator's consents.
type JoinRequest struct {
	Token      string `json:"token"`
	ShareTools bool   `json:"share_tools,omitzero"`
	Leave      bool   `json:"leave,omitzero"`
	Wait       string `json:"wait"` // a duration: how long to wait for an inviter that cannot be reached
}

// Waiting says that the inviter cannot be reached, and where it can dial this node.
type Waiting struct {
	Why   string   `json:"why"`
	Addrs []string `json:"addrs"`
}

// Joined is a node's new network, and the tools that it has found there.
type Joined struct {
	Moved
	Inviter Peer      `json:"inviter"`
	Tools   []Listing `json:"tools"` // that it may call
}

// Join trades an invitation for a place in its network. If it has to wait, it
// writes one Waiting to the session's output, as JSON in a single write.
var Join = Op[JoinRequest, *Joined]{"join", func(ctx context.Context, s *Session, r JoinRequest) (*Joined, error) {
	token, err := member.ParseToken(r.Token)
	if err != nil {
		return nil, err
	}
	moved, err := s.move(func() error { return s.join(ctx, token, r) })
	if err != nil {
		return nil, err
	}
	s.awaitNews(ctx, token.Inviter)
	moved.Place = s.place()
	return &Joined{*moved, s.peer(token.Inviter), s.callable(ctx)}, nil
}}

// checkUnserved refuses to take tools that are not being served to a network where
// they would be. The node asks consent only for those on its shelf.
func (s *Session) checkUnserved(token member.Token) error {
	tools, err := s.toolsForAll()
	if err != nil {
		return err
	}
	c, unserved := s.Daemon.Config()
	shown, served := tools(token.Name != ""), c.ForAll(token.Name != "")
	// A server that is down has no tools there, and may have at any moment.
	offShelf := func(name string) bool {
		return unserved[name] != nil || c.Tools[name].IsSet() || !slices.Contains(served, name)
	}
	if !slices.ContainsFunc(shown, offShelf) {
		return nil
	}
	return protocol.Conflict.Errorf("joining would show these tools to the other network: %s", strings.Join(shown, ", ")).
		WithHint("add --share-tools to agree, or unshare them first")
}

func (s *Session) join(ctx context.Context, token member.Token, r JoinRequest) error {
	wait, err := config.ParseDuration(r.Wait)
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	options := node.JoinOptions{ShareTools: r.ShareTools, Leave: r.Leave}
	if !r.ShareTools {
		options.Check = func() error { return s.checkUnserved(token) }
	}
	if wait > 0 {
		options.Waiting = func(why error, addrs []string) {
			timer := time.AfterFunc(wait, func() { giveUp(fmt.Errorf("gave up after %s: %w", r.Wait, why)) })
			context.AfterFunc(ctx, func() { timer.Stop() })
			if text, err := json.Marshal(Waiting{protocol.ProblemOf(why).Error(), addrs}); err == nil {
				s.Out.Write(text)
			}
		}
	}
	if err := s.Node.Join(ctx, r.Token, options); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// How long a node that has just joined waits to hear what the inviter shares, then
// who else belongs, and then what those share, since they may be away.
const (
	inviterWait = 5 * time.Second
	rosterWait  = 250 * time.Millisecond
	membersWait = time.Second
)

// awaitNews gives a node that has just joined a moment to learn about its network.
func (s *Session) awaitNews(ctx context.Context, inviter protocol.Key) {
	await := func(limit time.Duration, done func() bool) {
		for began := time.Now(); ctx.Err() == nil && time.Since(began) < limit && !done(); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	net := s.Node.Network()
	heard := func(key protocol.Key) bool { return slices.Contains(s.Node.Discovery().Keys(), key) }
	await(inviterWait, func() bool { return heard(inviter) })
	await(rosterWait, net.IsOpen)
	await(membersWait, func() bool {
		return !slices.ContainsFunc(net.Members(), func(m network.Member) bool { return !m.Kicked && !heard(m.Key) })
	})
}

// callable returns the tools of its peers that the node is sure to be allowed to call.
func (s *Session) callable(ctx context.Context) []Listing {
	net := s.Node.Network()
	listings, _ := s.Node.Find(ctx, "") // the node has joined, whatever it finds
	var tools []Listing
	for _, l := range listings {
		if l.Provider != net.Self() && (l.Private || net.Role(net.Self()) != member.Guest) {
			tools = append(tools, s.listing(l))
		}
	}
	return tools
}
