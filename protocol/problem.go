package protocol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A Kind is a class of failure that survives the wire. Test for one with
// errors.Is(err, protocol.NotFound).
type Kind string

// The kinds of problem. docs/protocol.md says when each arises.
const (
	Malformed        Kind = "malformed"
	WrongType        Kind = "wrong-type"
	BadSignature     Kind = "bad-signature"
	TooLarge         Kind = "too-large"
	Expired          Kind = "expired"
	Mismatch         Kind = "mismatch" // two things that must agree do not
	NotFound         Kind = "not-found"
	Unauthorized     Kind = "unauthorized" // a token is missing or no good
	PaymentRequired  Kind = "payment-required"
	OverBudget       Kind = "over-budget" // the caller's own
	PriceChanged     Kind = "price-changed"
	DealEnded        Kind = "deal-ended"
	Forbidden        Kind = "forbidden"
	Conflict         Kind = "conflict"
	Replay           Kind = "replay" // this very message has come before
	InvalidParams    Kind = "invalid-params"
	EnvelopeMismatch Kind = "envelope-mismatch"
	Limit            Kind = "limit"
	Unreachable      Kind = "unreachable"
	Unavailable      Kind = "unavailable"
	ToolFailed       Kind = "tool-failed"
	Timeout          Kind = "timeout"
	Cancelled        Kind = "cancelled"
	OutcomeUnknown   Kind = "outcome-unknown"
	ResultGone       Kind = "result-gone"
	Internal         Kind = "internal"
)

var kinds = map[Kind]struct {
	status int
	title  string
}{
	Malformed:        {400, "Malformed input"},
	WrongType:        {400, "Wrong type or version"},
	BadSignature:     {400, "Bad signature"},
	TooLarge:         {413, "Too large"},
	Expired:          {400, "Expired"},
	Mismatch:         {400, "Mismatch"},
	NotFound:         {404, "Not found"},
	Unauthorized:     {401, "Unauthorized"},
	PaymentRequired:  {402, "Payment Required"},
	OverBudget:       {403, "Over budget"},
	PriceChanged:     {409, "Price changed"},
	DealEnded:        {409, "Deal ended"},
	Forbidden:        {403, "Forbidden"},
	Conflict:         {409, "Conflict"},
	Replay:           {409, "Replay"},
	InvalidParams:    {400, "Invalid parameters"},
	EnvelopeMismatch: {400, "Request does not match its envelope"},
	Limit:            {429, "Limit reached"},
	Unreachable:      {502, "Unreachable"},
	Unavailable:      {503, "Unavailable"},
	ToolFailed:       {502, "Tool failed"},
	Timeout:          {504, "Timed out"},
	Cancelled:        {499, "Cancelled"},
	OutcomeUnknown:   {502, "Outcome unknown"},
	ResultGone:       {410, "Result gone"},
	Internal:         {500, "Internal error"},
}

const typePrefix = "urn:ahp:problem:"

// IsKnown reports whether k is one of the kinds above.
func (k Kind) IsKnown() bool { return kinds[k].status != 0 }

func (k Kind) Error() string { return string(k) }

// Errorf returns a problem of this kind. As with fmt.Errorf, %w keeps a cause,
// though only the text crosses the wire.
func (k Kind) Errorf(format string, args ...any) *Problem {
	err := fmt.Errorf(format, args...)
	return &Problem{
		Type:   typePrefix + string(k),
		Title:  kinds[k].title,
		Status: kinds[k].status,
		Detail: detail(err),
		cause:  err,
	}
}

// detail returns the text of err as valid UTF-8, without which it has no JSON.
func detail(err error) string { return strings.ToValidUTF8(err.Error(), "\uFFFD") }

// A Problem is an error in the form of RFC 9457.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title,omitempty"`
	Status int    `json:"status,omitzero"`
	Detail string `json:"detail,omitempty"`

	Hint        string   `json:"hint,omitempty"`        // what to try
	Suggestions []string `json:"suggestions,omitempty"` // names close to one that was not found
	Limit       string   `json:"limit,omitempty"`       // the limit that was reached
	RetryAfter  int      `json:"retry_after,omitzero"`  // seconds
	CallID      string   `json:"call_id,omitempty"`     // that the node has made for a paid call with none, to send it again with

	cause error
}

// LimitReached returns the refusal for passing the named limit.
func LimitReached(limit string, retryAfter time.Duration, format string, args ...any) *Problem {
	wait := max(time.Second, retryAfter.Round(time.Second))
	if wait < retryAfter { // whoever waits as told must not be refused again
		wait += time.Second
	}
	p := Limit.Errorf(format, args...).WithHint("try again in %v", wait)
	p.Limit, p.RetryAfter = limit, int(wait/time.Second)
	return p
}

// ProblemOf returns err as a problem: the whole text of err, with the kind and
// hint of the first problem in its chain. It returns nil for nil.
func ProblemOf(err error) *Problem {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*Problem](err); ok {
		p := *inner
		p.Detail = detail(err)
		return &p
	}
	if kind, ok := errors.AsType[Kind](err); ok {
		return kind.Errorf("%w", err)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout.Errorf("%w", err)
	case errors.Is(err, context.Canceled):
		return Cancelled.Errorf("%w", err)
	}
	return Internal.Errorf("%w", err)
}

// Kind returns the problem's kind, which may be one that this node lacks.
func (p *Problem) Kind() Kind { return Kind(strings.TrimPrefix(p.Type, typePrefix)) }

// WithHint sets the hint and returns p.
func (p *Problem) WithHint(format string, args ...any) *Problem {
	p.Hint = fmt.Sprintf(format, args...)
	return p
}

// FromPeer returns a copy of a peer's problem that is fit to show: its texts
// are bounded and printable, and its hint is ours, since a hint reads as this
// node's advice.
func (p *Problem) FromPeer() *Problem {
	kind := cmp.Or(Kind(Printable(string(p.Kind()), 64)), Internal)
	clean := kind.Errorf("%s", Printable(p.Error(), 1000))
	clean.Status = cmp.Or(clean.Status, kinds[Internal].status) // for a kind that this node lacks
	if kind == Limit {
		wait := time.Duration(min(max(p.RetryAfter, 0), 86400)) * time.Second
		clean = LimitReached(Printable(p.Limit, 64), wait, "%s", clean.Detail)
	}
	for _, name := range p.Suggestions[:min(len(p.Suggestions), 5)] {
		clean.Suggestions = append(clean.Suggestions, Printable(name, 128))
	}
	return clean
}

func (p *Problem) Error() string {
	if p.Detail == "" {
		return string(p.Kind())
	}
	return p.Detail
}

// Is reports whether target is the problem's kind.
func (p *Problem) Is(target error) bool { return target == error(p.Kind()) }

func (p *Problem) Unwrap() error { return p.cause }
