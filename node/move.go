package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

const (
	// meetTimeout is how long a node that has joined waits to be connected to its inviter.
	meetTimeout = 10 * time.Second
	// moveTimeout is how long a move is waited for. It may itself be waiting for the handler that waits.
	moveTimeout = 30 * time.Second
)

// JoinOptions are the consents that joining may need, and what to do if it takes long.
type JoinOptions struct {
	// ShareTools agrees to show the new network the tools that are meant for the whole
	// of this one. In an open network, those that are only for members are unshared. A hub's
	// devices need it only for a private network.
	ShareTools bool
	// Leave agrees to leave a private network that has other members.
	Leave bool
	// Check, if set, can refuse the move. It is called when the consents are checked: first, and after any wait.
	Check func() error
	// Waiting is called once if the inviter cannot be reached. Join then goes on trying
	// until ctx ends, and the inviter may instead Dial one of addrs. With no Waiting,
	// Join fails.
	Waiting func(why error, addrs []string)
}

// Join moves the node to the network of an invitation, and returns when it is there.
// If the invitation is refused, the node is as it was. It is safe to repeat.
//
// A move cancels the calls under way. The key, the ledger and trust come along, and
// Config.Network and Config.Peers no longer apply: leave them out of the next Open.
// Joining an open network trusts the inviter.
func (n *Node) Join(ctx context.Context, text string, options JoinOptions) error {
	token, err := member.ParseToken(text)
	if err != nil {
		return err
	}
	from := n.stay.Load()
	consents := func() error { return n.checkConsents(from, token, options) }
	if err := consents(); err != nil {
		return err
	}
	var waiting func(error)
	if options.Waiting != nil {
		waiting = func(why error) { options.Waiting(why, from.network.DialAddrs()) }
	}
	place, err := from.network.Join(ctx, token, waiting)
	if err == nil {
		err = n.move(ctx, from, place, consents) // a tool may have been shared while it waited
	}
	if err == nil && token.Name != "" && !n.Reputation().Blocks(token.Inviter) {
		err = n.Reputation().Trust(token.Inviter, "")
	}
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(meetTimeout); !n.Network().IsConnected(token.Inviter) && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func (n *Node) checkConsents(s *stay, token member.Token, options JoinOptions) error {
	if token.Network.String() == s.network.ID() {
		return nil
	}
	if options.Check != nil {
		if err := options.Check(); err != nil {
			return err
		}
	}
	if !options.Leave && s.network.HasOtherMembers() {
		return protocol.Conflict.Errorf("joining would take this node out of its private network, which has other members").
			WithHint("add --leave to go all the same; if this is its founder, first invite an admin to carry on")
	}
	var exposed []string
	if token.Name == "" { // devices are for the members of any private network, and of no open one
		var err error
		if exposed, err = hub.Tools(n.store); err != nil {
			return err
		}
	}
	for _, shared := range s.shelf.Tools() {
		if len(shared.To) == 0 && !hub.IsDevice(shared.Tool) {
			exposed = append(exposed, shared.Name)
		}
	}
	if len(exposed) > 0 && !options.ShareTools {
		return protocol.Conflict.Errorf("joining would take along the tools that this node shares with its whole network: %s",
			protocol.Printable(strings.Join(exposed, ", "), 300)).WithHint("add --share-tools to bring them along, or unshare them first")
	}
	return nil
}

// Fork moves the node to a new private network that it founds. This one's members,
// less those named, may Follow it there.
func (n *Node) Fork(ctx context.Context, without ...protocol.Key) error {
	from := n.stay.Load()
	place, err := from.network.Fork(without...)
	if err != nil {
		return err
	}
	return n.move(ctx, from, place, nil)
}

// Follow moves the node to the fork that a member founded.
func (n *Node) Follow(ctx context.Context, founder protocol.Key) error {
	from := n.stay.Load()
	place, err := from.network.Follow(ctx, founder)
	if err != nil {
		return err
	}
	return n.move(ctx, from, place, nil)
}

// Leave moves the node to a new private network of its own. Its old one can invite
// it back.
func (n *Node) Leave(ctx context.Context) error {
	place, err := network.Found(n.store.Signer())
	if err != nil {
		return err
	}
	return n.move(ctx, n.stay.Load(), place, nil)
}

// move ends one stay and begins another, with the same tools, if allowed agrees.
func (n *Node) move(ctx context.Context, from *stay, to network.Place, allowed func() error) error {
	if to.ID().String() == from.network.ID() {
		return nil
	}
	n.moving.Lock()
	defer n.moving.Unlock()
	if n.closed || n.stay.Load() != from {
		return protocol.Conflict.Errorf("the node has closed, or moved elsewhere, meanwhile")
	}
	if allowed != nil {
		if err := allowed(); err != nil {
			return err
		}
	}
	if from.network.IsFork(to) {
		for kind, set := range from.records {
			if err := set.CopyTo(to.ID().String()); err != nil {
				return fmt.Errorf("bring the %s along: %w", kind, err)
			}
		}
	}
	if err := from.network.MoveTo(to); err != nil {
		return fmt.Errorf("record the move: %w", err)
	}
	tools := from.shelf.Tools()
	if !from.leaving.Swap(true) {
		defer close(from.left)
	}
	closing := from.close()
	n.config.Network, n.config.Peers = "", nil
	// Having come this far, the move is finished even if its caller has gone.
	err := n.begin(context.WithoutCancel(ctx), func(s *stay) error {
		for _, shared := range tools {
			if hub.IsDevice(shared.Tool) {
				continue // the hub shares those itself
			} else if err := s.shelf.Share(shared.Tool); err != nil {
				n.log.Warn("a tool is not shared in the new network", "tool", shared.Name, "error", err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("the node has moved, but must be started again: %w", errors.Join(err, closing))
	}
	return nil
}

// awaitNext reports whether a move has closed a stay, once another has taken its place.
func (n *Node) awaitNext(ctx context.Context, closed *stay) bool {
	if !closed.leaving.Load() {
		return false
	}
	select {
	case <-closed.left:
		return n.stay.Load() != closed
	case <-ctx.Done():
	case <-time.After(moveTimeout):
	}
	return false
}
