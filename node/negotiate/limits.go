package negotiate

import (
	"context"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

const (
	maxEvents       = 10_000   // in a session, and then its close
	maxSessionBytes = 16 << 20 // of payloads, each with eventOverhead
	eventOverhead   = 512
	maxPayload      = 512 << 10
	maxUnsent       = 64 // drafts in a session; as many refused ones are kept
	pageBytes       = 256 << 10
	maxMessage      = 2 << 20 // a page and the event that ends it, a deal and a checkpoint

	questionsPerKey      = 32 // at once
	questionsOfStrangers = 64
)

// A quota bounds the sessions that a node keeps for some parties.
type quota struct {
	whose       string
	live, kept  int
	bytes       int64
	covers      func(s, other *session) bool
	onlyIfAsked bool // it is for sessions that others opened
}

var quotas = []quota{
	{"one key", 64, 1024, 64 << 20, func(s, other *session) bool { return other.With == s.With && other.Host }, true},
	{"one agent", 32, 512, 64 << 20, func(s, other *session) bool { return s.AgentID != "" && other.AgentID == s.AgentID }, false},
	{"all strangers", 256, 1024, 128 << 20, func(s, other *session) bool { return s.Stranger && other.Stranger }, true},
	{"all parties", 1024, 8192, 1 << 30, func(_, _ *session) bool { return true }, false},
}

// checkRoom reports whether s, with more bytes, is within every quota. s need not be kept yet.
func (d *Desk) checkRoom(s *session, more int64) error {
	_, err := d.fullQuota(s, more)
	return err
}

func (d *Desk) fullQuota(s *session, more int64) (*quota, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	isNew := d.sessions[s.ID] == nil
	for _, q := range quotas {
		if q.onlyIfAsked && !s.Host {
			continue
		}
		live, kept, bytes := 0, 0, more
		for _, other := range d.sessions {
			if q.covers(s, other) {
				kept, bytes = kept+1, bytes+other.Bytes
				if other.isLive() {
					live++
				}
			}
		}
		if bytes > q.bytes || isNew && (live >= q.live || kept >= q.kept) {
			return &q, protocol.LimitReached("negotiations", time.Hour,
				"for %s the node keeps %d negotiations, %d of them open, and %d MiB of events", q.whose, q.kept, q.live, q.bytes>>20).
				WithHint("close those that are over; the operator can then forget them")
		}
	}
	return nil, nil
}

// makeRoom is checkRoom for a new session. Past a quota it first forgets, oldest first, what
// nobody here will miss.
func (d *Desk) makeRoom(ctx context.Context, s *session) error {
	for {
		full, refusal := d.fullQuota(s, maxPayload)
		if full == nil {
			return nil
		}
		spare := d.where(func(other *session) bool { return full.covers(s, other) && other.isSpare() })
		if len(spare) == 0 {
			return refusal
		}
		oldest := slices.MinFunc(spare, func(a, b *session) int { return a.Updated.Compare(b.Updated) })
		if err := d.forget(ctx, oldest.ID, (*session).isSpare); err != nil {
			return refusal
		}
	}
}

// isSpare is true of a sandbox session that has been quiet for a while, and of a stranger's
// that this node has left unanswered for a day.
func (s *session) isSpare() bool {
	quiet := time.Since(s.Updated)
	return s.Host && (s.Sandbox && quiet > time.Minute || s.Stranger && !s.Spoke && quiet > 24*time.Hour)
}

// Forget deletes a negotiation that is over: closed with nothing left to deliver, or broken.
// Its deal stays in force.
func (d *Desk) Forget(ctx context.Context, id string) error {
	s, err := d.As(nil).find(id)
	if err != nil {
		return err
	}
	// A close that cannot be delivered must not keep a session for good, but a deal must arrive.
	return d.forget(ctx, s.ID, func(s *session) bool { return s.Broken || !s.isLive() && !s.isDealInTransit() })
}

// isDealInTransit reports whether one side may hold a deal that the other has yet to get.
func (s *session) isDealInTransit() bool {
	return s.isDue() && s.hasBothSigned() && (s.DealDue || !s.Got.IsZero())
}

func (d *Desk) forget(ctx context.Context, id string, may func(*session) bool) error {
	done, err := d.editing.Take(ctx, id)
	if err != nil {
		return err
	}
	defer done()
	s := d.session(id)
	if s == nil {
		return errNoSession(id)
	} else if !may(s) {
		return protocol.Conflict.Errorf("the negotiation %s is open, or its deal has yet to reach the other side", id)
	}
	err = d.update(func(tx *store.Tx) error {
		tx.Delete(sessionPrefix + id)
		tx.DeletePrefix(partsOf(id))
		(&edit{s, d, tx}).withdraw(ApproveOffer, ApproveAcceptance, ApproveDeal)
		return nil
	})
	if err == nil {
		d.publish(id, nil)
	}
	return err
}

// enter counts a peer's question among those being answered.
func (d *Desk) enter(peer protocol.Key) (leave func(), err error) {
	var strangers protocol.Key // nobody's key stands for them all
	keys := []protocol.Key{peer}
	if !d.config.Reputation.Knows(peer) {
		keys = append(keys, strangers)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.serving[peer] >= questionsPerKey || len(keys) > 1 && d.serving[strangers] >= questionsOfStrangers {
		return nil, protocol.LimitReached("negotiations", time.Second,
			"the node answers %d questions at once from one key, and %d from all strangers", questionsPerKey, questionsOfStrangers)
	}
	for _, key := range keys {
		d.serving[key]++
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, key := range keys {
			if d.serving[key]--; d.serving[key] == 0 {
				delete(d.serving, key)
			}
		}
	}, nil
}
