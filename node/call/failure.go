package call

import (
	"errors"

	"github.com/souk/souk/protocol"
)

// What a failed attempt means to its consumer.

// NeverStarted reports whether a provider's error means that the tool did not run.
func NeverStarted(err error) bool {
	if _, unsent := errors.AsType[*unsentError](err); unsent {
		return true
	}
	switch protocol.ProblemOf(err).Kind() {
	case protocol.Unreachable, protocol.Unavailable, protocol.NotFound, protocol.Limit, protocol.InvalidParams,
		protocol.PaymentRequired, protocol.PriceChanged, protocol.DealEnded:
		_, local := errors.AsType[*localError](err)
		return !local
	}
	return false
}

// mayRetry reports whether a failed attempt leaves the call free to be sent
// again, and notes where it must not go.
func (e *errand) mayRetry(to target, err error) bool {
	switch _, local := errors.AsType[*localError](err); {
	case local:
	case NeverStarted(err):
		e.passed = append(e.passed, to.Provider)
		return e.unbind() && !errors.Is(err, protocol.InvalidParams) && to.Deal == "" // another would charge its own price
	case errors.Is(err, protocol.OutcomeUnknown):
		// The way may have gone stale, so the same provider gets a second chance.
		second := e.doubted == to.Provider
		if e.doubted = to.Provider; second {
			e.passed = append(e.passed, to.Provider)
		}
		if e.once != nil {
			e.once.settled = true
			return !second
		}
		return to.Safe
	}
	return false
}

// tellsOfProvider reports whether how an attempt went should count for or against its provider.
func (e *errand) tellsOfProvider(result *Result, err error) bool {
	switch _, local := errors.AsType[*localError](err); {
	case e.route.isUnlinked():
		return false
	case result == nil && (e.byURL() || e.route != nil): // a server may claim any key, and a gateway may be at fault
		return false
	case e.Stored && !errors.Is(err, protocol.Mismatch): // how long it took says nothing
		return false
	case err == nil:
		return true
	default: // unless it was the caller's doing, or a fair refusal
		return !local && !NeverStarted(err) && !errors.Is(err, protocol.Conflict) && !errors.Is(err, protocol.ResultGone)
	}
}

func errStopped() error {
	return protocol.OutcomeUnknown.Errorf("this node stopped before the call ended")
}

func onceHint(once bool) string {
	if once {
		return "send it again later, with the same id"
	}
	return "a call with an id (--id) can be sent again without running twice"
}
