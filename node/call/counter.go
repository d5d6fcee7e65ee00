package call

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// The counter is where nodes talk of money between calls: one question and its answer on a stream.

const (
	payProtocol   = "/souk/pay/1"
	maxPayMessage = 256 << 10
	payTimeout    = 2 * time.Minute // a payment may take most of it
)

// A question is for the wallet, or asks after the call with a nonce.
type question struct {
	Wallet *pay.Message `json:"wallet,omitzero"`
	Nonce  string       `json:"nonce,omitempty"`
}

type answer struct {
	Wallet  pay.Reply         `json:"wallet,omitzero"`
	Finding finding           `json:"finding,omitzero"`
	Problem *protocol.Problem `json:"problem,omitzero"`
}

func (p *Path) askWallet(ctx context.Context, peer protocol.Key, m *pay.Message) (*pay.Reply, error) {
	place, isGateway, failure := p.gates.Place(peer)
	if isGateway {
		var answer *link.Control
		if answer, failure = p.askGateway(ctx, &route{Place: place}, &link.Control{Type: link.TypeWallet, Wallet: m}); failure == nil {
			return cmp.Or(answer.Reply, new(pay.Reply)), nil
		}
	}
	if failure != nil && !errors.Is(failure, protocol.Unreachable) { // if it is a gateway no more, it may still be a peer
		return nil, failure
	}
	reply, err := p.ask(ctx, peer, &question{Wallet: m})
	if errors.Is(err, protocol.Unreachable) {
		return nil, cmp.Or(failure, err)
	} else if err != nil {
		return nil, err
	}
	return &reply.Wallet, nil
}

func (p *Path) ask(ctx context.Context, peer protocol.Key, q *question) (*answer, error) {
	if peer == p.self {
		return nil, protocol.Malformed.Errorf("a node keeps no account with itself")
	}
	ctx, cancel := context.WithTimeout(ctx, payTimeout)
	defer cancel()
	ctx, untie := work.Within(ctx, p.ctx)
	defer untie()
	if err := p.Discovery.Reach(ctx, peer); err != nil {
		return nil, err
	}
	stream, err := p.Network.Host().NewStream(ctx, peer.PeerID(), payProtocol)
	if err != nil {
		return nil, protocol.Unreachable.Errorf("cannot reach %s: %v", peer.Short(), err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Reset() })()
	reply := new(answer)
	if err = network.WriteJSON(stream, q); err == nil {
		err = network.ReadJSON(stream, maxPayMessage, reply)
	}
	if err != nil {
		return nil, protocol.Unreachable.Errorf("%s did not answer: %v", peer.Short(), err)
	} else if reply.Problem != nil {
		return nil, reply.Problem.FromPeer()
	}
	return reply, nil
}

// acceptQuestion answers even a blocked key: its money is still its own.
func (p *Path) acceptQuestion(stream p2p.Stream) {
	defer stream.Close()
	if !p.tasks.Enter() {
		return
	}
	defer p.tasks.Done()
	defer context.AfterFunc(p.ctx, func() { stream.Reset() })()
	ctx, cancel := context.WithTimeout(p.ctx, payTimeout)
	defer cancel()

	var q question
	var reply answer
	stream.SetDeadline(time.Now().Add(10 * time.Second))
	err := network.ReadJSON(stream, maxPayMessage, &q)
	if err == nil {
		err = p.answerQuestion(ctx, network.Remote(stream), &q, &reply)
	}
	if p.Store.Err() != nil { // the answer may rest on a write that is lost
		err = errNoLedger()
	}
	if err != nil {
		reply = answer{Problem: protocol.ProblemOf(err)}
	}
	stream.SetDeadline(time.Now().Add(10 * time.Second))
	network.WriteJSON(stream, &reply) // if it is lost, the question comes again
}

func (p *Path) answerQuestion(ctx context.Context, peer protocol.Key, q *question, reply *answer) error {
	c := caller{Key: peer, Known: p.knows(peer)}
	if err := p.running.take(c); err != nil {
		return err
	}
	defer p.running.give(c)
	if q.Wallet == nil {
		found, err := p.find(peer, q.Nonce)
		if err == nil {
			reply.Finding = *found
		}
		return err
	}
	if q.Wallet.UsesRail() {
		if err := p.Wallet.Ration(peer, c.Known); err != nil {
			return err
		}
	}
	customer := !p.Reputation.Shuns(peer) && slices.ContainsFunc(p.Shelf.Callable(peer), func(c ahp.Capability) bool { return c.Price > 0 })
	answered, err := p.Wallet.Answer(ctx, pay.CallerIn(p.Network, peer), customer, q.Wallet)
	if err == nil {
		reply.Wallet = *answered
	}
	return err
}
