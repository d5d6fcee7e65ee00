package stall

import (
	"time"

	"github.com/souk/souk/protocol"
)

// A Status is how the node's registration with one gateway stands.
type Status struct {
	Place      string       `json:"place"`            // as it was given: a key or a URL
	Gateway    protocol.Key `json:"gateway,omitzero"` // zero until one that is given by URL has answered
	Registered bool         `json:"registered"`
	Since      time.Time    `json:"since"`             // when Registered last changed
	Tools      []string     `json:"tools,omitempty"`   // that are listed there
	Fee        string       `json:"fee,omitempty"`     // the gateway's, such as 2%
	Problem    string       `json:"problem,omitempty"` // why it is not registered, or a tool is left out; none until the first answer
}

// Statuses returns how each registration stands, in the order in which they were given. r may be nil.
func (r *Row) Statuses() (all []Status) {
	if r != nil {
		for _, s := range r.stalls {
			all = append(all, s.report(func(*Status) {}))
		}
	}
	return all
}

// report changes the status, and returns it as it was.
func (s *stall) report(change func(*Status)) (was Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was = s.status
	if change(&s.status); s.status.Registered != was.Registered {
		s.status.Since = time.Now()
	}
	return was
}
