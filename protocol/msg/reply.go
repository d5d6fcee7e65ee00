package msg

import (
	"crypto/rand"
	"strings"

	"github.com/souk/souk/protocol"
)

// The types of message that mean something to a node, besides those of tasks.
const (
	TypeAck       = "ack"   // Reply
	TypeError     = "error" // Refusal
	TypeChallenge = "challenge"
	TypeResponse  = "challenge_response" // the Challenge again

	TypeRegister  = "register"
	TypeHeartbeat = "heartbeat"
	TypeDiscover  = "discover"
	TypeQuery     = "query"
	TypePoll      = "poll"
	TypeTime      = "time"
)

// IsReserved reports whether messages of a type steer a node or a device, and so cannot be sent as plain mail.
func IsReserved(typ string) bool {
	switch typ {
	case TypeAck, TypeError, TypeChallenge, TypeResponse, TypeRegister, TypeHeartbeat, TypeDiscover, TypeQuery, TypePoll, TypeTime:
		return true
	}
	return strings.HasPrefix(typ, "task_")
}

// A Reply is the payload of an ack, and the start of that of every answer.
type Reply struct {
	ReplyTo string `json:"reply_to"` // the msg_id of the request
}

// A Refusal is the payload of an error, and of a task_reject.
type Refusal struct {
	ReplyTo string            `json:"reply_to"`
	Problem *protocol.Problem `json:"problem"`
}

// Err returns the problem, fit to show.
func (r Refusal) Err() *protocol.Problem {
	if r.Problem == nil {
		return protocol.Unavailable.Errorf("refused, with no reason given")
	}
	return r.Problem.FromPeer()
}

// A Challenge asks the holder of a DID to show that it is there now. It answers inside an
// envelope to the verifier, so it never signs bytes that another chose, and the answer is
// of no use elsewhere.
type Challenge struct {
	Nonce string `json:"nonce"`
}

// NewChallenge returns a random one.
func NewChallenge() Challenge { return Challenge{rand.Text()} }

// Check reports why m is not its sender's answer to the verifier's challenge.
func (c Challenge) Check(m *Message, verifier DID) error {
	var answer Challenge
	if err := m.Decode(&answer); err != nil {
		return err
	} else if m.Type != TypeResponse || m.Recipient != verifier.Address() || answer != c || c.Nonce == "" {
		return protocol.Unauthorized.Errorf("that is not the answer to this challenge")
	}
	return nil
}
