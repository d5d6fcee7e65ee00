// Package member holds the signed objects that say who belongs to a private
// network, the roster that follows from them, and invitation tokens.
// docs/networks.md specifies them. Nothing here expires, so no clock matters.
package member

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/souk/souk/protocol"
)

// MaxMembers is how many keys a private network can hold, counting those that
// were kicked.
const MaxMembers = 2000

// MaxRecord is the size of the largest charter or record, in bytes.
const MaxRecord = 128 << 10

// An ID names a network. A private network's derives from its charter.
type ID [16]byte

func idOf(purpose string, parts ...string) ID {
	hash := protocol.Derive(purpose, parts...)
	return ID(hash[:len(ID{})])
}

// OpenID returns the id of the open network of this name.
func OpenID(name string) ID { return idOf("open network", name) }

// IsZero reports whether the id is missing.
func (id ID) IsZero() bool { return id == ID{} }

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes String.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what String writes.
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != len(id) {
		return protocol.Malformed.Errorf("%.60q is not a network's id", text)
	}
	*id = ID(raw)
	return nil
}

// A Role is what a key may do in a network. Each may do all that the ones before
// it may.
type Role int

// The roles.
const (
	None    Role = iota // not on the network
	Guest               // sees the members' tools, and calls only those shared with it
	Member              // calls the members' tools
	Admin               // invites and kicks members and guests
	Founder             // invites and kicks admins too
)

var roleNames = []string{"none", "guest", "member", "admin", "founder"}

func (r Role) String() string {
	if r < None || r > Founder {
		return fmt.Sprintf("role %d", int(r))
	}
	return roleNames[r]
}

// MarshalText writes String.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what String writes.
func (r *Role) UnmarshalText(text []byte) error {
	i := slices.Index(roleNames, string(text))
	if i < 0 {
		return protocol.Malformed.Errorf("there is no role %.40q", text)
	}
	*r = Role(i)
	return nil
}

// Governs reports whether a key with this role may invite to, or kick from, the other.
func (r Role) Governs(other Role) bool { return r >= Admin && r > other }

func checkKeys(lists ...[]protocol.Key) error {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	if total > MaxMembers {
		return fmt.Errorf("it lists more than %d keys", MaxMembers)
	}
	if slices.Contains(slices.Concat(lists...), protocol.Key{}) {
		return errors.New("it lists an empty key")
	}
	return nil
}
