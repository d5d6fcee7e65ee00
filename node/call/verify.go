package call

import (
	"cmp"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// verify checks a provider's papers against what was really sent and received.
// If they hold, it returns the result, and with it the tool's failure if any.
func (e *errand) verify(to target, envelope *ahp.Envelope, requestHash protocol.Hash, got *download, done *Outcome) (*Result, error) {
	if e.byURL() {
		return e.verifyWeb(to, envelope, requestHash, got, done)
	}
	receipt, settlement, err := ahp.OpenPapers(done.Receipt, done.Settlement)
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is refused: %w", envelope.Provider.Short(), err)
	}
	sent := paramsSize(e.params)
	if e.body != nil {
		sent += e.body.size
	}
	if e.unaffordable != nil {
		to.Ceiling = 0 // it went in hope of a free quota
	}
	gone := isGone(envelope, got, done)
	inBytes := receipt.Usage.Unit == ""

	fault := checkParties(envelope, receipt, settlement)
	if fault == "" && to.passage != nil {
		fault = to.passage.checkSettlement(settlement)
	}
	switch {
	case fault != "":
	// Of a paid call that broke off, each side may have had more than the other.
	case receipt.Error == protocol.Cancelled && (to.Ceiling > 0 || to.Deal != "") && done.Problem != nil:
	// A once-only call may come again with its parameters spaced otherwise.
	case e.body != nil && !e.body.done || receipt.RequestHash != requestHash || inBytes && receipt.Usage.In != sent && !envelope.Once:
		fault = faultOfRequest
	case !gone && (receipt.ResponseHash != sum(got.hash) || inBytes && receipt.Usage.Out != got.size):
		fault = faultOfResult
	}
	return conclude(to, envelope, got, done, receipt, settlement, fault)
}

// checkParties reports what keeps papers from being those of the envelope's call.
func checkParties(envelope *ahp.Envelope, receipt *ahp.Receipt, settlement *ahp.Settlement) (fault string) {
	switch {
	case receipt.Provider != envelope.Provider || settlement.Gateway != cmp.Or(envelope.Gateway, envelope.Provider):
		return "is signed by someone else"
	case receipt.Consumer != envelope.Consumer || settlement.ID != envelope.CallID() || receipt.Tool != envelope.Tool || receipt.Model != envelope.Model:
		return "is for another call"
	case receipt.Salt == "":
		return "has an id that is not its own"
	}
	return ""
}

const (
	faultOfRequest = "does not match the request that was sent"
	faultOfResult  = "does not match the bytes that were received"
)

// isGone reports whether the papers are those of an earlier run, whose result was not kept.
func isGone(envelope *ahp.Envelope, got *download, done *Outcome) bool {
	return done.Problem != nil && done.Problem.Kind() == protocol.ResultGone && (envelope.Once || envelope.Rail != "") && got.size == 0
}

// conclude makes the checks that every carrier's papers get, unless there is a fault already.
func conclude(to target, envelope *ahp.Envelope, got *download, done *Outcome, receipt *ahp.Receipt, settlement *ahp.Settlement, fault string) (*Result, error) {
	var failure protocol.Kind
	if done.Problem != nil {
		failure = done.Problem.Kind()
	}
	switch {
	case fault != "":
	case !isGone(envelope, got, done) && receipt.Error != failure:
		fault = "disagrees with the answer on whether the tool failed"
	default:
		fault = checkCharge(to, receipt)
	}
	if fault != "" {
		return nil, protocol.Mismatch.Errorf("the receipt of %s %s", envelope.Provider.Short(), fault)
	} else if done.Problem != nil {
		return got.result(receipt, settlement), done.Problem
	}
	return got.result(receipt, settlement), nil
}
