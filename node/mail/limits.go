package mail

import (
	"sync"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// Keep is how long a message is retried, and its id remembered, in the store's uptime.
const Keep = 7 * 24 * time.Hour

// MaxDeviceGroups is how many groups the devices of one hub can be in.
const MaxDeviceGroups = 128

const (
	maxGroups = 64 // that one node joins
	maxDepth  = 64 // of an envelope, so that it can still be read inside a list or an answer

	maxQueued      = 1000     // for one recipient
	maxQueuedBytes = 16 << 20 // likewise
	maxBehind      = 1024     // devices of one hub that have a group's message queued
	maxCopied      = 25_000   // copies of such messages for them
	maxRecipients  = 4096     // that have something queued
	maxDeliveries  = 100_000  // a message to a group has one for each recipient
	maxFailures    = 256      // that are remembered

	maxLanes    = 16 // streams to one peer
	maxVisits   = 32 // from one peer, or from all strangers
	maxVisitors = 256

	perDay          = 20_000 // messages taken from one sender
	strangersPerDay = 2000
	allPerDay       = 100_000
)

// A load is so many messages of so many bytes.
type load struct {
	Count int `json:"count"`
	Bytes int `json:"bytes"`
}

var (
	maxBox             = load{10_000, 64 << 20} // the inbox, and the outbox
	maxUnread          = load{2000, 16 << 20}   // from one sender
	maxStrangersUnread = load{500, 4 << 20}
)

// strangers is the one share of the inbox that all who are not known have between them.
const strangers = "strangers"

func (l load) exceeds(limit load) bool { return l.Count > limit.Count || l.Bytes > limit.Bytes }

// tally adds to the load that is stored at a key, and returns the sum.
func tally(tx *store.Tx, key string, count, bytes int) (load, error) {
	l, _, err := store.Load[load](tx, key)
	if l = (load{l.Count + count, l.Bytes + bytes}); err != nil || l.Count == 0 {
		tx.Delete(key)
		return l, err
	}
	return l, tx.Save(key, l)
}

// A dayCount bounds how many messages are taken in a day of uptime, and so how many ids are remembered.
type dayCount struct {
	mu      sync.Mutex
	day     time.Duration
	all     int
	byShare map[string]int
}

func (c *dayCount) add(share string, uptime time.Duration) error {
	const day = 24 * time.Hour
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byShare == nil || c.day != uptime.Truncate(day) {
		c.day, c.all, c.byShare = uptime.Truncate(day), 0, map[string]int{}
	}
	limit, from := perDay, "one sender"
	if share == strangers {
		limit, from = strangersPerDay, strangers
	}
	if c.all >= allPerDay {
		limit, from = allPerDay, "all senders"
	} else if c.byShare[share] < limit {
		c.all++
		c.byShare[share]++
		return nil
	}
	return protocol.LimitReached("messages a day", c.day+day-uptime, "the recipient takes %d messages a day from %s", limit, from)
}
