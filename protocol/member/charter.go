package member

import (
	"errors"

	"github.com/souk/souk/protocol"
)

// CharterBody founds a private network. A fork's charter also names the network
// that it came from, and the keys that may follow.
type CharterBody struct {
	Founder protocol.Key `json:"founder"`
	Nonce   string       `json:"nonce"`

	Parent  ID             `json:"parent,omitzero"`
	Admins  []protocol.Key `json:"admins,omitempty"`
	Members []protocol.Key `json:"members,omitempty"`
	Guests  []protocol.Key `json:"guests,omitempty"`
}

// A Charter is a CharterBody that its founder signed.
type Charter struct {
	CharterBody
	protocol.Signed
	id    ID
	roles map[protocol.Key]Role
}

// Format implements protocol.Statement.
func (*CharterBody) Format() protocol.Format {
	return protocol.Format{Type: "souk-charter", MaxSize: MaxRecord}
}

// Author implements protocol.Statement.
func (c *CharterBody) Author() protocol.Key { return c.Founder }

// Check implements protocol.Statement.
func (c *CharterBody) Check() error {
	if c.Nonce == "" || len(c.Nonce) > 64 {
		return errors.New(`"nonce" must be 1 to 64 bytes`)
	}
	return checkKeys([]protocol.Key{c.Founder}, c.Admins, c.Members, c.Guests)
}

// SignCharter signs a charter as its founder.
func SignCharter(signer *protocol.Signer, body CharterBody) (*Charter, error) {
	signed, err := protocol.Sign(signer, &body)
	if err != nil {
		return nil, err
	}
	return OpenCharter(signed.Bytes())
}

// OpenCharter verifies a charter.
func OpenCharter(raw []byte) (_ *Charter, err error) {
	c := &Charter{roles: map[protocol.Key]Role{}}
	if c.Signed, err = protocol.Open(raw, &c.CharterBody); err != nil {
		return nil, err
	}
	canonical, err := protocol.Canonical(raw)
	if err != nil {
		return nil, err
	}
	c.id = idOf("private network", string(canonical))
	for role, keys := range [][]protocol.Key{Guest: c.Guests, Member: c.Members, Admin: c.Admins, Founder: {c.Founder}} {
		for _, key := range keys {
			c.roles[key] = Role(role)
		}
	}
	return c, nil
}

// ID returns the id of the network that the charter founds.
func (c *Charter) ID() ID { return c.id }

// Role returns the role that the charter itself gives to key.
func (c *Charter) Role(key protocol.Key) Role { return c.roles[key] }

// Size returns how many keys the charter names.
func (c *Charter) Size() int { return len(c.roles) }
