package node

import (
	"context"
	"errors"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/reputation"
)

// replicate registers each kind of record that is kept alike with the network's. A
// catch-up takes them in this order, so each kind knows who has a voice.
func (s *stay) replicate(ctx context.Context, sets *replica.Replica, strangersRatings int) error {
	held, err := s.replicateNetwork(sets)
	if err == nil {
		err = s.replicateReputation(sets, strangersRatings)
	}
	if err != nil {
		return err
	}
	reconsider := func() {
		for _, set := range s.records {
			set.Reconsider()
		}
		held[network.Revocations].Reconsider()
		held[network.Rotations].Reconsider()
	}
	s.network.WatchMembers(s.reputation.Reconsider)
	s.reputation.Reconsider()
	s.reputation.RefreshVoices()
	s.reputation.WatchVoice(reconsider)
	reconsider()
	return errors.Join(
		s.network.SpreadWith(ctx, func(ctx context.Context, kind network.RecordKind, raw []byte) error {
			return held[kind].Publish(ctx, raw)
		}),
		s.reputation.SpreadWith(ctx, func(ctx context.Context, kind reputation.Kind, raw []byte) error {
			return s.records[kind].Publish(ctx, raw)
		}),
	)
}

func (s *stay) replicateNetwork(sets *replica.Replica) (map[network.RecordKind]*replica.Set, error) {
	net := s.network
	// Those who matter here have room for their revocations, whatever strangers send.
	matters := func(key protocol.Key) float64 {
		if net.Role(key) != member.None {
			return 1
		}
		return s.reputation.Voice(key)
	}
	const perAdmin = 2 * member.MaxMembers
	held := map[network.RecordKind]*replica.Set{}
	for _, kind := range []replica.Kind{
		{
			Name: string(network.Membership), MaxSize: member.MaxRecord,
			Voice:  func(protocol.Key) float64 { return 1 }, // only admins can sign one
			Limits: replica.Limits{Permanent: true, PerFavoured: perAdmin, Favoured: perAdmin * member.MaxMembers},
		}, {
			Name: string(network.Revocations), MaxSize: network.MaxRevocation, Voice: matters,
			Limits: replica.Limits{Permanent: true, Strangers: 16384},
		}, {
			Name: string(network.Rotations), MaxSize: network.MaxRevocation, Voice: matters,
			Limits: replica.Limits{PerFavoured: network.MaxRotations, PerStranger: network.MaxRotations},
		},
	} {
		name := network.RecordKind(kind.Name)
		if name == network.Membership && net.IsOpen() {
			continue
		}
		kind.Open = func(raw []byte) (replica.Record, error) { return net.OpenRecord(name, raw) }
		kind.Added = func(summary string) { net.Added(name, summary) }
		kind.Removed = func(summary string) { net.Removed(name, summary) }
		var err error
		if held[name], err = sets.Register(kind); err != nil {
			return nil, err
		}
	}
	return held, nil
}

func (s *stay) replicateReputation(sets *replica.Replica, strangersRatings int) (err error) {
	book := s.reputation
	s.records = map[reputation.Kind]*replica.Set{}
	for _, kind := range []replica.Kind{
		{Name: string(reputation.Vouches), MaxSize: ahp.MaxVouchesSize, Limits: replica.Limits{Favoured: 65_536}, Settle: book.RefreshVoices},
		{Name: string(reputation.Complaints), MaxSize: ahp.MaxComplaint, Limits: replica.Limits{Favoured: 20_000, PerFavoured: 1000, Strangers: 1024, PerStranger: 64}},
		{Name: string(reputation.Ratings), MaxSize: ahp.MaxAnchoredRating, Limits: replica.Limits{Strangers: strangersRatings}},
		{Name: string(reputation.ReceiptRatings), MaxSize: ahp.MaxReceiptRating, Local: true, Limits: replica.Limits{Favoured: 20_000, Strangers: 1024}},
	} {
		name := reputation.Kind(kind.Name)
		if kind.Voice = book.Voice; name != reputation.Vouches {
			kind.SlotOf = book.SlotOf
		}
		kind.Open = func(raw []byte) (replica.Record, error) { return book.OpenRecord(name, raw) }
		kind.Added = func(summary string) { book.Added(name, summary) }
		kind.Removed = func(summary string) { book.Removed(name, summary) }
		if s.records[name], err = sets.Register(kind); err != nil {
			return err
		}
	}
	return nil
}
