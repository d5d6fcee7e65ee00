package call

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// How a call through a gateway is paid for.

// changeAtGateway starts a pay.Payable's ChangeAt that is a gateway's. An alias, a space and its place follow.
const changeAtGateway = "gateway:"

// payee is who is paid for a call.
func (t target) payee() protocol.Key {
	if t.Gateway != nil {
		return t.Gateway.Key
	}
	return t.Provider
}

// rail is how a call that has a price is paid for.
func (t target) rail() string {
	if t.Gateway != nil {
		return t.Gateway.Rail
	}
	return ahp.RailBalance
}

// purseOf returns the purse of a purchase that carries its payment. It must be closed.
func (p *Path) purseOf(ctx context.Context, b *purchase) (*pay.Purse, error) {
	// What the call cost may come to light only with the gateway's word, long after its change.
	return p.Wallet.Purse(ctx, pay.Payable{Call: string(b.ID), Again: true, Renews: true, Provider: b.Target.payee(), Scopes: b.Scopes})
}

// costing is the ending of a call by its gateway's word, where no receipt says what it cost.
func costing(id ahp.SettlementID, cost protocol.Amount) pay.Ending {
	return pay.Ending{Receipt: &ahp.Receipt{ReceiptBody: ahp.ReceiptBody{Settlement: id, Amount: cost.String(), Unit: "sat"}}}
}

func (w *passage) openPurse(ctx context.Context) (err error) {
	if once := w.errand.once; once != nil && once.purchase != nil && once.purchase.Carried {
		w.purse, err = w.path.purseOf(ctx, once.purchase)
	}
	return err
}

// pay meets a gateway's demand on the rail that the envelope names, for no more than its ceiling.
func (w *passage) pay(ctx context.Context, asked *link.Control, envelope *ahp.Envelope) (*link.Control, error) {
	gateway := w.gate.Peer.Short()
	if w.purse == nil || w.purse.HasPaid() || asked.Demand == nil {
		return nil, protocol.Conflict.Errorf("the gateway %s demands a payment that is not due, or has been made", gateway)
	}
	body, h := *asked.Demand, http.Header{}
	rail, _ := w.path.Wallet.Rail(envelope.Rail)
	i := slices.IndexFunc(body.Offers, func(o ahp.Offer) bool { return o.Rail == envelope.Rail })
	if rail == nil || i < 0 {
		return nil, protocol.PaymentRequired.Errorf("this node and the gateway %s do not both have the rail %s", gateway, envelope.Rail)
	}
	// No balance pays instead, but what is left of an invoice goes on one.
	if body.Offers, body.Available = body.Offers[i:i+1], nil; envelope.Rail == ahp.RailL402 {
		body.Available = new(protocol.Amount)
	}
	_, ceiling, err := body.Read()
	if err == nil && (ceiling == 0 || ceiling >= envelope.MaxCharge()+protocol.Sat) { // a rail may round up
		err = protocol.Mismatch.Errorf("it is for %v sat, and the call's ceiling is %v", ceiling, envelope.MaxCharge())
	}
	var demand *pay.Demand
	if err == nil {
		rail.Challenge(h, body.Offers[0], pay.Bill{Amount: ceiling})
		demand, err = w.path.Wallet.ReadDemand(h, body)
	}
	if err != nil {
		return nil, fmt.Errorf("the demand of the gateway %s is not paid: %w", gateway, err)
	}
	err = w.purse.Pay(ctx, demand, changeAtGateway+w.errand.route.Alias+" "+w.gate.Place.String())
	if w.paid = w.purse.HasPaid(); err != nil {
		return nil, err
	}
	payment := &link.Control{Type: link.TypePayment, Header: http.Header{}}
	w.purse.Present(payment.Header)
	return payment, nil
}

// closePurse books any payment that went with the call. result is nil unless one was accepted.
// It reports whether money has left that has not come back.
func (w *passage) closePurse(ctx context.Context, result *Result) (gone bool) {
	if w.purse == nil {
		return false
	}
	p, once, purse := w.path, w.errand.once, w.purse
	w.purse = nil
	defer purse.Close()
	var ending pay.Ending
	refunded := w.paid && w.last != nil && w.last.Type == link.TypeAbort && p.handIn(ctx, once.purchase, purse) == nil
	if result != nil {
		ending.Receipt = result.Receipt
	} else if refunded {
		ending = costing(once.purchase.ID, 0)
	}
	if w.last != nil {
		ending.Fields = []http.Header{changeField(w.last)}
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	err := purse.End(ctx, ending)
	if err == nil && refunded {
		if err = p.Store.Update(func(tx *store.Tx) error { return p.closePurchase(tx, once.purchase, "", 0) }); err == nil {
			once.purchase = nil
		}
	}
	if err != nil {
		p.Log.Info("the cost of a call is not known yet", "gateway", w.gate.Peer, "error", err)
	}
	return purse.HasPaid()
}

// handIn shows the gateway a paid invoice whose call was not settled. The proof may never have
// reached it, and without that it cannot tell whose the money is. It fails if that is to be tried again.
func (p *Path) handIn(ctx context.Context, b *purchase, purse *pay.Purse) error {
	h := http.Header{}
	purse.Present(h)
	if rail, _ := p.Wallet.ProofIn(h); rail == nil || rail.Name() != ahp.RailL402 {
		return nil
	}
	_, err := p.askGateway(ctx, b.Target.Gateway, &link.Control{Type: link.TypeChange, Header: h, Provider: b.Target.Provider, Nonce: b.Nonce})
	if pay.IsFinal(err) {
		p.Log.Warn("a gateway does not take the proof of an invoice that it was paid", "call", b.ID, "error", err)
		return nil
	}
	return err
}

func changeField(c *link.Control) http.Header {
	h := http.Header{}
	if c.Change != "" {
		h.Set(ahp.HeaderChange, c.Change)
	}
	return h
}

// fetchChange is the wallet's pay.Fetcher.
func (p *Path) fetchChange(ctx context.Context, at string, h http.Header) (http.Header, error) {
	rest, isGateway := strings.CutPrefix(at, changeAtGateway)
	if !isGateway {
		return p.web.fetchChange(ctx, at, h)
	}
	alias, where, _ := strings.Cut(rest, " ")
	place, err := link.ParsePlace(where)
	if err != nil {
		return nil, err
	}
	answer, err := p.askGateway(ctx, &route{Place: place, Alias: alias}, &link.Control{Type: link.TypeChange, Header: h})
	if err != nil {
		return nil, err
	}
	return changeField(answer), nil
}

func (p *Path) askGateway(ctx context.Context, way *route, question *link.Control) (*link.Control, error) {
	ctx, cancel := context.WithTimeout(ctx, payTimeout)
	defer cancel()
	ctx, untie := work.Within(ctx, p.ctx)
	defer untie()
	return p.gates.Ask(ctx, way.Place, way.Alias, question)
}

// RememberGateway notes where a gateway has proved its key. The wallet's questions to that key then go by a link.
func (p *Path) RememberGateway(at link.Place) error { return p.gates.Remember(at) }

// SendRating tells the gateway that settled a call how it was rated.
func (p *Path) SendRating(ctx context.Context, rating *ahp.AnchoredRating) error {
	place, found, err := p.gates.Place(rating.Settlement.Gateway)
	if found {
		_, err = p.askGateway(ctx, &route{Place: place}, &link.Control{Type: link.TypeRating, Rating: rating.Bytes()})
	}
	return err
}

// inquireVia asks a gateway what became of a purchase, and books that.
func (p *Path) inquireVia(ctx context.Context, b *purchase) error {
	to := b.Target
	answer, err := p.askGateway(ctx, to.Gateway, &link.Control{Type: link.TypeInquiry, Consumer: b.Consumer, Provider: to.Provider, Nonce: b.Nonce})
	if err != nil {
		return err
	}
	why, cost := pay.Void, protocol.Amount(0)
	switch answer.State {
	case link.StateVoid:
	case link.StateSettled:
		s, err := ahp.OpenSettlement(answer.Settlement)
		if err != nil {
			return p.dispute(b, err)
		}
		// Neither the result nor the receipt is here to check, but the terms are.
		if s.Gateway != to.payee() || s.ID != b.ID || s.Consumer != b.Consumer || s.Provider != to.Provider || s.Tool != ahp.ToolPath(to.Tool) {
			return p.dispute(b, errors.New("its settlement is for another call"))
		} else if why, cost = pay.Call, s.Charge(); cost > mostCharged(to.Pricing, to.Ceiling, s.Usage, "") {
			return p.dispute(b, errors.New("its settlement charges more than was agreed"))
		}
	default:
		return protocol.Unavailable.Errorf("the call is still running")
	}
	afresh := to.Safe
	if b.Carried {
		purse, err := p.purseOf(ctx, b)
		if err != nil {
			return err
		}
		defer purse.Close()
		if cost == 0 {
			if err := p.handIn(ctx, b, purse); err != nil {
				return err
			}
		}
		if err := purse.End(ctx, costing(b.ID, cost)); err != nil {
			return err
		}
		afresh = afresh && !purse.HasPaid()
	}
	return p.Store.Update(func(tx *store.Tx) error {
		m, err := loadMemo[sent](tx, b.Turn)
		switch {
		case m == nil:
		case why == pay.Call:
			m.Value.Charged = true
			err = m.save(tx, b.Turn)
		case afresh: // the gateway refuses this nonce from now on
			err = m.forget(tx, b.Turn)
		}
		return errors.Join(err, p.closePurchase(tx, b, why, cost))
	})
}
