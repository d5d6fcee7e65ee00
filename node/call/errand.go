package call

import (
	"cmp"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// An errand is one call, on the consumer's side.
type errand struct {
	*Request
	agent   *access.Agent // nil if the call is the operator's
	address ahp.Address   // zero unless the tool is given by URL
	params  []byte
	body    *upload        // nil if there is none
	once    *onceOnly      // nil unless the call has an id or a price
	passed  []protocol.Key // providers that were tried in vain
	doubted protocol.Key   // the provider that may have run the call unanswered
	trial   bool           // the usual provider keeps its place, whoever answers

	route *route    // nil unless the call goes through a gateway
	gate  *via.Gate // the link to that, once there is one

	topUps       int
	unaffordable error             // why the call went with no payment, in hope of a free quota
	dealEnded    *protocol.Problem // the provider's word that the call's deal is over
}

func (p *Path) newErrand(agent *access.Agent, r *Request) (e *errand, err error) {
	e = &errand{Request: r, agent: agent, body: newUpload(r)}
	if e.params, err = r.check(); err == nil && ahp.IsAddress(r.Tool) {
		e.address, e.params, err = addressOf(r, e.params)
	}
	if err == nil {
		e.route, err = routeOf(r)
	}
	return e, cmp.Or(err, p.checkGrants(e))
}

func (e *errand) byURL() bool { return e.address.Origin != "" }

// setsUsual reports whether the provider that answers becomes the name's usual one.
func (e *errand) setsUsual() bool { return e.Bare || e.Provider.IsZero() && !e.trial }

func (e *errand) leaveGate() {
	if e.gate != nil {
		e.gate.Leave()
	}
}

// A target is where a call goes.
type target struct {
	Provider protocol.Key   `json:"provider"`
	Tool     string         `json:"tool"` // as the provider spells it
	Model    string         `json:"model,omitempty"`
	Key      ahp.EncryptKey `json:"key,omitzero"`
	Private  bool           `json:"private,omitzero"`
	Public   bool           `json:"public,omitzero"` // by a gateway's listing
	Safe     bool           `json:"safe,omitzero"`
	Timeout  int64          `json:"timeout,omitzero"`  // seconds
	Network  string         `json:"network,omitempty"` // that the node was in when it chose

	Pricing tool.Pricing    `json:"pricing,omitzero"`
	Ceiling protocol.Amount `json:"ceiling,omitzero"` // of this call; 0 if it is free
	Deal    string          `json:"deal,omitempty"`   // that sets the Pricing
	Line    string          `json:"line,omitempty"`   // of that deal

	Gateway *route `json:"gateway,omitzero"`

	site    *site    // of a call by URL
	passage *passage // of one through a gateway
}

func targetOf(l discovery.Listing) target {
	return target{
		Provider: l.Provider, Tool: l.Name, Model: l.Model, Key: l.EncryptKey,
		Private: l.Private, Safe: l.Safe, Timeout: l.Timeout, Pricing: l.Pricing,
	}
}

// patience is how long a provider has: to wait for a slot, to run, and some more.
func (t target) patience() time.Duration {
	seconds := min(cmp.Or(t.Timeout, int64(tool.DefaultTimeout/time.Second)), int64(tool.MaxTimeout/time.Second))
	return 2*time.Duration(seconds)*time.Second + 30*time.Second
}
