package call

import (
	"cmp"
	"context"
	"fmt"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// verifyPeer checks the papers of a provider that is a node.
func (e *errand) verifyPeer(_ context.Context, to target, a *arrival) (*Result, error) {
	receipt, settlement, err := ahp.OpenPapers(a.Receipt, a.Settlement)
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is refused: %w", a.envelope.Provider.Short(), err)
	}
	sent := paramsSize(e.params)
	if e.body != nil {
		sent += e.body.size
	}
	if e.unaffordable != nil {
		to.Ceiling = 0 // it went in hope of a free quota
	}
	inBytes := receipt.Usage.Unit == ""

	fault := checkParties(a.envelope, receipt, settlement)
	switch {
	case fault != "":
	// Of a paid call that broke off, each side may have had more than the other.
	case receipt.Error == protocol.Cancelled && (to.Ceiling > 0 || to.Deal != "") && a.Problem != nil:
	// A once-only call may come again with its parameters spaced otherwise.
	case e.body != nil && !e.body.done || receipt.RequestHash != a.requestHash || inBytes && receipt.Usage.In != sent && !a.envelope.Once:
		fault = faultOfRequest
	case !a.isGone() && (receipt.ResponseHash != sum(a.got.hash) || inBytes && receipt.Usage.Out != a.got.size):
		fault = faultOfResult
	}
	return a.conclude(to, receipt, settlement, fault)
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
func (a *arrival) isGone() bool {
	return a.Problem != nil && a.Problem.Kind() == protocol.ResultGone && (a.envelope.Once || a.envelope.Rail != "") && a.got.size == 0
}

// conclude makes the checks that every carrier's papers get, unless there is a fault already.
func (a *arrival) conclude(to target, receipt *ahp.Receipt, settlement *ahp.Settlement, fault string) (*Result, error) {
	var failure protocol.Kind
	if a.Problem != nil {
		failure = a.Problem.Kind()
	}
	switch {
	case fault != "":
	case !a.isGone() && receipt.Error != failure:
		fault = "disagrees with the answer on whether the tool failed"
	default:
		fault = checkCharge(to, receipt)
	}
	if fault != "" {
		return nil, a.mismatch(fault)
	} else if a.Problem != nil {
		return a.got.result(receipt, settlement), a.Problem
	}
	return a.got.result(receipt, settlement), nil
}

func (a *arrival) mismatch(fault string) error {
	return protocol.Mismatch.Errorf("the receipt of %s %s", a.envelope.Provider.Short(), fault)
}
