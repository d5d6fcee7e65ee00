package msg

import (
	"time"

	"github.com/souk/souk/protocol"
)

// Window is how far a message's time may be from its receiver's clock, either way.
const Window = 5 * time.Minute

// Created returns CreatedAt as a time.
func (b *Body) Created() time.Time { return time.UnixMilli(b.CreatedAt) }

// Fresh refuses a message that is outside the Window, or whose ExpiresIn has passed.
func (b *Body) Fresh(now time.Time) error {
	const layout = "2006-01-02 15:04:05 UTC"
	made, here := b.Created().UTC(), now.UTC()
	switch age := now.Sub(made); {
	case age.Abs() > Window:
		return protocol.Expired.Errorf("the message is dated %s, and the receiver's clock says %s: they may differ by %v at most",
			made.Format(layout), here.Format(layout), Window).WithHint("set the clock; created_at is in milliseconds")
	case b.ExpiresIn > 0 && age.Seconds() > float64(b.ExpiresIn):
		return protocol.Expired.Errorf("the message was good for %d s from %s, and the receiver's clock says %s",
			b.ExpiresIn, made.Format(layout), here.Format(layout))
	}
	return nil
}

// Accept is Open and Fresh, for a message that has just arrived and must be for self.
func Accept(raw []byte, self DID, now time.Time) (*Message, error) {
	m, err := Open(raw)
	if err != nil {
		return nil, err
	} else if m.Recipient != self.Address() {
		return nil, protocol.Mismatch.Errorf("the message is for %s, not for %s", m.Recipient, self)
	} else if err := m.Fresh(now); err != nil {
		return nil, err
	}
	return m, nil
}
