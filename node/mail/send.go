package mail

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

// patience is how long Send waits for the first attempts, before it leaves them to the background.
const patience = 3 * time.Second

// A Letter is a message to be sent.
type Letter struct {
	To      msg.Address
	Type    string         // "message", if empty
	Payload jsontext.Value // an object

	// ID, if given, makes Send safe to repeat: a recipient takes an id from a sender once.
	ID string
	// Expires is how long the message is worth delivering. With none it is tried for Keep.
	Expires time.Duration
	// Wait has Send go on waiting, up to so long, for recipients that are away.
	Wait time.Duration
	// KnownOnly keeps the message from any node that is neither a member nor trusted.
	KnownOnly bool
}

// A Report is what had become of a letter when Send returned.
type Report struct {
	ID         string      `json:"msg_id"`
	To         msg.Address `json:"to"`
	State      State       `json:"state"` // Queued if any delivery is, or else Delivered if any is
	Deliveries []Delivery  `json:"deliveries"`
}

// Send stores a message for each recipient, and returns when each has it or has been tried once.
// What is then queued is retried, also after a restart, whatever becomes of ctx. If all
// recipients have refused it, Send returns the report with an error.
func (o *Office) Send(ctx context.Context, l Letter) (*Report, error) {
	m, err := o.draft(l)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	like := entry{
		Delivery: Delivery{ID: m.ID, Type: m.Type, To: m.Recipient, Sent: now, State: Queued},
		Size:     len(m.Payload), Until: int64((o.config.Store.Uptime() + Keep).Seconds()),
	}
	if l.Expires > 0 {
		like.Expires = now.Add(l.Expires)
	}
	var entries []*entry
	if did, ok := m.Recipient.DID(); ok {
		like.Recipient, like.Strangers = did, !l.KnownOnly
		entries = append(entries, &like)
	} else {
		for _, t := range o.targets(m) {
			entries = append(entries, like.at(t))
		}
	}
	if len(entries) == 0 {
		return nil, errNobody(m.Recipient)
	}
	report := &Report{ID: m.ID, To: m.Recipient}
	letter, err := o.post(m.Payload, entries, report)
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.reports[letter] == report { // the number of one that was refused is used again
			delete(o.reports, letter)
		}
	}()
	if err != nil {
		return nil, err
	}
	return o.await(ctx, report, l.Wait)
}

// draft signs a letter, to refuse now what could never be sent.
func (o *Office) draft(l Letter) (*msg.Message, error) {
	to, err := msg.ParseAddress(string(l.To))
	if err != nil {
		return nil, err
	} else if l.Expires < 0 || l.Wait < 0 {
		return nil, protocol.Malformed.Errorf("a message's expiry and wait cannot be negative")
	}
	m, err := o.signer.Sign(msg.Body{ID: l.ID, Type: cmp.Or(l.Type, "message"), Recipient: to, Payload: l.Payload, ExpiresIn: seconds(l.Expires)})
	if err != nil {
		return nil, err
	}
	return m, checkPlain(m)
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d-1)/time.Second) + min(int64(d), 1) }

func errNobody(group msg.Address) error {
	return protocol.NotFound.Errorf("no other member, trusted key or device is in %s", group).WithHint("see `souk group list`")
}

// at returns a group message's entry for one target.
func (e entry) at(t target) *entry {
	e.Recipient, e.Devices, e.Hub, e.Own = t.did, t.devices, t.hub, t.own
	return &e
}

// post stores a letter's entries and starts them on their way. What becomes of them goes in the report.
func (o *Office) post(payload []byte, entries []*entry, report *Report) (letter int64, err error) {
	err = o.update(func(tx *store.Tx) (err error) {
		if letter, err = tx.Next(letterKey); err != nil {
			return err
		}
		tx.Put(payloadPrefix+store.Number(letter), payload)
		for _, e := range entries {
			if e.Letter = letter; err == nil {
				err = enqueue(tx, e)
			}
		}
		held, _, loadErr := store.Load[load](tx, outLoadKey)
		switch err = cmp.Or(err, loadErr); {
		case err != nil:
			return err
		case held.exceeds(maxBox):
			return errFull("the outbox holds %d messages, of %d MiB in all", maxBox.Count, maxBox.Bytes>>20)
		case !slices.ContainsFunc(entries, func(e *entry) bool { return e.State == Queued }):
			return entries[0].Problem
		}
		// Before the commit, since a courier that is on its rounds may take an entry at once.
		o.mu.Lock()
		defer o.mu.Unlock()
		o.reports[letter] = report
		for _, e := range entries {
			report.note(e.Delivery)
		}
		return nil
	})
	if err != nil {
		return letter, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range entries {
		o.start(e)
	}
	return letter, nil
}

// record tells of entries that have been stored or have ended.
func (o *Office) record(entries []*entry) {
	defer o.advanced.Fire()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range entries {
		if report := o.reports[e.Letter]; report != nil {
			report.note(e.Delivery)
		}
		o.start(e)
	}
}

// note takes a delivery's news. One that has ended stays so.
func (r *Report) note(d Delivery) {
	at := slices.IndexFunc(r.Deliveries, func(held Delivery) bool {
		return held.Recipient == d.Recipient && held.Devices == d.Devices && held.Hub == d.Hub
	})
	switch {
	case at < 0:
		r.Deliveries = append(r.Deliveries, d)
	case d.Devices && d.State == Delivered: // the hub's devices have taken its place
		r.Deliveries = slices.Delete(r.Deliveries, at, at+1)
	case r.Deliveries[at].State == Queued:
		r.Deliveries[at] = d
	}
}

func (o *Office) await(ctx context.Context, live *Report, wait time.Duration) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(wait, patience))
	defer cancel()
	ctx, untie := work.Within(ctx, o.ctx)
	defer untie()
	for {
		advanced := o.advanced.Next()
		o.mu.Lock()
		r := *live
		r.Deliveries = slices.Clone(r.Deliveries)
		o.mu.Unlock()
		if ctx.Err() != nil || !slices.ContainsFunc(r.Deliveries, func(d Delivery) bool { return d.State == Queued && (d.Problem == nil || wait > 0) }) {
			return r.conclude()
		}
		select {
		case <-advanced:
		case <-ctx.Done():
		}
	}
}

func (r *Report) conclude() (*Report, error) {
	if len(r.Deliveries) == 0 {
		return nil, errNobody(r.To)
	}
	for _, r.State = range []State{Queued, Delivered} {
		if slices.ContainsFunc(r.Deliveries, func(d Delivery) bool { return d.State == r.State }) {
			return r, nil
		}
	}
	r.State = Failed
	return r, r.Deliveries[0].Problem
}
