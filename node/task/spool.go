package task

import (
	"bytes"
	"io"
	"strconv"
	"sync"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const chunkSize = 64 << 10

// A spool is bytes in the store that one goroutine appends to, and any read by offset. They are
// written in whole chunks, with no wait for the disk. The rest goes in with the record that
// states their size, so a small spool costs no write of its own.
type spool struct {
	store  *store.Store
	prefix string

	mu    sync.Mutex
	saved int64
	tail  []byte
}

func (s *spool) key(offset int64) string { return s.prefix + store.Number(offset/chunkSize) }

// recover finds how much of a spool that was never sealed has outlasted a restart.
func (s *spool) recover() error {
	for item, err := range s.store.Scan(store.Range{Prefix: s.prefix, Reverse: true}) {
		if err != nil {
			return err
		}
		last, err := strconv.ParseInt(item.Name, 10, 64)
		s.saved = (last + 1) * chunkSize
		return err
	}
	return nil
}

func (s *spool) size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved + int64(len(s.tail))
}

// append counts the bytes in the spool's size even if it fails, which only a failed store makes it do.
func (s *spool) append(p []byte) error {
	s.mu.Lock()
	s.tail = append(s.tail, p...)
	from, whole := s.saved, s.tail[:len(s.tail)/chunkSize*chunkSize]
	s.mu.Unlock()
	if len(whole) == 0 {
		return nil
	}
	err := s.store.UpdateLazily(func(tx *store.Tx) error {
		for at := 0; at < len(whole); at += chunkSize {
			tx.Put(s.key(from+int64(at)), whole[at:at+chunkSize])
		}
		return nil
	})
	if err == nil {
		s.mu.Lock()
		s.saved, s.tail = from+int64(len(whole)), bytes.Clone(s.tail[len(whole):])
		s.mu.Unlock()
	}
	return err
}

// seal writes the rest. Nothing is appended afterwards, and sealed follows the transaction.
func (s *spool) seal(tx *store.Tx) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tail) > 0 {
		tx.Put(s.key(s.saved), s.tail)
	}
}

func (s *spool) sealed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saved, s.tail = s.saved+int64(len(s.tail)), nil
}

// drop deletes key by key, since each deleted range would slow every later read.
func (s *spool) drop(tx *store.Tx) {
	for at, size := int64(0), s.size(); at < size; at += chunkSize {
		tx.Delete(s.key(at))
	}
}

// read returns at most a chunk from an offset, and nothing at the end. It must not be changed.
func (s *spool) read(offset int64) ([]byte, error) {
	s.mu.Lock()
	saved, tail := s.saved, s.tail
	s.mu.Unlock()
	if offset >= saved {
		tail = tail[min(offset-saved, int64(len(tail))):]
		return tail[:min(len(tail), chunkSize)], nil
	}
	chunk, _, err := s.store.Get(s.key(offset))
	if err != nil {
		return nil, err
	} else if int64(len(chunk)) <= offset%chunkSize {
		return nil, protocol.ResultGone.Errorf("the task's bytes have been dropped")
	}
	return chunk[offset%chunkSize:], nil
}

// from returns a reader of what the spool has from an offset.
func (s *spool) from(offset int64) io.Reader { return &spoolReader{spool: s, offset: offset} }

type spoolReader struct {
	spool  *spool
	offset int64
	unread []byte
}

func (r *spoolReader) Read(p []byte) (_ int, err error) {
	if len(r.unread) == 0 {
		if r.unread, err = r.spool.read(r.offset); err != nil {
			return 0, err
		} else if len(r.unread) == 0 {
			return 0, io.EOF
		}
		r.offset += int64(len(r.unread))
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// An input describes the spool that has a task's parameters, and then its body.
type input struct {
	ParamsSize int64 `json:"params_size,omitzero"`
	HasBody    bool  `json:"has_body,omitzero"`
	BodySize   int64 `json:"body_size,omitzero"`
}

func (in input) size() int64 { return in.ParamsSize + in.BodySize }

// open returns the parameters, and the body or nil.
func (in input) open(s *spool) (params []byte, body io.Reader, err error) {
	all := s.from(0)
	params = make([]byte, in.ParamsSize)
	if _, err = io.ReadFull(all, params); in.HasBody {
		body = all
	}
	return params, body, err
}

func inputOf(st *store.Store, prefix string, size int64) *spool {
	return &spool{store: st, prefix: prefix + "/in/", saved: size}
}

// outputOf gives each run's output keys of its own, so that none is read for another's.
func outputOf(st *store.Store, prefix string, restarts int, size int64) *spool {
	return &spool{store: st, prefix: prefix + "/out" + strconv.Itoa(restarts) + "/", saved: size}
}
