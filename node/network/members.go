package network

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/store"
)

// members is the roster of a private network. In an open one it is empty.
type members struct {
	mu       sync.RWMutex
	roster   *member.Roster
	watchers []func()

	// shunned is the keys kicked from earlier networks, and does not change. One that
	// this node kicked itself has the id of the fork that must not bring it back.
	shunned map[protocol.Key]member.ID

	settling  sync.Mutex  // held while a change to the roster is acted on
	unsettled atomic.Bool // a change has yet to be
}

func (m *members) init(p Place) {
	if p.charter == nil {
		return
	}
	if m.roster = member.NewRoster(p.charter); p.certificate != nil {
		m.roster.Add(p.certificate)
	}
}

// withRoster returns what read does, or in an open network the zero value.
func withRoster[T any](n *Network, read func(*member.Roster) T) (value T) {
	n.members.mu.RLock()
	defer n.members.mu.RUnlock()
	if n.members.roster != nil {
		value = read(n.members.roster)
	}
	return value
}

// Role returns a key's role in the node's private network. In an open network
// nobody has one: being on it earns nothing.
func (n *Network) Role(key protocol.Key) member.Role {
	if n.keys.isRevoked(key) || n.members.shunned[key] == n.place.ID() {
		return member.None
	}
	return withRoster(n, func(r *member.Roster) member.Role { return r.Role(key) })
}

// IsMember reports whether key is in the node's private network, and no mere guest.
func (n *Network) IsMember(key protocol.Key) bool { return n.Role(key) >= member.Member }

// IsBarred reports whether key has been revoked or kicked, which overrides every grant
// and all trust. A kick from an earlier network counts too, unless this one has
// admitted the key.
func (n *Network) IsBarred(key protocol.Key) bool {
	_, before := n.members.shunned[key]
	return n.isBarredHere(key) || before && n.Role(key) == member.None
}

// isBarredHere leaves out the keys that a certificate for this network would let back in.
func (n *Network) isBarredHere(key protocol.Key) bool {
	fork, before := n.members.shunned[key]
	return before && (n.IsOpen() || fork == n.place.ID()) || n.keys.isRevoked(key) ||
		withRoster(n, func(r *member.Roster) bool { return r.IsKicked(key) })
}

// belongs reports whether a peer that has greeted rightly may stay.
func (n *Network) belongs(key protocol.Key) bool {
	return n.Role(key) != member.None || n.IsOpen() && !n.IsBarred(key)
}

// A Member is a key that is in a private network, or was until it was kicked or revoked.
type Member struct {
	Key     protocol.Key
	Role    member.Role
	Kicked  bool // or revoked
	Revoked bool
}

// Members returns those of the node's private network in order of key, itself among them.
func (n *Network) Members() (all []Member) {
	for _, key := range withRoster(n, (*member.Roster).Keys) {
		all = append(all, Member{Key: key, Role: n.Role(key), Kicked: n.IsBarred(key), Revoked: n.keys.isRevoked(key)})
	}
	return all
}

// kicked returns the other keys of the node's private network that were kicked or revoked.
func (n *Network) kicked() (keys []protocol.Key) {
	for _, m := range n.Members() {
		if m.Kicked && m.Key != n.self {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

// HasOtherMembers reports whether leaving the network would leave someone behind.
func (n *Network) HasOtherMembers() bool {
	return !n.IsBarred(n.self) && slices.ContainsFunc(n.Members(), func(m Member) bool { return m.Key != n.self && !m.Kicked })
}

// WatchMembers calls watch, one call at a time, after changes to anyone's role or
// to who is barred.
func (n *Network) WatchMembers(watch func()) {
	n.members.settling.Lock()
	defer n.members.settling.Unlock()
	n.members.watchers = append(n.members.watchers, watch)
}

// Kick removes a key from the network for good. When it returns the kick is on disk
// and the key's connections to this node are closed; the others follow as they hear.
func (n *Network) Kick(ctx context.Context, key protocol.Key) error {
	if n.IsOpen() {
		return protocol.Forbidden.Errorf("an open network admits whoever knows its name, so nobody can be kicked from it")
	}
	met := n.met()
	n.members.mu.RLock()
	record, err := n.members.roster.Remove(n.store.Signer(), key, met)
	n.members.mu.RUnlock()
	if err != nil {
		return err
	}
	if err := n.publishRecord(ctx, record); err != nil {
		return fmt.Errorf("kick %s: %w", key.Short(), err)
	}
	n.settleMembers()
	return nil
}

// met tells the keys that the node is connected to, or remembers.
func (n *Network) met() func(protocol.Key) bool {
	keys := slices.Concat(n.Peers(), n.kept.keys())
	return func(key protocol.Key) bool { return slices.Contains(keys, key) }
}

func (n *Network) publishRecord(ctx context.Context, record *member.Record) error {
	err := n.publish(ctx, Membership, record.Bytes())
	if err == nil {
		n.addRecord(record)
	}
	return err
}

func (n *Network) addRecord(record *member.Record) {
	n.members.mu.Lock()
	news := n.members.roster.Add(record)
	n.members.mu.Unlock()
	if news {
		n.membersChanged()
	}
}

// membersChanged acts on a change in the background, once for a burst of them.
func (n *Network) membersChanged() {
	if n.members.unsettled.CompareAndSwap(false, true) {
		n.tasks.Go(n.settleMembers)
	}
}

func (n *Network) settleMembers() {
	n.members.settling.Lock()
	defer n.members.settling.Unlock()
	n.members.unsettled.Store(false)
	n.expel()
	n.forgetBarred()
	for _, watch := range n.members.watchers {
		watch()
	}
	if n.IsOpen() {
		return
	}
	shared, kicked := n.HasOtherMembers(), n.kicked()
	n.store.UpdateLazily(func(tx *store.Tx) error { // the store reports its own failure
		if tx.Delete(sharedPrefix + n.ID()); shared {
			tx.Put(sharedPrefix+n.ID(), nil)
		}
		return tx.Save(kickedPrefix+n.ID(), kicked)
	})
}
