package call

import (
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// MaxID is the length of the longest call id, in bytes.
const MaxID = 256

// A Request is a call to make. Only Tool is required.
type Request struct {
	// Tool is a name, or the URL of a tool on an AHP server.
	Tool string

	// Provider is who is to serve the call. Without one, the call goes to a member
	// or a trusted key, or with Anyone to a stranger too.
	Provider protocol.Key
	Anyone   bool

	// Check, if set, can refuse the tool as its chosen provider lists it, before any is sent
	// the call. It is not asked about a URL.
	Check func(ahp.Capability) error

	// Params is the parameters: JSON text in a []byte, which the tool gets byte
	// for byte, or any value that encodes as a JSON object.
	Params any

	// The body is Data, or is streamed from Body. With both nil there is none.
	// If the call ends early, one Read of Body may still be under way.
	Data        []byte
	Body        io.Reader
	BodySize    int64 // of Body, if it is known: some HTTP services need it
	ContentType string

	// Output takes the result as it arrives, and so before its receipt has been
	// checked: trust it only if the call returns no error. Without an Output the
	// result is returned whole, up to tool.MaxBuffered bytes. If Output has a method
	// SetContentType(string) or SetFreshness(tool.Freshness), that is called first.
	// If the call ends early, one Write may still be under way.
	Output io.Writer

	// MaxBytes bounds the result, and MaxTokens that of a tool that is metered in tokens. A
	// metered call's ceiling is lower for it. 0 is no bound.
	MaxBytes, MaxTokens int64

	// MaxCost, if set, refuses the call unsent if its ceiling is higher. It holds a call to
	// what Quote said, and is not for a task or a call by URL.
	MaxCost *protocol.Amount

	// Progress, if set, is told how far the tool says it has come. The call waits for it.
	Progress func(tool.Progress)

	// ID makes the call once-only. For 24 hours, a call with the same ID and
	// request gets the first one's outcome, and does not run again.
	ID string

	// Via is a gateway to send the call through, by its key or its URL. It holds the payment,
	// and sees the envelope but neither the request nor the result.
	Via string
	// Rail is how the gateway is paid: "balance", which is the default, or "cashu" or "l402"
	// for a payment that goes with the call.
	Rail string
	// Unlinked makes the call under a throwaway key. Via must be a URL, and any payment is ecash.
	Unlinked bool

	// Tender is only for Serve. With none, the caller's balance pays.
	Tender *Tender

	// Carrier, if set, takes the call to its provider in place of the node's own streams.
	Carrier Carrier
	// Stored says that Carrier has the provider store the call, so that it may be left and taken up
	// again under its ID. The node has no time limit for it, and remembers it until Release.
	Stored bool
	// UnderDeal refuses the call unless a deal sets its price. It is for one that was planned under a deal.
	UnderDeal bool
	// Bare says that a Plan chose the Provider for a bare name, which stays with it once it has answered.
	Bare bool
}

// A Result is an answered call. Its receipt and settlement have been checked
// against the bytes sent and received, and are in the ledger.
type Result struct {
	Data        []byte // nil if the request had an Output
	ContentType string
	Freshness   tool.Freshness
	Receipt     *ahp.Receipt
	Settlement  *ahp.Settlement // nil if an AHP server gave none
	Unlinked    bool            // the call went under a throwaway key, and citing its receipt would link it
}

// check reports what is wrong with a request, and returns its parameters as JSON.
func (r *Request) check() (params []byte, err error) {
	if err := tool.CheckName(r.Tool); err != nil && !ahp.IsAddress(r.Tool) {
		return nil, err
	}
	switch {
	case r.Data != nil && r.Body != nil:
		return nil, protocol.Malformed.Errorf("a call has Data or a Body, not both")
	case r.BodySize < 0 || r.BodySize > 0 && r.Body == nil:
		return nil, protocol.Malformed.Errorf("BodySize is the number of bytes in a Body")
	case r.BodySize > MaxBody:
		return nil, errBodyTooLarge()
	case min(r.MaxBytes, r.MaxTokens) < 0 || max(r.MaxBytes, r.MaxTokens) > protocol.MaxInteger:
		return nil, protocol.Malformed.Errorf("a bound on the result is from 0 to %d", int64(protocol.MaxInteger))
	case r.Stored && (r.Carrier == nil || r.ID == ""), r.Carrier != nil && ahp.IsAddress(r.Tool):
		return nil, protocol.Malformed.Errorf("a stored call has a carrier and an id, and a call by URL has no carrier")
	case r.MaxCost != nil && ahp.IsAddress(r.Tool):
		return nil, errMaxCost()
	case len(r.ID) > MaxID:
		return nil, protocol.TooLarge.Errorf("a call's id is at most %d bytes", MaxID)
	case len(r.ContentType) > ahp.MaxContentType || strings.ContainsFunc(r.ContentType, protocol.IsControl):
		return nil, protocol.Malformed.Errorf("%.60q is not a content type", r.ContentType)
	}
	switch given := r.Params.(type) {
	case nil:
	case []byte:
		params = given
	case jsontext.Value:
		params = given
	default:
		if params, err = json.Marshal(given, json.Deterministic(true)); err != nil {
			return nil, protocol.InvalidParams.Errorf("encode the parameters: %v", err)
		}
	}
	return params, nil
}

func errMaxCost() error { return protocol.Malformed.Errorf("a task or a call by URL has no MaxCost") }

// Encode reports what is wrong with a request that is to be stored, and returns its parameters as JSON.
func (r *Request) Encode() (params []byte, err error) {
	if r.MaxCost != nil {
		return nil, errMaxCost()
	}
	return r.check()
}
