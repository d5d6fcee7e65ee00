package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// How a call to a URL is paid for (AHP 6).

// An exchange is what a call to a site sends and hears besides its request and result.
type exchange struct {
	request *Request
	purse   *pay.Purse

	// Of the last response:
	status int
	fields []http.Header // its header, and any trailer
	body   []byte        // of a refusal
}

// attemptWeb sends a call to its site, and sends it again with a payment if that is all
// that it lacks. A URL is one place, and its server need not honour an id, so that is all.
func (p *Path) attemptWeb(ctx context.Context, e *errand, to target) (_ *Result, again bool, _ error) {
	// Only a receipt proves whose server it is, and that comes after the payment.
	call := pay.Payable{Call: ahp.NewNonce(), Again: e.ID != "", Provider: to.Provider, Scopes: p.scopesOf(e, protocol.Key{})}
	if call.Again {
		if err := p.commit(e, to, &ahp.Envelope{Nonce: call.Call}); err != nil {
			return nil, false, err
		}
		call.Call = e.once.memo.Value.Nonce
	}
	purse, err := p.Wallet.Purse(ctx, call)
	if err != nil {
		return nil, false, err
	}
	defer purse.Close()
	s := *to.site
	s.exchange, to.site = &exchange{request: e.Request, purse: purse}, &s

	result, err := p.sendWeb(ctx, e, to)
	if s.status == http.StatusPaymentRequired && result == nil && !purse.HasPaid() {
		result, err = p.payWeb(ctx, e, to)
	}
	switch {
	case result != nil || !purse.HasPaid():
		if result == nil && (NeverStarted(err) || s.status == http.StatusPaymentRequired) {
			e.unbind()
		}
	case s.status == http.StatusPaymentRequired && errors.Is(err, protocol.PaymentRequired):
		err = protocol.Conflict.Errorf("%s has been paid for this call, and is not paid again: %v", s.origin, err)
	case ctx.Err() == nil:
		if err = fmt.Errorf("the call was paid for, and then: %w", err); e.ID == "" && purse.GoesByProof() {
			p.makeID(e, call.Call)
			e.once.memo = &memo[sent]{Value: sent{Nonce: call.Call, Target: to}}
		}
	}
	return result, false, err
}

// sendWeb sends the call once, and books whatever paid for it.
func (p *Path) sendWeb(ctx context.Context, e *errand, to target) (*Result, error) {
	x := to.site.exchange
	x.status, x.fields, x.body = 0, nil, nil
	result, _, err := p.send(ctx, e, to, to.site)
	ending := pay.Ending{Fields: x.fields, Refused: result == nil && (x.status == http.StatusPaymentRequired || x.status/100 != 2 && NeverStarted(err))}
	if result != nil {
		ending.Receipt = result.Receipt
	} else if e.ID == "" && errors.Is(err, protocol.OutcomeUnknown) {
		x.purse.KeepProof()
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if err := x.purse.End(ctx, ending); err != nil {
		p.Log.Info("the cost of a call is not known yet", "server", to.site.origin, "error", err)
	}
	return result, err
}

// payWeb answers the 402 that a call has just got.
func (p *Path) payWeb(ctx context.Context, e *errand, to target) (*Result, error) {
	s := to.site
	var body ahp.Demand
	var err error
	if protocol.Decode(s.body, &struct{}{}) == nil { // any other body is only words
		err = protocol.Decode(s.body, &body)
	}
	var demand *pay.Demand
	if err == nil {
		demand, err = p.Wallet.ReadDemand(s.fields[0], body)
	}
	if err != nil {
		return nil, fmt.Errorf("the 402 of %s is not paid: %w", s.origin, err)
	}
	var changeAt string
	if body.Change != "" {
		if changeAt, err = s.locate(body.Change); err != nil {
			return nil, err
		}
	}
	for {
		if !e.body.canResend() {
			return nil, protocol.PaymentRequired.Errorf("the call costs up to %v sat, and nothing is paid, since its body cannot be read again", demand.Ceiling).
				WithHint("a paid call to a URL can stream a body of up to %d MiB", maxResend>>20)
		}
		if err := s.purse.Pay(ctx, demand, changeAt); err != nil {
			return nil, err
		}
		// Other calls may have used up the balance meanwhile, which leaves the rails.
		if result, err := p.sendWeb(ctx, e, to); !errors.Is(err, protocol.PaymentRequired) || s.purse.HasPaid() || !demand.HasWays() {
			return result, err
		}
	}
}

// present adds to a request its bounds, what pays for it, and whose it is.
func (s *site) present(h http.Header) {
	for field, bound := range map[string]int64{ahp.HeaderMaxBytes: s.request.MaxBytes, ahp.HeaderMaxTokens: s.request.MaxTokens} {
		if bound > 0 {
			h.Set(field, strconv.FormatInt(bound, 10))
		}
	}
	s.purse.Present(h)
	s.authorize(h)
}

func (s *site) authorize(h http.Header) {
	if s.token.Bearer != "" && h.Get("Authorization") != "" {
		h.Set(ahp.HeaderToken, s.token.Bearer)
	} else if s.token.Bearer != "" {
		h.Set("Authorization", "Bearer "+s.token.Bearer)
	}
}

// fetchChange asks a site for the change of a proof.
func (w *web) fetchChange(ctx context.Context, url string, h http.Header) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	answer, _, err := w.roundTrip(ctx, url, h, nil)
	return answer, err
}

// quoteWeb asks a site what a call would cost (AHP 6.4). It tells its size, and nothing else of it.
func (p *Path) quoteWeb(ctx context.Context, to target, r *Request) (*Quote, error) {
	params, _ := r.check() // the preview has checked both
	address, params, _ := addressOf(r, params)
	var envelope ahp.Envelope
	r.bound(&envelope, params, to.Pricing)
	query := url.Values{"tool": {address.Path}}
	for name, bound := range map[string]int64{"max_bytes": r.MaxBytes, "max_tokens": r.MaxTokens, "max_out": cmp.Or(r.MaxTokens, r.MaxBytes)} {
		if bound > 0 {
			query.Set(name, strconv.FormatInt(bound, 10))
		}
	}
	if r.Body == nil || r.BodySize > 0 {
		query.Set("max_in", strconv.FormatInt(envelope.MaxIn, 10))
	}
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	var said ahp.Quote
	quote := &Quote{Provider: to.Provider, Tool: to.Tool}
	err := to.site.fetch(ctx, ahp.QuotePath+"?"+query.Encode(), nil, &said)
	if err == nil {
		quote.Pricing, quote.Ceiling, err = said.Read()
		quote.Pricing.Free = said.Free
	}
	if err = cmp.Or(err, quote.Pricing.Check()); err != nil {
		return nil, fmt.Errorf("get a quote from %s: %w", to.site.origin, err)
	}
	for _, rail := range said.Rails[:min(len(said.Rails), 16)] {
		quote.Rails = append(quote.Rails, protocol.Printable(rail, 64))
	}
	return quote, nil
}
