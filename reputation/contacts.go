package reputation

import (
	"context"
	"maps"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// contacts is what the operator has said of other keys. Once the book holds it, it
// never changes, so it is read without a lock.
type contacts struct {
	trusted map[protocol.Key]string // names
	named   map[string]protocol.Key // by folded name
	blocked map[protocol.Key]bool
}

func (c *contacts) lists(key protocol.Key) bool {
	_, trusted := c.trusted[key]
	return trusted
}

func (c *contacts) add(contact Contact) {
	c.trusted[contact.Key] = contact.Name
	if contact.Name != "" {
		c.named[fold(contact.Name)] = contact.Key
	}
}

func (c *contacts) remove(key protocol.Key) {
	delete(c.named, fold(c.trusted[key]))
	delete(c.trusted, key)
}

func (b *Book) loadContacts() error {
	c := &contacts{map[protocol.Key]string{}, map[string]protocol.Key{}, map[protocol.Key]bool{}}
	b.contacts.Store(c)
	if err := loadEach(b.store, trustPrefix, c.add); err != nil {
		return err
	}
	return loadEach(b.store, blockPrefix, func(key protocol.Key) { c.blocked[key] = true })
}

func loadEach[T any](r store.Reader, prefix string, take func(T)) error {
	for item, err := range r.Scan(store.Range{Prefix: prefix}) {
		var value T
		if err == nil {
			err = item.Decode(&value)
		}
		if err != nil {
			return err
		}
		take(value)
	}
	return nil
}

// editContacts changes a copy of the contacts and the store together. When it
// returns, standings and vouches have followed.
func (b *Book) editContacts(edit func(*contacts, *store.Tx) error) error {
	b.editing.Lock()
	defer b.editing.Unlock()
	now := b.contacts.Load()
	next := &contacts{maps.Clone(now.trusted), maps.Clone(now.named), maps.Clone(now.blocked)}
	if err := b.update(func(tx *store.Tx) error { return edit(next, tx) }); err != nil {
		return err
	}
	b.contacts.Store(next)
	b.voicesStale.Store(true)
	b.Refresh()
	for _, watch := range b.edited {
		watch()
	}
	return b.dropStaleVouches(context.Background())
}

// WatchContacts calls watch after each change to who is trusted or blocked, which may leave
// every voice as it was. It must not call a method that writes.
func (b *Book) WatchContacts(watch func()) {
	b.editing.Lock()
	defer b.editing.Unlock()
	b.edited = append(b.edited, watch)
}
