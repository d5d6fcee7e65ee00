// Package store keeps what a node must not lose: its key, its ledger, and the
// state of its other parts, in one locked folder.
//
// State is keys and values in Pebble. Each part owns the keys under one prefix,
// such as "/ledger/", and changes them through Update.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/gofrs/flock"
	pebbleds "github.com/ipfs/go-ds-pebble"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// ErrClosed is what every method returns after Close.
var ErrClosed = errors.New("the store is closed")

// A Store is a node's folder, open. It is safe for concurrent use.
type Store struct {
	signer  *protocol.Signer
	log     *slog.Logger
	lock    *flock.Flock // nil in memory
	data    *pebbleds.Datastore
	witness *witness
	ledger  *Ledger
	clock   uptime

	// users counts the operations under way, for Close to wait on: Pebble
	// panics when it is used once closed.
	users   work.Group
	closing sync.Once

	writing   sync.Mutex                // held while a transaction runs
	hot       hot                       // guarded by writing
	lateSync  *time.Timer               // armed while writes wait for a sync; guarded by writing
	gathering atomic.Pointer[syncGroup] // the one whose sync has yet to start
	failure   atomic.Pointer[error]
}

// Options are the settings of Open. The zero value is fine.
type Options struct {
	Log *slog.Logger
	// FS replaces the file system under Pebble, to test disk faults.
	FS vfs.FS
	// Lean holds 1 MiB of writes in memory, not 16, and so merges them on disk more often.
	// They are as safe. It suits a small machine.
	Lean bool
}

// Open opens the node's folder, making it and a key on first use. It fails with
// ErrLocked while another Store has the folder.
func Open(dir string, options Options) (_ *Store, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("open %s: %w", dir, Advise(err))
		}
	}()
	lock, err := claim(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			lock.Unlock()
		}
	}()
	signer, err := loadKey(dir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, dataFolder)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	memory := int64(16 << 20)
	if options.Lean {
		memory = 1 << 20
	}
	s, err := open(path, signer, options, memory)
	if err != nil {
		return nil, err
	}
	s.lock = lock
	return s, nil
}

// OpenMemory opens a store that is gone when it is closed. Given no signer, it
// makes one.
func OpenMemory(signer *protocol.Signer, options Options) (*Store, error) {
	if signer == nil {
		signer = protocol.GenerateSigner()
	}
	if options.FS == nil {
		options.FS = vfs.NewMem()
	}
	return open(dataFolder, signer, options, 256<<10)
}

func open(path string, signer *protocol.Signer, options Options, memory int64) (_ *Store, err error) {
	s := &Store{signer: signer, hot: hot{}, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler))}
	files := cmp.Or(options.FS, vfs.Default)
	if s.witness, err = askWitness(files, path); err != nil {
		return nil, err
	}
	settings := s.settings(&disk{FS: files, spare: vfs.NewMem(), store: s}, memory)
	if s.data, err = pebbleds.NewDatastore(path, pebbleds.WithPebbleOpts(settings)); err != nil {
		s.witness.close()
		return nil, s.whyNotOpen(err)
	}
	err = s.load()
	if err = cmp.Or(s.Err(), err); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// whyNotOpen explains Pebble's refusal. What the system did not refuse, it found in the files.
func (s *Store) whyNotOpen(err error) error {
	if _, refused := errors.AsType[syscall.Errno](err); !refused || errors.Is(err, fs.ErrNotExist) {
		err = damaged(err)
	}
	return cmp.Or(s.Err(), Advise(err))
}

func (s *Store) settings(files vfs.FS, memory int64) *pebble.Options {
	settings := &pebble.Options{
		FS:           files,
		Logger:       pebbleLog{s.log},
		CacheSize:    3 * memory, // memtables are counted against it
		MemTableSize: uint64(memory),
		// Pinned, so that a newer Pebble does not change the format unasked.
		FormatMajorVersion: pebble.FormatValueSeparation,
		// Most of what is written is appended to the ledger and never rewritten,
		// so merging it early gains nothing. A filter keeps reads quick meanwhile.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 64,
	}
	settings.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// By default damage is fatal to the process. The read that met it gets an error.
	settings.EventListener = &pebble.EventListener{
		DataCorruption: func(info pebble.DataCorruptionInfo) { s.stop(damagedTable(info)) },
	}
	return settings
}

const ownerKey = "/store/owner"

func (s *Store) checkOwner() (found bool, _ error) {
	owner, found, err := Load[protocol.Key](s, ownerKey)
	if found && owner != s.signer.Key() {
		err = protocol.Conflict.Errorf("the ledger is that of %s, but %s holds %s", owner, keyFile, s.signer.Key()).
			WithHint("restore the node's own key, or start a new node in another folder")
	}
	return found, err
}

func (s *Store) load() error {
	found, err := s.checkOwner()
	if err != nil {
		return err
	}
	if !found {
		if err := s.Update(func(tx *Tx) error { return tx.Save(ownerKey, s.signer.Key()) }); err != nil {
			return err
		}
	}
	if s.ledger, err = openLedger(s); err != nil {
		return err
	}
	return s.clock.start(s)
}

// Signer returns the node's key.
func (s *Store) Signer() *protocol.Signer { return s.signer }

// Ledger returns the record of calls.
func (s *Store) Ledger() *Ledger { return s.ledger }

// Close waits for operations under way, syncs, and unlocks the folder. If the
// store has failed, it still unlocks, and returns Err. It is safe to call twice.
func (s *Store) Close() (err error) {
	s.closing.Do(func() { err = s.close() })
	return err
}

func (s *Store) close() error {
	s.clock.stop(s)

	s.users.Wait()
	if s.lateSync != nil {
		s.lateSync.Stop()
	}
	// The datastore's own Close would first rewrite memory as tables, which can
	// take long. The log already holds it all.
	err := s.data.DB.Close()
	if err := s.witness.close(); err != nil {
		s.fail(err)
	}
	err = cmp.Or(err, s.Err())
	if s.lock != nil {
		err = errors.Join(err, s.lock.Unlock())
	}
	return err
}
