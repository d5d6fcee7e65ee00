package reputation

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// Limits of trust.
const (
	MaxTrusted = 4096
	MaxName    = 40 // characters, fewer than any spelling of a key has
)

// A Contact is a key that the operator trusts.
type Contact struct {
	Key  protocol.Key `json:"key"`
	Name string       `json:"name,omitempty"`
}

// Trust gives key a share of the viewer's voice, and a name unless that is empty.
// Trusting a key again renames it, or with no name changes nothing. Trust is on
// disk when it returns, and is published only by Vouch.
func (b *Book) Trust(key protocol.Key, name string) error {
	if key.IsZero() || key == b.self {
		return protocol.Malformed.Errorf("only another node's key can be trusted")
	}
	if err := checkName(name); err != nil {
		return err
	}
	return b.editContacts(func(c *contacts, tx *store.Tx) error {
		contact := Contact{key, cmp.Or(name, c.trusted[key])}
		c.remove(key)
		switch owner, taken := c.named[fold(name)]; {
		case c.blocked[key]:
			return protocol.Conflict.Errorf("%s is blocked", key.Short()).WithHint("unblock it first")
		case taken:
			return protocol.Conflict.Errorf("the name %q is already that of %s", name, owner).
				WithHint("choose another name, or untrust that key first")
		case len(c.trusted) >= MaxTrusted:
			return protocol.TooLarge.Errorf("a node can trust up to %d keys", MaxTrusted).WithHint("untrust one first")
		}
		c.add(contact)
		return tx.Save(trustPrefix+key.String(), contact)
	})
}

// Untrust takes back trust, and the name and vouch that went with it. It is safe to repeat.
func (b *Book) Untrust(key protocol.Key) error {
	return b.editContacts(func(c *contacts, tx *store.Tx) error {
		c.remove(key)
		tx.Delete(trustPrefix + key.String())
		return nil
	})
}

// Trusts reports whether the operator trusts key, and it is not shunned.
func (b *Book) Trusts(key protocol.Key) bool { return b.contacts.Load().lists(key) && !b.Shuns(key) }

// Knows reports whether key is more to this node than a stranger: it is trusted or a member, and not shunned.
func (b *Book) Knows(key protocol.Key) bool {
	return b.Trusts(key) || b.config.IsMember(key) && !b.Shuns(key)
}

// Trusted returns the trusted keys, in order of name and then of key.
func (b *Book) Trusted() []Contact {
	var contacts []Contact
	for key, name := range b.contacts.Load().trusted {
		contacts = append(contacts, Contact{key, name})
	}
	slices.SortFunc(contacts, func(a, b Contact) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Key.Compare(b.Key)) })
	return contacts
}

// Named returns the key that has this name, in whatever case.
func (b *Book) Named(name string) (protocol.Key, bool) {
	key, found := b.contacts.Load().named[fold(name)]
	return key, found
}

// NameOf returns the name that the operator gave to key, or "".
func (b *Book) NameOf(key protocol.Key) string { return b.contacts.Load().trusted[key] }

func fold(name string) string { return cases.Fold().String(norm.NFKC.String(name)) }

func checkName(name string) error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	var fault string
	switch folded := fold(name); {
	case utf8.RuneCountInString(name) > MaxName:
		fault = "it is too long"
	case strings.ContainsFunc(name, unprintable) || name != strings.TrimSpace(name):
		fault = "it has a character that does not show"
	case strings.ContainsAny(folded, ":@") || strings.HasPrefix(folded, "12d3") || strings.HasPrefix(folded, "-"):
		fault = "it could be mistaken for a key or an option"
	default:
		return nil
	}
	return protocol.Malformed.Errorf("%.60q cannot be a name: %s", name, fault).
		WithHint("use up to %d characters, with no : or @, and not starting with - or 12D3", MaxName)
}
