package anp

import (
	"strings"

	"github.com/souk/souk/protocol"
)

// MaxLog is the size of the largest log that ParseLog reads, in bytes.
const MaxLog = 512 << 20

// leastEvent is less than the JSON of any event, in bytes.
const leastEvent = 300

// A Log is ANP's document of a whole session. Nothing in it is to be believed
// before Verify has passed it.
type Log struct {
	Protocol string  `json:"protocol"`
	Session  Session `json:"session"`
	Chain    Claim   `json:"chain"`
	Keys     Keys    `json:"keys"`
	Events   []Event `json:"events"`
}

// A Session is a log's summary of itself.
type Session struct {
	ID         string  `json:"id"`
	Sandbox    bool    `json:"sandbox"`
	Status     string  `json:"status"` // "open" or "closed"
	OpenedAt   string  `json:"opened_at"`
	ClosedAt   *string `json:"closed_at"`
	EventCount int     `json:"event_count"`
	ChainHead  Hash    `json:"chain_head"`
}

// A Claim is the host's own word on its chain.
type Claim struct {
	Verified bool `json:"verified"`
	Head     Hash `json:"head"`
}

// Keys are who signs for each side.
type Keys struct {
	Note   string  `json:"note,omitempty"`
	Vendor KeyInfo `json:"vendor_agent"`
	Buyer  KeyInfo `json:"buyer"`
}

// A KeyInfo is a key as a log lists it.
type KeyInfo struct {
	PublicKey   string `json:"public_key"`
	Fingerprint Hash   `json:"fingerprint"`
}

// Log returns the document of events, which are all those that c has passed.
func (c *Chain) Log(sandbox bool, events []Event) *Log {
	info := func(key protocol.Key) KeyInfo { return KeyInfo{KeyText(key), Fingerprint(key)} }
	l := &Log{
		Protocol: Protocol,
		Session:  Session{ID: c.Session, Sandbox: sandbox, Status: "open", EventCount: c.Seq, ChainHead: c.Head},
		Chain:    Claim{Verified: true, Head: c.Head},
		Keys:     Keys{Vendor: info(c.Vendor), Buyer: info(c.Buyer)},
		Events:   events,
	}
	if len(events) > 0 {
		if l.Session.OpenedAt = events[0].At; c.Closed {
			l.Session.Status, l.Session.ClosedAt = "closed", new(events[len(events)-1].At)
		}
	}
	return l
}

// Start returns the chain before the log's first event, with the keys that it lists.
func (l *Log) Start() (Chain, error) {
	if err := CheckSessionID(l.Session.ID); err != nil {
		return Chain{}, &Fault{Check: "session", Err: err}
	}
	var keys [2]protocol.Key
	for i, info := range []KeyInfo{l.Keys.Vendor, l.Keys.Buyer} {
		side := []Actor{Vendor, Buyer}[i].Word()
		key, err := ParseKey(info.PublicKey)
		if err != nil {
			err = protocol.Malformed.Errorf("it has no usable key for the %s: %v", side, err)
		} else if Fingerprint(key) != info.Fingerprint {
			err = protocol.Mismatch.Errorf("the %s's fingerprint is not that of its key", side)
		} else if key == keys[0] {
			err = protocol.Mismatch.Errorf("both sides have the same key")
		}
		if keys[i] = key; err != nil {
			return Chain{}, &Fault{Check: "keys", Err: err}
		}
	}
	return Chain{Session: l.Session.ID, Vendor: keys[0], Buyer: keys[1]}, nil
}

// CheckSessionID refuses an id that is unfit for a path, a terminal or a hashed
// line. Hosts use UUIDs.
func CheckSessionID(id string) error {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	if id == "" || len(id) > 128 || strings.Trim(id, alphabet) != "" {
		return protocol.Malformed.Errorf("%.40q is not a session id: one has 1 to 128 letters, digits, - and _", id)
	}
	return nil
}

// ParseLog reads a log, and holds its events to their schema. ANP has none for
// the document around them, so other members there are passed over.
func ParseLog(raw []byte) (*Log, error) { return parse("log", raw, MaxLog, (*Log).read) }

func openShapeOf(required, optional string) shape {
	s := shapeOf(required, optional)
	s.open = true
	return s
}

var (
	logShape     = openShapeOf("protocol session events", "chain keys")
	sessionShape = openShapeOf("id", "sandbox status opened_at closed_at event_count chain_head")
	claimShape   = openShapeOf("", "verified head")
	keysShape    = openShapeOf("", "note vendor_agent buyer")
	keyShape     = openShapeOf("public_key fingerprint", "")
)

func (l *Log) read(r *reader) {
	r.object(logShape, func(name string) {
		switch name {
		case "protocol":
			l.Protocol = oneOf(r, Protocol)
		case "session":
			l.Session.read(r)
		case "chain":
			r.object(claimShape, func(name string) {
				if name == "head" {
					l.Chain.Head = r.hash()
				} else {
					l.Chain.Verified = r.boolean()
				}
			})
		case "keys":
			l.Keys.read(r)
		case "events":
			l.Events = make([]Event, 0, min(l.Session.EventCount, len(r.unread)/leastEvent))
			r.list(1, MaxLog, func() {
				l.Events = append(l.Events, Event{})
				l.Events[len(l.Events)-1].read(r)
			})
		}
	})
}

func (s *Session) read(r *reader) {
	r.object(sessionShape, func(name string) {
		switch name {
		case "id":
			s.ID = r.text(1, 128)
		case "sandbox":
			s.Sandbox = r.boolean()
		case "status":
			s.Status = r.text(0, 40)
		case "opened_at":
			s.OpenedAt = r.time()
		case "closed_at":
			if !r.null() {
				s.ClosedAt = new(r.time())
			}
		case "event_count":
			s.EventCount = r.whole(1, protocol.MaxInteger)
		case "chain_head":
			s.ChainHead = r.hash()
		}
	})
}

func (k *Keys) read(r *reader) {
	r.object(keysShape, func(name string) {
		switch name {
		case "note":
			k.Note = r.text(0, 4000)
		case string(Vendor):
			k.Vendor.read(r)
		case string(Buyer):
			k.Buyer.read(r)
		}
	})
}

func (k *KeyInfo) read(r *reader) {
	r.object(keyShape, func(name string) {
		if name == "public_key" {
			k.PublicKey = r.text(1, 120)
		} else {
			k.Fingerprint = r.hash()
		}
	})
}
