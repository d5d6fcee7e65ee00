package store

import (
	"strings"
	"time"
)

// A Recent is values that are kept for at least Life and about twice that at most, such as
// spent nonces. They are kept by periods of uptime, which no change of the clock hastens, and
// a period is dropped whole once the next has passed too.
type Recent struct {
	Prefix string
	Life   time.Duration // at least ten minutes, which a crash can take off the uptime
}

func (r Recent) period(uptime time.Duration) int64 { return int64(uptime/r.Life) + 1 }

func (r Recent) folder(period int64) string { return r.Prefix + Number(period) + "/" }

// begun reports whether a period may hold anything.
func (r Recent) begun(tx *Tx, period int64) (bool, error) {
	_, begun, err := tx.Get(r.folder(period))
	return begun, err
}

// Get returns the latest value of a key.
func (r Recent) Get(from Reader, uptime time.Duration, key string) (value []byte, found bool, err error) {
	for n := r.period(uptime) + 1; n >= r.period(uptime)-1 && !found && err == nil; n-- {
		if tx, ok := from.(*Tx); ok { // which has in memory whether a period has begun
			if begun, err := r.begun(tx, n); err != nil {
				return nil, false, err
			} else if !begun {
				continue
			}
		}
		value, found, err = from.Get(r.folder(n) + key)
	}
	return value, found, err
}

// Put keeps a value from now on.
func (r Recent) Put(tx *Tx, uptime time.Duration, key string, value []byte) error {
	now := r.period(uptime)
	if begun, err := r.begun(tx, now); err != nil {
		return err
	} else if !begun {
		if err := r.dropBefore(tx, now-1); err != nil {
			return err
		}
		tx.Put(r.folder(now), nil)
	}
	if begun, err := r.begun(tx, now+1); err != nil {
		return err
	} else if begun { // before a crash
		tx.Delete(r.folder(now+1) + key)
	}
	tx.Put(r.folder(now)+key, value)
	return nil
}

func (r Recent) dropBefore(tx *Tx, period int64) error {
	for {
		oldest := ""
		for item, err := range tx.Scan(Range{Prefix: r.Prefix}) {
			if err != nil {
				return err
			}
			oldest, _, _ = strings.Cut(item.Name, "/")
			break
		}
		if oldest == "" || oldest >= Number(period) {
			return nil
		}
		tx.DeletePrefix(r.Prefix + oldest + "/")
	}
}
