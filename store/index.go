package store

import (
	"fmt"
	"iter"
	"strings"

	"github.com/souk/souk/protocol"
)

// An Index leads from labels to records that are only ever appended, in order of name.
// Whoever appends one calls Add for each of its labels, and CatchUp before the first.
type Index struct {
	Records string // their prefix
	Prefix  string // its own: label/name, with no value
	// Labels returns those of a stored record. There is at least one, and none has a slash.
	Labels func(Item) ([]string, error)
}

// LabelOf returns a short label for a key. Keys may share one, so check the records.
func LabelOf(key protocol.Key) string { return protocol.Base64.EncodeToString(key[:9]) }

func (x Index) key(label, name string) string { return x.Prefix + label + "/" + name }

// Add gives a record a label.
func (x Index) Add(tx *Tx, label, name string) { tx.Put(x.key(label, name), nil) }

// Scan yields the records that have a label, from a name on. An error is the last thing yielded.
func (x Index) Scan(r Reader, label, from string) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for item, err := range r.Scan(Range{Prefix: x.key(label, ""), From: from}) {
			found := false
			if err == nil {
				item.Value, found, err = r.Get(x.Records + item.Name)
			}
			if (found || err != nil) && (!yield(item, err) || err != nil) {
				return
			}
		}
	}
}

// First returns the first name of a record whose label starts with kind and is label or
// later, or "" if there is none.
func (x Index) First(r Reader, kind, label string) (first string, _ error) {
	for item, err := range r.Scan(Range{Prefix: x.Prefix + kind, From: strings.TrimPrefix(label, kind)}) {
		if err != nil {
			return "", err
		}
		if _, name, _ := strings.Cut(item.Name, "/"); first == "" || name < first {
			first = name
		}
	}
	return first, nil
}

// CatchUp labels the records that a Souk without this index appended. Mostly there are
// none, and it reads one. It goes oldest first, so a crash loses only time.
func (x Index) CatchUp(s *Store) error {
	from, behind, err := x.firstUnlabelled(s)
	if err == nil && behind {
		err = x.labelFrom(s, from)
	}
	if err != nil {
		return fmt.Errorf("index %s: %w", x.Records, err)
	}
	return nil
}

func (x Index) firstUnlabelled(s *Store) (name string, behind bool, _ error) {
	for item, err := range s.Scan(Range{Prefix: x.Records, Reverse: true}) {
		var labels []string
		var labelled bool
		if err == nil {
			labels, err = x.Labels(item)
		}
		if err == nil {
			_, labelled, err = s.Get(x.key(labels[0], item.Name))
		}
		if err != nil || labelled {
			return name, behind, err
		}
		if !behind && isEmpty(s, x.Prefix) {
			return "", true, nil
		}
		name, behind = item.Name, true
	}
	return name, behind, nil
}

func isEmpty(r Reader, prefix string) bool {
	for range r.Scan(Range{Prefix: prefix}) {
		return false
	}
	return true
}

func (x Index) labelFrom(s *Store, from string) error {
	const batch = 4096
	var keys []string
	write := func(tx *Tx) error {
		for _, key := range keys {
			tx.Put(key, nil)
		}
		keys = keys[:0]
		return nil
	}
	s.log.Info("indexing records of an earlier version; this is done once", "records", x.Records)
	for item, err := range s.Scan(Range{Prefix: x.Records, From: from}) {
		var labels []string
		if err == nil {
			labels, err = x.Labels(item)
		}
		for _, label := range labels {
			keys = append(keys, x.key(label, item.Name))
		}
		if err == nil && len(keys) >= batch {
			err = s.UpdateLazily(write)
		}
		if err != nil {
			return err
		}
	}
	return s.Update(write)
}
