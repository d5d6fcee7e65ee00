package ahpserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/souk/souk/internal/front/hypercall"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// railTimeout is how long a request that is no call waits for a mint or a Lightning node.
const railTimeout = 20 * time.Second

// readTender learns how the request would pay.
func (v *visit) readTender() (err error) {
	v.tender = call.Tender{Ceiling: protocol.MaxAmount, Address: v.address()}
	if given := v.r.Header.Values(ahp.HeaderCeiling); len(given) > 1 {
		return protocol.Malformed.Errorf("give one %s", ahp.HeaderCeiling)
	} else if given != nil {
		if v.tender.Ceiling, err = protocol.ParseAmount(given[0], unit); err != nil {
			return fmt.Errorf("%s: %w", ahp.HeaderCeiling, err)
		}
	}
	if v.tender.Rail, v.tender.Proof = v.Node.Wallet().ProofIn(v.r.Header); v.tender.Rail == nil {
		return nil
	}
	leave, err := v.proofs.Enter(v.address())
	if err == nil {
		leave() // the limits on calls say how many may run
	}
	return err
}

// AddChange implements hypercall.Seller.
func (v *visit) AddChange(h http.Header) {
	if v.tender.Change != "" {
		v.tender.Rail.Present(h, v.tender.Change)
	}
}

// Refuse implements hypercall.Seller.
func (v *visit) Refuse(failure error) {
	if t := v.tender; errors.Is(failure, protocol.PaymentRequired) && t.Bill.Amount > 0 {
		failure = v.demand(failure, ahp.TermsOf(ahp.ToolPath(hypercall.Name(v.r)), t.Pricing, t.Bill.Amount), t.Bill)
	}
	if failure != nil {
		serve.Problem(v.w, v.discreet(failure))
	}
}

// demand answers with a 402 (AHP 6.2), unless it fails.
func (v *visit) demand(cause error, terms ahp.Terms, bill pay.Bill) (err error) {
	wallet, problem, d := v.Node.Wallet(), protocol.ProblemOf(cause), ahp.Demand{Terms: terms}
	if bill.Why == pay.Call {
		d.Change = ahp.ChangePath
		if d.Available, err = v.available(); err != nil {
			return err
		}
	}
	if len(wallet.Accepts()) > 0 {
		leave, err := v.demands.Enter(v.address())
		if err != nil {
			return err
		}
		defer leave()
		ctx, cancel := context.WithTimeout(v.r.Context(), railTimeout)
		defer cancel()
		if d.Offers, err = wallet.Challenge(ctx, v.w.Header(), bill); err != nil {
			v.Log.Warn("a rail is left out of a 402", "error", err)
			if d.Offers == nil && (d.Available == nil || *d.Available < bill.Amount) {
				return protocol.Unavailable.Errorf("%v, and the server can take no payment now", cause)
			}
		}
	}
	problem.Hint = "pay by one of the offers, and send the same request with the proof"
	if !v.caller.IsZero() {
		problem.Hint += "; if that takes the Authorization header, send the bearer token in " + ahp.HeaderToken
	}
	if bill.Why == pay.Call {
		d.Offers = append(d.Offers, ahp.Offer{Rail: ahp.RailBalance, TopUp: ahp.BalancePath})
	}
	serve.JSON(v.w, serve.Refusal(v.w.Header(), problem), "application/problem+json", struct {
		*protocol.Problem
		ahp.Demand
	}{problem, d})
	return nil
}

// available returns what the caller can spend, or nil if it gave no token.
func (v *visit) available() (*protocol.Amount, error) {
	if v.caller.IsZero() {
		return nil, nil
	}
	balance, credit, err := v.Node.Spendable(v.caller)
	return new(max(0, protocol.Amount(balance)+credit)), err
}

// balance shows the caller's balance, after a POST has put money on it.
func (v *visit) balance() error {
	post := v.r.Method == http.MethodPost
	switch {
	case !post && !hypercall.IsRead(v.r):
		return hypercall.NotAllowed(v.w, v.r, "GET, HEAD, POST")
	case v.caller.IsZero():
		return protocol.Unauthorized.Errorf("a balance is a key's, and the request has no token").
			WithHint("send Authorization: Bearer TOKEN, or beside an L402 proof %s: TOKEN", ahp.HeaderToken)
	case post && v.tender.Rail == nil:
		return v.offerTopUp()
	}
	answer := object{"unit": unit}
	if post {
		ctx, cancel := context.WithTimeout(v.r.Context(), railTimeout)
		defer cancel()
		amount, err := v.Node.Wallet().Deposit(ctx, v.caller, v.tender.Rail, v.tender.Proof)
		if answer["deposited"] = amount; err != nil {
			return err
		}
	}
	var err error
	if answer["balance"], answer["credit"], err = v.Node.Spendable(v.caller); err == nil {
		v.answer(http.StatusOK, answer)
	}
	return err
}

func (v *visit) offerTopUp() error {
	if !v.sells() || len(v.Node.Wallet().Accepts()) == 0 {
		return protocol.Forbidden.Errorf("this server sells the caller nothing, or has no rail to be paid by")
	}
	amount, err := protocol.ParseAmount(v.r.URL.Query().Get("amount"), unit)
	if err == nil && amount == 0 {
		err = protocol.Malformed.Errorf("a top-up is for more than nothing")
	}
	if err != nil {
		return protocol.ProblemOf(err).WithHint("POST %s?amount=SAT", ahp.BalancePath)
	}
	return v.demand(protocol.PaymentRequired.Errorf("the top-up costs %v sat", amount),
		ahp.TermsOf(ahp.BalancePath, tool.Pricing{Price: amount}, amount), pay.BalanceBill(v.caller, amount))
}

// change gives the change of a proof again, to whoever shows it. It waits for the proof's call to end.
func (v *visit) change() error {
	if v.r.Method != http.MethodGet {
		return hypercall.NotAllowed(v.w, v.r, "GET")
	} else if v.tender.Rail == nil {
		return protocol.Malformed.Errorf("the request has no proof of payment").WithHint("send the token that paid, in %s", ahp.HeaderChange)
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), railTimeout)
	defer cancel()
	ticket, err := v.Node.Wallet().Ticket(ctx, v.tender.Rail, v.tender.Proof)
	if err != nil {
		return protocol.Unavailable.Errorf("the call that this paid for is still running")
	}
	change, err := ticket.End(ctx)
	if errors.Is(err, protocol.NotFound) {
		return err
	} else if err != nil { // which may tell of the wallet's other dealings; it logs why, as it goes on
		return protocol.Unavailable.Errorf("the change cannot be made yet")
	}
	v.tender.Change = change.Proof
	v.AddChange(v.w.Header())
	v.answer(http.StatusOK, object{"amount": change.Amount, "unit": unit})
	return nil
}
