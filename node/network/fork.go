package network

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/store"
)

// A fork needs no announcement. Its members go on dialling their old peers, and
// being dialled by them, and each greeting that fails tells of the fork to those
// whom its charter names.

const followPatience = 3 * time.Second

// forkPrefix, with a founder's key, holds the charter of its fork of this network.
func (n *Network) forkPrefix() string { return "/network/fork/" + n.ID() + "/" }

// mayFollow reports whether this network is a fork whose charter names key.
func (n *Network) mayFollow(key protocol.Key) bool {
	c := n.place.charter
	return c != nil && !c.Parent.IsZero() && c.Role(key) != member.None && !n.IsBarred(key)
}

func (n *Network) isForkOfOurs(h hello) bool { return !n.IsOpen() && h.Parent == n.place.ID() }

// noticeFork fetches the charter of a fork that a greeting told of.
func (n *Network) noticeFork(conn p2p.Conn, h hello) {
	from, _ := protocol.PeerKey(conn.RemotePeer())
	// A bad founder must not be able to hide a fork by kicking those in it.
	if !n.isForkOfOurs(h) || n.Role(from) == member.None && !n.isBarredHere(from) ||
		slices.ContainsFunc(n.Forks(), func(c *member.Charter) bool { return c.ID() == h.Network }) {
		return
	}
	n.tasks.Go(func() {
		if charter, err := n.fetchFork(n.ctx, conn); err == nil {
			n.log.Info("the network has been forked, and this node may follow", "founder", charter.Founder)
		}
	})
}

func (n *Network) fetchFork(ctx context.Context, conn p2p.Conn) (*member.Charter, error) {
	var answer joinAnswer
	if err := n.ask(ctx, conn, joinProtocol, joinRequest{Network: n.place.ID()}, &answer, maxAnswer); err != nil {
		return nil, protocol.Unreachable.Errorf("%v", err)
	}
	if answer.Problem != nil {
		return nil, answer.Problem.FromPeer()
	}
	charter, err := member.OpenCharter(answer.Charter)
	if err != nil {
		return nil, err
	}
	// Its founder may have been kicked, perhaps by the very founder that it flees.
	wasHere := withRoster(n, func(r *member.Roster) bool {
		return r.Role(charter.Founder) >= member.Member || r.IsKicked(charter.Founder)
	})
	if charter.Parent != n.place.ID() || charter.Role(n.self) == member.None || !wasHere || n.keys.isRevoked(charter.Founder) {
		return nil, protocol.Mismatch.Errorf("its charter is not a member's fork of this network that names this node")
	}
	return charter, n.store.Update(func(tx *store.Tx) error {
		tx.Put(n.forkPrefix()+charter.Founder.String(), charter.Bytes())
		return nil
	})
}

// Forks returns the forks of this network that the node has heard of and may follow.
func (n *Network) Forks() (forks []*member.Charter) {
	for item := range n.store.Scan(store.Range{Prefix: n.forkPrefix()}) { // a failure gives no charter
		if charter, err := member.OpenCharter(item.Value); err == nil {
			forks = append(forks, charter)
		}
	}
	return forks
}

func errOpenFork() error {
	return protocol.Forbidden.Errorf("an open network has no member list to fork: another name is another network")
}

// Fork returns a new network for this one's members, less those named, with the
// node as its founder.
func (n *Network) Fork(without ...protocol.Key) (Place, error) {
	if n.IsOpen() {
		return Place{}, errOpenFork()
	}
	without = slices.Concat(without, n.kicked())
	met := n.met()
	n.members.mu.RLock()
	charter, err := n.members.roster.Fork(n.store.Signer(), ahp.NewNonce(), without, met)
	n.members.mu.RUnlock()
	if err != nil {
		return Place{}, err
	}
	return n.placeOfFork(charter), nil
}

// Follow returns the fork that a key founded. If the node has not heard of one, it
// asks that key.
func (n *Network) Follow(ctx context.Context, founder protocol.Key) (Place, error) {
	if n.IsOpen() {
		return Place{}, errOpenFork()
	}
	if founder == n.place.charter.Founder && !n.place.charter.Parent.IsZero() && (founder == n.self || n.IsConnected(founder)) {
		return n.place, nil // it already has
	}
	for deadline := time.Now().Add(followPatience); ; {
		charter, err := n.forkBy(ctx, founder)
		if err == nil {
			return n.placeOfFork(charter), nil
		}
		// A founder that cannot be reached may be about to dial this node, and tell it.
		if !errors.Is(err, protocol.Unreachable) || time.Now().After(deadline) || !work.Pause(ctx, minRedial) {
			return Place{}, fmt.Errorf("follow %s: %w", founder.Short(), err)
		}
	}
}

// forkBy returns the charter of the fork that a key founded, as heard of or by asking.
func (n *Network) forkBy(ctx context.Context, founder protocol.Key) (*member.Charter, error) {
	for _, charter := range n.Forks() {
		if charter.Founder == founder {
			return charter, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.dial(ctx, founder, readableAddrs(n.addrsOf(founder)))
	if err != nil {
		return nil, err
	}
	charter, err := n.fetchFork(ctx, conn)
	if err == nil && charter.Founder != founder {
		return nil, protocol.Mismatch.Errorf("it has itself followed %s", charter.Founder.Short())
	}
	return charter, err
}
