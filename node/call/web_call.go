package call

import (
	"context"
	"fmt"
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What differs for a call to a URL, where there is no envelope and the server may not be Souk.

// addressOf reads the URL that a request has for its tool, and moves its query to the parameters.
func addressOf(r *Request, params []byte) (ahp.Address, []byte, error) {
	a, err := ahp.ParseAddress(r.Tool)
	switch {
	case err != nil:
	case a.Path == "":
		err = protocol.Malformed.Errorf("%s names a server, and no tool", a.Origin).WithHint("%s/tools lists them", a.Origin)
	case a.Query != "" && len(params) > 0 && string(params) != "{}":
		err = protocol.Malformed.Errorf("give the parameters in the URL or beside it, not both")
	case a.Query != "":
		params, err = ahp.ParseQuery(a.Query, nil)
	}
	return a, params, err
}

// chooseSite learns whose server the call's URL is.
func (p *Path) chooseSite(ctx context.Context, e *errand) (target, error) {
	s, err := p.web.site(ctx, e.address.Origin)
	if err == nil {
		err = p.CheckCallee(s.principal)
	}
	switch {
	case err != nil:
		return target{}, err
	case !e.Provider.IsZero() && e.Provider != s.principal:
		return target{}, protocol.Mismatch.Errorf("%s is the server of %s, not of %s", s.origin, s.principal.Short(), e.Provider.Short())
	case e.agent != nil && s.principal == p.self && p.isForOthers(ahp.ToolName(e.address.Path)):
		// The node's own server would take the call as the operator's.
		return target{}, errNotOffered(p.self, ahp.ToolName(e.address.Path))
	case e.once != nil && e.once.memo != nil && e.once.memo.Value.Target.Provider != s.principal:
		return target{}, protocol.OutcomeUnknown.Errorf("%s has another key than when it first got this call", s.origin)
	}
	// Whom the tool is meant for is not known, so nothing of the call is published.
	return target{Provider: s.principal, Tool: ahp.ToolName(e.address.Path), Key: s.key, Private: true, site: s}, nil
}

// verifyWeb checks an AHP server's papers. The settlement may be missing, the
// caller unnamed, and the usage in any unit.
func (e *errand) verifyWeb(_ context.Context, to target, a *arrival) (*Result, error) {
	var settlement *ahp.Settlement
	receipt, err := ahp.OpenReceipt(a.Receipt)
	if err == nil && a.Settlement != nil {
		receipt, settlement, err = ahp.OpenPapers(a.Receipt, a.Settlement)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is refused: %w", e.address.Origin, err)
	}
	// A refusal has no room for what the tool wrote before it failed.
	withheld := a.Problem != nil && a.got.size == 0
	to.Pricing, to.Ceiling = to.site.purse.Terms()
	var fault string
	switch {
	case receipt.Provider != a.envelope.Provider:
		fault = "is signed by someone else"
	case !receipt.Consumer.IsZero() && receipt.Consumer != a.envelope.Consumer || ahp.ToolName(receipt.Tool) != ahp.ToolName(a.envelope.Tool):
		fault = "is for another call"
	case e.body != nil && !e.body.done || receipt.RequestHash != a.requestHash && receipt.RequestHash != e.plainHash(receipt.Tool):
		fault = faultOfRequest
	case !withheld && receipt.ResponseHash != sum(a.got.hash):
		fault = faultOfResult
	case to.Pricing.Unit() == tool.Bytes && (receipt.Usage.In > e.mostSent() || !withheld && receipt.Usage.Out > a.got.size):
		fault = "counts more bytes than were sent and received"
	}
	return a.conclude(to, receipt, settlement, fault)
}

// mostSent is the most bytes that a server can count in the request, whose parameters it may spell its own way.
func (e *errand) mostSent() int64 {
	query, _ := ahp.Query(e.params)
	size := max(paramsSize(e.params), int64(len(query)))
	if e.body != nil {
		size += e.body.size
	}
	return size
}

// plainHash is the request's hash as AHP 8 has it, where every parameter is text.
func (e *errand) plainHash(path string) protocol.Hash {
	query, err := ahp.PlainQuery(e.params)
	if err != nil || e.body != nil {
		return protocol.Hash{} // which no receipt has
	}
	return protocol.HashOf([]byte(strings.TrimSuffix(path+"?"+query, "?")))
}
