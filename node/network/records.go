package network

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
)

// A RecordKind names a set of signed records that the network acts on. Package
// replica, which stands on this one, keeps the sets and spreads them.
type RecordKind string

// The kinds.
const (
	Membership  RecordKind = "members"     // certificates and kicks
	Revocations RecordKind = "revocations" // of signing keys
	Rotations   RecordKind = "rotations"   // revocations of encryption keys
)

// MaxRevocation is the size of the largest record of Revocations or Rotations.
const MaxRevocation = 1 << 10

// A Record is a verified record, as package replica takes it.
type Record = struct {
	Author  protocol.Key
	Slot    string
	Version int64
	Summary string
}

// OpenRecord verifies a record. It changes nothing.
func (n *Network) OpenRecord(kind RecordKind, raw []byte) (Record, error) {
	if kind != Membership {
		var r ahp.Revocation
		err := protocol.Decode(raw, &r)
		if err == nil {
			err = r.Verify()
		}
		if err == nil && r.EndsPrincipal() != (kind == Revocations) {
			err = protocol.WrongType.Errorf("this revocation does not belong among the %s", kind)
		}
		if kind == Revocations {
			return Record{Author: r.Principal, Summary: r.Principal.String()}, err
		}
		return Record{Author: r.Principal, Slot: r.Revoke, Version: r.Time, Summary: r.Principal.String() + " " + r.Revoke}, err
	}
	if n.IsOpen() {
		return Record{}, protocol.WrongType.Errorf("an open network has no members")
	}
	r, err := n.place.charter.OpenRecord(raw)
	if err != nil {
		return Record{}, err
	}
	return Record{Author: r.Issuer(), Slot: fmt.Sprint(r.Kick != nil, r.Subject()), Version: r.Version(), Summary: string(raw)}, nil
}

// Added acts on the Summary of a Record.
func (n *Network) Added(kind RecordKind, summary string) {
	switch kind {
	case Membership:
		if r, err := n.place.charter.OpenRecord([]byte(summary)); err == nil {
			n.addRecord(r)
		}
	case Revocations:
		if key, err := protocol.ParseKey(summary); err == nil {
			n.noteRevoked(key)
		}
	case Rotations:
		n.keys.noteRotation(summary, true)
	}
}

// Removed forgets the Summary of a Record. Kicks and revocations are never forgotten.
func (n *Network) Removed(kind RecordKind, summary string) {
	if kind == Rotations {
		n.keys.noteRotation(summary, false)
	}
}

// SpreadWith gives the network its way to publish records, which must have one on
// disk when it returns. It publishes the node's own, in case a crash or a move
// came first. Call it before Start.
func (n *Network) SpreadWith(ctx context.Context, publish func(context.Context, RecordKind, []byte) error) error {
	n.spread = publish
	if own := withRoster(n, func(r *member.Roster) *member.Record { return r.Certificate(n.self) }); own != nil {
		if err := n.publishRecord(ctx, own); err != nil {
			return fmt.Errorf("publish the node's certificate: %w", err)
		}
	}
	e, err := n.encryption()
	for _, revocation := range e.Revocations {
		if err == nil {
			err = n.publishRevocation(ctx, revocation)
		}
	}
	return err
}

func (n *Network) publish(ctx context.Context, kind RecordKind, raw []byte) error {
	if n.spread == nil {
		return protocol.Unavailable.Errorf("this network has no replica to spread its records")
	}
	return n.spread(ctx, kind, raw)
}

func (n *Network) publishRevocation(ctx context.Context, r ahp.Revocation) error {
	kind := Rotations
	if r.EndsPrincipal() {
		kind = Revocations
	}
	raw, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return n.publish(ctx, kind, raw)
}
