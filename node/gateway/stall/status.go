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
	Problem    string       `json:"problem,omitempty"` // why it is not registered
}
