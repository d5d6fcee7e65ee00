package reputation

import (
	"cmp"
	"maps"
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

// A circle is whom the viewer trusts, and all that follows from it. It never
// changes, so it is read without a lock.
type circle struct {
	trusted map[protocol.Key]string // names
	named   map[string]protocol.Key // by folded name
	voice   map[protocol.Key]float64
}

func (b *Book) loadTrust() error {
	c := &circle{trusted: map[protocol.Key]string{}, named: map[string]protocol.Key{}}
	for item, err := range b.store.Scan(store.Range{Prefix: trustPrefix}) {
		var contact Contact
		if err == nil {
			err = item.Decode(&contact)
		}
		if err != nil {
			return err
		}
		c.add(contact)
	}
	b.adopt(c)
	return nil
}

func (c *circle) add(contact Contact) {
	c.trusted[contact.Key] = contact.Name
	if contact.Name != "" {
		c.named[fold(contact.Name)] = contact.Key
	}
}

// without returns a copy of the circle that lacks key, and has no voice yet.
func (c *circle) without(key protocol.Key) *circle {
	next := &circle{trusted: maps.Clone(c.trusted), named: maps.Clone(c.named)}
	delete(next.named, fold(c.trusted[key]))
	delete(next.trusted, key)
	return next
}

func (b *Book) adopt(c *circle) {
	heeded := maps.Clone(c.trusted)
	maps.DeleteFunc(heeded, func(key protocol.Key, _ string) bool { return b.barred != nil && b.barred(key) })
	c.voice = shareVoice(b.self, heeded)
	b.circle.Store(c)
	for _, watch := range b.watchers {
		watch()
	}
}

// Bar overrides trust in the keys that were kicked or revoked: they stay on the
// list, with no voice. Call it again whenever barred's answers change.
func (b *Book) Bar(barred func(protocol.Key) bool) {
	b.editing.Lock()
	defer b.editing.Unlock()
	b.barred = barred
	now := b.circle.Load()
	for key := range now.trusted {
		if barred(key) == (now.voice[key] > 0) {
			b.adopt(now.without(protocol.Key{}))
			return
		}
	}
}

// Trust gives key a share of the viewer's voice, and a name unless that is empty.
// Trusting a key again renames it, or with no name changes nothing. Trust is on
// disk when it returns, and is never published.
func (b *Book) Trust(key protocol.Key, name string) error {
	if key.IsZero() || key == b.self {
		return protocol.Malformed.Errorf("only another node's key can be trusted")
	}
	if err := checkName(name); err != nil {
		return err
	}
	b.editing.Lock()
	defer b.editing.Unlock()
	contact := Contact{key, cmp.Or(name, b.NameOf(key))}
	next := b.circle.Load().without(key)
	if owner, taken := next.named[fold(name)]; taken {
		return protocol.Conflict.Errorf("the name %q is already that of %s", name, owner).
			WithHint("choose another name, or untrust that key first")
	}
	if len(next.trusted) >= MaxTrusted {
		return protocol.TooLarge.Errorf("a node can trust up to %d keys", MaxTrusted).WithHint("untrust one first")
	}
	if err := b.store.Update(func(tx *store.Tx) error { return tx.Save(trustPrefix+key.String(), contact) }); err != nil {
		return err
	}
	next.add(contact)
	b.adopt(next)
	return nil
}

// Untrust takes back trust and the name that went with it. It is safe to repeat.
func (b *Book) Untrust(key protocol.Key) error {
	b.editing.Lock()
	defer b.editing.Unlock()
	if _, listed := b.circle.Load().trusted[key]; !listed {
		return nil
	}
	if err := b.store.Update(func(tx *store.Tx) error { tx.Delete(trustPrefix + key.String()); return nil }); err != nil {
		return err
	}
	b.adopt(b.circle.Load().without(key))
	return nil
}

// Trusts reports whether the operator trusts key, and it is not barred.
func (b *Book) Trusts(key protocol.Key) bool {
	c := b.circle.Load()
	_, trusted := c.trusted[key]
	return trusted && c.voice[key] > 0
}

// Trusted returns the trusted keys, in order of name and then of key.
func (b *Book) Trusted() []Contact {
	var contacts []Contact
	for key, name := range b.circle.Load().trusted {
		contacts = append(contacts, Contact{key, name})
	}
	slices.SortFunc(contacts, func(a, b Contact) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Key.Compare(b.Key)) })
	return contacts
}

// Named returns the key that has this name, in whatever case.
func (b *Book) Named(name string) (protocol.Key, bool) {
	key, found := b.circle.Load().named[fold(name)]
	return key, found
}

// NameOf returns the name that the operator gave to key, or "".
func (b *Book) NameOf(key protocol.Key) string { return b.circle.Load().trusted[key] }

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
