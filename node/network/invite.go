package network

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/store"
)

// Limits of invitations.
const (
	DefaultExpiry  = 24 * time.Hour
	MaxExpiry      = 365 * 24 * time.Hour
	MaxUses        = member.MaxMembers
	maxInvitations = 1000 // open at once, and as many remembered once spent

	// retryTime is how long after its last use relays still honour an invitation, for
	// a joiner whose answer was lost.
	retryTime = 10 * time.Minute

	invitationPrefix = "/network/invitation/" // ticket: invitation
)

// An Invitation says whom a token admits. The zero value admits one member within a day.
type Invitation struct {
	Role    member.Role
	Uses    int
	Expires time.Duration
}

// invitation is what the inviter keeps. It has no secret in it.
type invitation struct {
	Network member.ID      `json:"network"`
	Role    member.Role    `json:"role"`
	Uses    int            `json:"uses"`
	UsedBy  []protocol.Key `json:"used_by"`

	// It ends by the time of day or by the store's uptime, whichever comes first, so
	// setting the clock back does not prolong it.
	Expires  int64 `json:"expires"`
	EndsAt   int64 `json:"ends_at"`
	LastUsed int64 `json:"last_used,omitzero"` // uptime
}

func (n *Network) uptime() int64 { return n.store.Uptime().Milliseconds() }

func (n *Network) hasExpired(i invitation) bool {
	return time.Now().UnixMilli() >= i.Expires || n.uptime() >= i.EndsAt
}

// Invite makes a token, which is good once Invite has returned.
func (n *Network) Invite(wanted Invitation) (member.Token, error) {
	if err := n.checkInvitation(wanted); err != nil {
		return member.Token{}, err
	}
	life := cmp.Or(wanted.Expires, DefaultExpiry)
	token := member.Token{Network: n.place.ID(), Name: n.Name(), Inviter: n.self}
	rand.Read(token.Secret[:])
	err := n.store.Update(func(tx *store.Tx) error {
		open, spent, err := n.invitations(tx)
		if err != nil {
			return err
		}
		if len(open) >= maxInvitations {
			return protocol.LimitReached("invitations", time.Hour, "a node has at most %d invitations open; one can have many uses", maxInvitations)
		}
		for _, ticket := range spent[:max(0, len(spent)-maxInvitations)] {
			tx.Delete(invitationPrefix + ticket.String())
		}
		return tx.Save(invitationPrefix+token.Secret.Ticket().String(), invitation{
			Network: token.Network, Role: cmp.Or(wanted.Role, member.Member), Uses: cmp.Or(wanted.Uses, 1),
			Expires: time.Now().Add(life).UnixMilli(), EndsAt: n.uptime() + life.Milliseconds(),
		})
	})
	if err != nil {
		return member.Token{}, fmt.Errorf("invite: %w", err)
	}
	ctx, cancel := context.WithTimeout(n.ctx, 3*time.Second)
	defer cancel()
	n.tendRelays(ctx)
	token.Addrs = n.tokenAddrs()
	return token, nil
}

func (n *Network) checkInvitation(wanted Invitation) error {
	switch {
	case wanted.Uses < 0 || wanted.Uses > MaxUses:
		return protocol.Malformed.Errorf("an invitation has from 1 to %d uses", MaxUses)
	case wanted.Expires < 0 || wanted.Expires > MaxExpiry:
		return protocol.Malformed.Errorf("an invitation lasts for up to %d days", MaxExpiry/(24*time.Hour))
	case n.IsBarred(n.self):
		return protocol.Forbidden.Errorf("this node was kicked, or has revoked its key")
	case n.IsOpen() && wanted.Role != member.None:
		return protocol.Malformed.Errorf("an open network has no admins or guests")
	}
	return withRoster(n, func(r *member.Roster) error { return r.CheckInviter(n.self, cmp.Or(wanted.Role, member.Member)) })
}

// invitations returns the tickets that may still be presented, and the others, oldest first.
func (n *Network) invitations(r store.Reader) (open, spent []protocol.Hash, _ error) {
	ends := map[protocol.Hash]int64{}
	for item, err := range r.Scan(store.Range{Prefix: invitationPrefix}) {
		var ticket protocol.Hash
		var i invitation
		if err = cmp.Or(err, item.Decode(&i), ticket.UnmarshalText([]byte(item.Name))); err != nil {
			return nil, nil, err
		}
		usable := len(i.UsedBy) < i.Uses || n.uptime() < i.LastUsed+retryTime.Milliseconds()
		if ends[ticket] = i.EndsAt; usable && !n.hasExpired(i) && i.Network == n.place.ID() {
			open = append(open, ticket)
		} else {
			spent = append(spent, ticket)
		}
	}
	slices.SortFunc(spent, func(a, b protocol.Hash) int { return cmp.Compare(ends[a], ends[b]) })
	return open, spent, nil
}

// tokenAddrs picks the few addresses that go into a token.
func (n *Network) tokenAddrs() (picked []ma.Multiaddr) {
	const maxDirect, maxRelayed = 4, 2
	all := slices.Clone(n.Addrs())
	slices.SortStableFunc(all, func(a, b ma.Multiaddr) int { return cmp.Compare(n.reach(b), n.reach(a)) })
	direct, relayed := 0, 0
	for _, addr := range all {
		implied := slices.ContainsFunc(all, func(other ma.Multiaddr) bool { return addr.Equal(quicTwin(other)) })
		switch {
		case implied:
		case isRelayed(addr) && relayed < maxRelayed:
			picked, relayed = append(picked, addr), relayed+1
		// Loopback serves only this machine, which any other address of it does too.
		case !isRelayed(addr) && direct < maxDirect && (!isLoopback(addr) || direct == len(n.announce)):
			picked, direct = append(picked, addr), direct+1
		}
	}
	return picked
}

// redeem uses up an invitation for a key, and returns its certificate if the
// network is private. The same key gets the same again.
func (n *Network) redeem(ctx context.Context, network member.ID, secret member.Secret, key protocol.Key) (record *member.Record, _ error) {
	if network != n.place.ID() {
		return nil, protocol.Mismatch.Errorf("the invitation is for another network than the one that its inviter is now in")
	}
	if n.IsBarred(n.self) {
		return nil, protocol.Forbidden.Errorf("the invitation is void, since its inviter was kicked or has revoked its key")
	}
	if n.isBarredHere(key) {
		return nil, protocol.Forbidden.Errorf("this node was kicked from that network, or has revoked its key, and that is for good")
	}
	stored := invitationPrefix + secret.Ticket().String()
	// A stranger's guess must cost no write.
	if _, found, err := n.store.Get(stored); err != nil || !found {
		return nil, cmp.Or(err, error(protocol.NotFound.Errorf("the inviter has no record of this invitation, so it is foreign or long spent")))
	}
	err := n.store.Update(func(tx *store.Tx) error {
		i, _, err := store.Load[invitation](tx, stored)
		again := slices.Contains(i.UsedBy, key)
		switch {
		case err != nil:
			return err
		case i.Network != network:
			return protocol.Mismatch.Errorf("the invitation is for another network")
		case !again && len(i.UsedBy) >= i.Uses:
			return protocol.Conflict.Errorf("the invitation has already been used")
		case !again && n.hasExpired(i):
			return protocol.Expired.Errorf("the invitation has expired, by its inviter's clock, which says %s", time.Now().UTC().Format(time.RFC3339))
		}
		if err := withRoster(n, func(r *member.Roster) (err error) {
			record, err = r.Admit(n.store.Signer(), key, i.Role)
			return err
		}); err != nil || again {
			return err
		}
		if record != nil {
			tx.Put(sharedPrefix+n.ID(), nil)
		}
		i.UsedBy, i.LastUsed = append(i.UsedBy, key), n.uptime()
		return tx.Save(stored, i)
	})
	if err != nil || record == nil {
		return nil, err
	}
	// A lesser invitation takes nothing away.
	if held := withRoster(n, func(r *member.Roster) *member.Record { return r.Certificate(key) }); held != nil && held.Version() > record.Version() {
		return held, nil
	}
	return record, n.publishRecord(ctx, record)
}
