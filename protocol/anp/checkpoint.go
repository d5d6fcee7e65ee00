package anp

import (
	"errors"
	"fmt"

	"github.com/souk/souk/protocol"
)

// CheckpointType is the "type" of a checkpoint.
const CheckpointType = "souk-checkpoint"

// A Checkpoint is one side's word that a session's log had this head at this
// length. ANP's own signatures cover neither order nor session.
type Checkpoint struct {
	Session string       `json:"session"`
	Vendor  protocol.Key `json:"vendor"`
	Buyer   protocol.Key `json:"buyer"`
	Seq     int          `json:"seq"`
	Head    Hash         `json:"head"`
	By      protocol.Key `json:"by"`
}

// Checkpoint signs the chain as it stands. Never sign two histories under one
// session id, even one that the host gives out twice: that is proof of cheating.
func (c *Chain) Checkpoint(signer *protocol.Signer) (protocol.Signed, error) {
	return protocol.Sign(signer, &Checkpoint{c.Session, c.Vendor, c.Buyer, c.Seq, c.Head, signer.Key()})
}

// OpenCheckpoint returns a checkpoint that one of its two sides has signed.
func OpenCheckpoint(raw []byte) (*Checkpoint, error) {
	var c Checkpoint
	if _, err := protocol.Open(raw, &c); err != nil {
		return nil, err
	}
	return &c, nil
}

// Matches reports whether the checkpoint is of the chain as it stands.
func (c *Checkpoint) Matches(chain *Chain) bool {
	return *c == Checkpoint{chain.Session, chain.Vendor, chain.Buyer, chain.Seq, chain.Head, c.By}
}

// Side returns who signed.
func (c *Checkpoint) Side() Actor {
	if c.By == c.Vendor {
		return Vendor
	}
	return Buyer
}

// Format implements protocol.Statement.
func (*Checkpoint) Format() protocol.Format {
	return protocol.Format{Type: CheckpointType, MaxSize: 2048}
}

// Author implements protocol.Statement.
func (c *Checkpoint) Author() protocol.Key { return c.By }

// Check implements protocol.Statement.
func (c *Checkpoint) Check() error {
	switch {
	case c.Vendor.IsZero() || c.Buyer.IsZero() || c.Vendor == c.Buyer:
		return errors.New("it needs a vendor and a buyer, with different keys")
	case c.By != c.Vendor && c.By != c.Buyer:
		return errors.New("it is by neither side")
	case c.Seq < 1 || c.Head.IsZero():
		return errors.New("it needs a seq and a head")
	}
	return CheckSessionID(c.Session)
}

// A Conflict is proof that a side signed two histories of one session.
type Conflict struct {
	Session string
	Seq     int
	Side    Actor
	By      protocol.Key
}

func (c *Conflict) Error() string {
	return fmt.Sprintf("the %s, %s, cheated: it signed two different histories of session %s up to event %d", c.Side.Word(), c.By, c.Session, c.Seq)
}

func (c *Conflict) Unwrap() error { return protocol.Conflict }

// FindConflict returns the proof among opened checkpoints, or nil. Two that
// differ but are by different sides do not show which one lied.
func FindConflict(checkpoints ...*Checkpoint) *Conflict {
	heads := map[Checkpoint]Hash{}
	for _, c := range checkpoints {
		place := *c
		place.Head = Hash{}
		if head, ok := heads[place]; ok && head != c.Head {
			return &Conflict{c.Session, c.Seq, c.Side(), c.By}
		}
		heads[place] = c.Head
	}
	return nil
}
