package msg

import (
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// An Address is whom a message is for: a DID, a group or Anyone. Those that this package
// returns have one spelling, so == compares them.
type Address string

// Anyone is whoever is at the other end, before it has said who it is.
const Anyone Address = "*"

const groupScheme = "group:"

// Group returns the address of a group. Names are written and compared as tools' are.
func Group(name string) (Address, error) {
	folded := tool.Fold(name)
	if tool.CheckName(folded) != nil {
		return "", protocol.Malformed.Errorf("%.60q cannot name a group", name).
			WithHint("take up to %d bytes: a letter or digit, and then those, spaces and - _ . : / +", tool.MaxName)
	}
	return Address(groupScheme + folded), nil
}

// ParseAddress reads a DID in any spelling, group:NAME, or *.
func ParseAddress(text string) (Address, error) {
	if len(text) >= len(groupScheme) && strings.EqualFold(text[:len(groupScheme)], groupScheme) {
		return Group(text[len(groupScheme):])
	} else if Address(text) == Anyone {
		return Anyone, nil
	}
	did, err := ParseDID(text)
	return did.Address(), err
}

// UnmarshalText reads any spelling.
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAddress(string(text))
	return err
}

// DID returns the address as a DID, if it is one.
func (a Address) DID() (_ DID, ok bool) {
	if !strings.HasPrefix(string(a), didScheme) {
		return "", false
	}
	return DID(a), true
}

// Group returns the name of the group that the address is, if it is one.
func (a Address) Group() (name string, ok bool) {
	if name, ok = strings.CutPrefix(string(a), groupScheme); !ok {
		return "", false
	}
	return name, true
}
