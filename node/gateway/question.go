package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// answer returns the answer to a question, or the abort that refuses it.
func (g *Gateway) answer(p *party, q *link.Control) *link.Control {
	// A payment goes on if its link breaks.
	ctx, cancel := context.WithTimeout(g.ctx, payWithin)
	defer cancel()
	a := &link.Control{Type: q.Type}
	var err error
	switch q.Type {
	case link.TypeRegister:
		err = g.register(p, q.Registrations)
	case link.TypeWallet:
		a.Reply, err = g.askWallet(ctx, p, q.Wallet)
	case link.TypeInquiry:
		a.State, a.Settlement, err = g.inquire(p, &ahp.Envelope{Consumer: q.Consumer, Provider: q.Provider, Nonce: q.Nonce})
	case link.TypeSettlement:
		var s *ahp.Settlement
		if s, err = g.Settlement(q.ID); err == nil {
			a.Settlement = s.Bytes()
		}
	case link.TypeChange:
		a.Change, err = g.changeOf(ctx, p, q)
	case link.TypeRating:
		_, err = g.config.Post(ctx, p.Peer, q.Rating)
	default:
		err = protocol.WrongType.Errorf("a session on this link cannot start with a message of type %.40q", q.Type)
	}
	if g.config.Store.Err() != nil { // the answer may rest on a write that is lost
		err = errNoLedger()
	} else if err != nil && g.ctx.Err() != nil { // which must not pass for a refusal
		err = errStopping()
	}
	if err != nil {
		return link.Abort(err)
	}
	return a
}

func (g *Gateway) askWallet(ctx context.Context, p *party, m *pay.Message) (*pay.Reply, error) {
	if m == nil {
		return nil, protocol.Malformed.Errorf("the question for the wallet is missing")
	}
	if m.UsesRail() {
		if err := g.config.Wallet.Ration(p.Peer, p.Known); err != nil {
			return nil, err
		}
	}
	return g.config.Wallet.Answer(ctx, pay.CallerIn(g.config.Network, p.Peer), g.serves(p.Peer) == nil, m)
}

// changeOf returns the change of the call that a proof came with, once that has ended.
// A payment that cannot be taken back, and never reached its call, goes on the asker's balance.
func (g *Gateway) changeOf(ctx context.Context, p *party, q *link.Control) (string, error) {
	rail, proof := g.proofIn(q.Header)
	_, gives := rail.(pay.Changer)
	if rail == nil || !gives && (q.Provider.IsZero() || q.Nonce == "") {
		return "", protocol.Malformed.Errorf("the question has no payment of a kind that gives change, and no other with its call's provider and nonce")
	}
	if err := g.config.Wallet.Ration(p.Peer, p.Known); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, changeWithin)
	defer cancel()
	ticket, err := g.config.Wallet.Ticket(ctx, rail, proof)
	if err != nil {
		return "", protocol.Unavailable.Errorf("the call that this paid for is still running")
	}
	change, err := ticket.End(ctx)
	if gives || !errors.Is(err, protocol.NotFound) {
		return change.Proof, err
	}
	if ticket, err = g.config.Wallet.Ticket(ctx, rail, proof); err != nil {
		return "", protocol.Unavailable.Errorf("the call that this paid for is still running")
	}
	id := (&ahp.Envelope{Consumer: p.Peer, Provider: q.Provider, Nonce: q.Nonce}).CallID()
	refusal := ticket.Collect(ctx, billOf(id, 0), pay.Bearer{Key: p.Peer, Known: p.Known})
	_, err = ticket.End(ctx)
	return "", cmp.Or(refusal, err)
}

// proofIn reads fields whose names, having come as JSON, may be in any case.
func (g *Gateway) proofIn(fields http.Header) (pay.Rail, string) {
	h := http.Header{}
	for name, values := range fields {
		h[http.CanonicalHeaderKey(name)] = values
	}
	return g.config.Wallet.ProofIn(h)
}
