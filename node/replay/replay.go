// Package replay remembers which messages a node has taken, across restarts, so that each
// is handled once however often it comes.
package replay

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// A Memory is the messages that one part of a node has taken. The part bounds how many come.
type Memory struct {
	store *store.Store
	ids   store.Recent
}

// Open returns the memory under a prefix of the store. It keeps each message for as long as
// a sender may retry it, and in any case for as long as it could be fresh.
func Open(st *store.Store, prefix string, retries time.Duration) *Memory {
	return &Memory{st, store.Recent{Prefix: prefix, Life: max(retries, 2*msg.Window)}}
}

// Admit notes a message, in the transaction that handles it, and reports whether it is new.
// If not, it is its sender's retry, which gets the same answer again. It refuses as a Replay
// an envelope that has come before, and as a Conflict another message under an id that is taken.
func (r *Memory) Admit(tx *store.Tx, m *msg.Message) (first bool, _ error) {
	key := protocol.Derive("message id", string(m.Sender), m.ID).String()
	content := protocol.Derive("message content", m.Type, string(m.Recipient), string(m.Payload))
	before, seen, err := r.ids.Get(tx, r.store.Uptime(), key)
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
	return !seen, r.ids.Put(tx, r.store.Uptime(), key, slices.Concat(content[:], times, stamp))
}

// maxRetries is how many envelopes of one message are told from their replays. A replay of
// an older one passes for a retry, and so is not handled either.
const maxRetries = 16
