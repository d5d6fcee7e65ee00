package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
)

// A Member is a key that is on the private network, or was kicked from it.
type Member struct {
	Peer
	Role    member.Role `json:"role"`
	Kicked  bool        `json:"kicked"` // or revoked
	Revoked bool        `json:"revoked"`
	Own     bool        `json:"own"`
}

// Members lists the private network's keys, the highest role first.
var Members = Op[None, []Member]{"members", func(_ context.Context, s *Session, _ None) (all []Member, _ error) {
	net := s.Node.Network()
	for _, m := range net.Members() {
		all = append(all, Member{s.peer(m.Key), m.Role, m.Kicked, m.Revoked, m.Key == net.Self()})
	}
	slices.SortFunc(all, func(a, b Member) int { return cmp.Or(cmp.Compare(b.Role, a.Role), a.Key.Compare(b.Key)) })
	return all, nil
}}

// Kick puts a key off the private network, for good.
var Kick = keyOp("kick", func(ctx context.Context, s *Session, key protocol.Key, _ KeyRequest) (*Who, error) {
	if err := s.Node.Network().Kick(ctx, key); err != nil {
		return nil, err
	}
	return new(s.who(key)), nil
})

// RotateKey replaces the node's encryption key, and revokes the old one.
var RotateKey = Op[None, ahp.Binding]{"rotate-key", func(ctx context.Context, s *Session, _ None) (ahp.Binding, error) {
	return s.Node.Network().RotateKey(ctx)
}}

// Revoked is the revocation of a node's own key.
type Revoked struct {
	Revocation ahp.Revocation `json:"revocation"`
	Role       member.Role    `json:"role"`  // that the key had
	Peers      int            `json:"peers"` // that were connected, to hear of it
}

// RevokeKey revokes the node's signing key, for good.
var RevokeKey = Op[None, *Revoked]{"revoke-key", func(ctx context.Context, s *Session, _ None) (_ *Revoked, err error) {
	net := s.Node.Network()
	revoked := &Revoked{Role: net.Role(net.Self()), Peers: len(net.Peers())}
	if revoked.Revocation, err = net.RevokeKey(ctx); err != nil {
		return nil, err
	}
	return revoked, nil
}}
