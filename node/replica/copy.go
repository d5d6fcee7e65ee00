package replica

import "github.com/souk/souk/store"

func prefixOf(network, kind string) string { return "/replica/" + network + "/" + kind + "/" }

// CopyTo makes the stored set of another network, a fork of this one, the same as
// this. It is on disk with the store's next Update.
func (s *Set) CopyTo(network string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := prefixOf(network, s.kind.Name)
	var batch []store.Item
	write := func() error {
		defer func() { batch = nil }()
		return s.r.store.UpdateLazily(func(tx *store.Tx) error {
			for _, item := range batch {
				tx.Put(to+item.Name, item.Value)
			}
			return nil
		})
	}
	if err := s.r.store.UpdateLazily(func(tx *store.Tx) error { tx.DeletePrefix(to); return nil }); err != nil {
		return err
	}
	for item, err := range s.r.store.Scan(store.Range{Prefix: prefixOf(s.r.net.ID(), s.kind.Name)}) {
		if batch = append(batch, item); err == nil && len(batch) == 1000 {
			err = write()
		}
		if err != nil {
			return err
		}
	}
	return write()
}
