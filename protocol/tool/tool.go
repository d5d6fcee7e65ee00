// Package tool says what a tool is: a description, an audience, and a Handler
// that answers calls, shaped like net/http's.
package tool

import (
	"time"

	"github.com/souk/souk/protocol"
)

// DefaultTimeout is how long a call may run when its tool does not say.
const DefaultTimeout = 5 * time.Minute

// MaxTimeout is the longest Timeout that a tool may have.
const MaxTimeout = 24 * time.Hour

// A Tool is something that a node shares. Only Name and Handler are required,
// and in an open network one of Public and To.
type Tool struct {
	Name  string // see CheckName
	About string // what it does, in the words that people will search for
	Type  string // a category, such as "translation"

	// Model is set if the tool is a model that takes requests of the OpenAI API. It
	// names the model in the tool's receipts.
	Model string

	// Params is a JSON Schema. A call whose parameters break it is refused
	// before Handler runs. Result describes the result, and is not enforced.
	Params, Result string

	// Safe says that running a call twice does no harm, so that a caller may
	// send it again when it does not know whether the first one ran.
	Safe bool

	Pricing Pricing

	// With neither of these, the tool is for the members of a private network.
	Public bool           // for everyone who can reach the node
	To     []protocol.Key // for just these keys; nobody else learns of it

	Concurrency int           // calls that run at once, while others wait; 0 is no limit
	Timeout     time.Duration // for one call; 0 is DefaultTimeout

	// Device is the DID of the hub's device that gets the tool's calls, if one does. A task
	// that waits runs only if this is still what it was when the task came.
	Device string

	Handler Handler
}
