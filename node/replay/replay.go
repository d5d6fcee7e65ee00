// Package replay remembers which messages a node has taken, across restarts, so that each
// is handled once however often it comes, and whatever becomes of the clock.
package replay

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A Memory is the messages that one part of a node has taken. The part bounds how many come, and
// refuses those that are dated more than msg.Window from its clock.
type Memory struct {
	uptime func() time.Duration
	ids    store.Recent
	trace  trace
}

// Open returns the memory under a prefix of the store, and the same with "-trace" before its last
// slash. It keeps each id for as long as a sender may retry it, and in any case for as long as it could be fresh.
func Open(st *store.Store, prefix string, retries time.Duration) *Memory {
	return &Memory{st.Uptime, store.Recent{Prefix: prefix, Life: max(retries, 2*msg.Window)}, trace{strings.TrimSuffix(prefix, "/") + "-trace/"}}
}

// Spend notes a nonce that came in a request of some date, in the transaction that handles that.
// It refuses as a Replay one that has come before, and as Expired one that may have.
func (r *Memory) Spend(tx *store.Tx, nonce protocol.Hash, date time.Time) error {
	now := r.uptime()
	if _, spent, err := r.ids.Get(tx, now, nonce.String()); err != nil {
		return err
	} else if spent {
		return protocol.Replay.Errorf("the nonce has been used")
	}
	return r.keep(tx, now, nonce.String(), date, nil)
}

// keep takes the uptime at which the id was looked for, so that none is forgotten in between.
func (r *Memory) keep(tx *store.Tx, uptime time.Duration, id string, date time.Time, value []byte) error {
	if err := r.trace.add(tx, id, date, uptime, uptime.Truncate(r.ids.Life)+2*r.ids.Life); err != nil {
		return err
	}
	return r.ids.Put(tx, uptime, id, value)
}

// Admit notes a message, in the transaction that handles it, and reports whether it is new.
// If not, it is its sender's retry, which gets the same answer again. It refuses as a Replay
// an envelope that has come before, and as a Conflict another message under an id that is taken.
// After the clock was set back, it refuses as Expired an envelope that may have come before.
func (r *Memory) Admit(tx *store.Tx, m *msg.Message) (first bool, _ error) {
	key := protocol.Derive("message id", string(m.Sender), m.ID).String()
	content := protocol.Derive("message content", m.Type, string(m.Recipient), string(m.Payload))
	now := r.uptime()
	before, seen, err := r.ids.Get(tx, now, key)
	if err != nil {
		return false, err
	}
	// The content's hash is followed by the times of the latest envelopes. A sender whose clock
	// was set back can still retry.
	times, same := bytes.CutPrefix(before, content[:])
	if seen && !same {
		return false, protocol.Conflict.Errorf("the msg_id %q was already used for another message", m.ID)
	}
	stamp := binary.BigEndian.AppendUint64(nil, uint64(m.CreatedAt))
	for earlier := range slices.Chunk(times, len(stamp)) {
		if bytes.Equal(earlier, stamp) {
			return false, protocol.Replay.Errorf("the message %q is a replay: this very envelope has come before", m.ID).
				WithHint("sign a retry afresh, with the same msg_id and a new created_at")
		}
	}
	times = times[max(0, len(times)-(maxRetries-1)*len(stamp)):]
	return !seen, r.keep(tx, now, key, m.Created(), slices.Concat(content[:], times, stamp))
}

// maxRetries is how many envelopes of one message are told from their replays. A replay of
// an older one passes for a retry, and so is not handled either.
const maxRetries = 16
