package member

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// A Certificate admits a key to a network.
type Certificate struct {
	Network ID           `json:"network"`
	Issuer  protocol.Key `json:"issuer"`
	Member  protocol.Key `json:"member"`
	Role    Role         `json:"role"`
}

// Format implements protocol.Statement.
func (*Certificate) Format() protocol.Format {
	return protocol.Format{Type: "souk-certificate", MaxSize: 1 << 10}
}

// Author implements protocol.Statement.
func (c *Certificate) Author() protocol.Key { return c.Issuer }

// Check implements protocol.Statement.
func (c *Certificate) Check() error {
	if c.Role < Guest || c.Role > Admin {
		return errors.New(`"role" must be guest, member or admin`)
	}
	return checkKeys([]protocol.Key{c.Issuer, c.Member})
}

// A Kick removes a key from a network, for good.
type Kick struct {
	Network ID           `json:"network"`
	Issuer  protocol.Key `json:"issuer"`
	Member  protocol.Key `json:"member"`

	// A kicked admin can go on signing, and no date on that could be believed. So
	// its kick lists what stands: the keys that it had admitted, and had kicked.
	Members []protocol.Key `json:"members,omitempty"`
	Guests  []protocol.Key `json:"guests,omitempty"`
	Kicked  []protocol.Key `json:"kicked,omitempty"`
}

// Format implements protocol.Statement.
func (*Kick) Format() protocol.Format {
	return protocol.Format{Type: "souk-kick", MaxSize: MaxRecord - 2<<10}
}

// Author implements protocol.Statement.
func (k *Kick) Author() protocol.Key { return k.Issuer }

// Check implements protocol.Statement.
func (k *Kick) Check() error {
	return cmp.Or(checkKeys([]protocol.Key{k.Issuer, k.Member}), checkKeys(k.Members, k.Guests, k.Kicked))
}

// spares reports whether a record by the kicked admin stands.
func (k *Kick) spares(r *Record) bool {
	if r.Kick != nil {
		return slices.Contains(k.Kicked, r.Subject())
	}
	return slices.Contains(k.Members, r.Subject()) || r.Certificate.Role == Guest && slices.Contains(k.Guests, r.Subject())
}

// A Record is a verified certificate or kick, by someone whom the charter or the
// founder made an admin. Exactly one of the two is set.
//
// It travels as {"certificate": …} or {"kick": …}, with the issuer's own
// certificate as "authority" if the charter does not name it. So a record can be
// checked with the charter alone, in whatever order records come.
type Record struct {
	Certificate *Certificate
	Kick        *Kick

	authority *Record
	signed    protocol.Signed
}

type wireRecord struct {
	Certificate jsontext.Value `json:"certificate"`
	Kick        jsontext.Value `json:"kick"`
	Authority   jsontext.Value `json:"authority"`
}

// Issuer returns who signed the record.
func (r *Record) Issuer() protocol.Key {
	if r.Kick != nil {
		return r.Kick.Issuer
	}
	return r.Certificate.Issuer
}

// Subject returns whom the record is about.
func (r *Record) Subject() protocol.Key {
	if r.Kick != nil {
		return r.Kick.Member
	}
	return r.Certificate.Member
}

// Bytes returns the record as it travels.
func (r *Record) Bytes() []byte {
	name := "certificate"
	if r.Kick != nil {
		name = "kick"
	}
	raw := fmt.Appendf(nil, `{"%s":%s`, name, r.signed.Bytes())
	if r.authority != nil {
		raw = fmt.Appendf(raw, `,"authority":%s`, r.authority.signed.Bytes())
	}
	return append(raw, '}')
}

// OpenRecord verifies a record of this charter's network.
func (c *Charter) OpenRecord(raw []byte) (*Record, error) {
	if len(raw) > MaxRecord {
		return nil, protocol.TooLarge.Errorf("a membership record of %d bytes is over the limit of %d", len(raw), MaxRecord)
	}
	var wire wireRecord
	if err := protocol.Decode(raw, &wire); err != nil {
		return nil, fmt.Errorf("membership record: %w", err)
	}
	return c.openRecord(wire)
}

func (c *Charter) openRecord(wire wireRecord) (_ *Record, err error) {
	r, network, over := new(Record), ID{}, Guest
	switch {
	case (wire.Certificate == nil) == (wire.Kick == nil):
		return nil, protocol.Malformed.Errorf(`a membership record has a "certificate" or a "kick"`)
	case wire.Kick != nil:
		r.Kick = new(Kick)
		r.signed, err = protocol.Open(wire.Kick, r.Kick)
		network, over = r.Kick.Network, c.Role(r.Kick.Member)
	default:
		r.Certificate = new(Certificate)
		r.signed, err = protocol.Open(wire.Certificate, r.Certificate)
		network, over = r.Certificate.Network, r.Certificate.Role
	}
	if err != nil {
		return nil, err
	}
	if network != c.id {
		return nil, protocol.Mismatch.Errorf("the record is of another network")
	}
	issuer := c.Role(r.Issuer())
	if issuer < Admin && wire.Authority != nil {
		if r.authority, err = c.openRecord(wireRecord{Certificate: wire.Authority}); err != nil {
			return nil, fmt.Errorf("authority: %w", err)
		}
		if r.authority.Subject() == r.Issuer() {
			issuer = r.authority.Certificate.Role
		}
	}
	// Only the founder's kick of an admin lists anything, and so may be large.
	if !issuer.Governs(over) || issuer < Founder && len(r.signed.Bytes()) > 1<<10 {
		return nil, protocol.Forbidden.Errorf("%s has no authority for this record", r.Issuer().Short())
	}
	return r, nil
}
