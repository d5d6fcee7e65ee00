package negotiate

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

const (
	streamProtocol = "/souk/negotiate/1"
	streamTimeout  = 30 * time.Second // to read or write one message
)

// peers is the way to other nodes: one question and its answer on a stream.
type peers struct{ desk *Desk }

func (p peers) open(ctx context.Context, o *Opening, m *mandate) (*opened, error) {
	self := p.desk.self
	agent := anp.Identity{ID: asUUID(protocol.Derive("anp agent", self.String())), Name: m.public.Agent.Name, Fingerprint: anp.Fingerprint(self)}
	first, err := p.desk.sign(anp.KindOpen, anp.Opening{Protocol: anp.Protocol, Agent: agent, Mandate: *m.public})
	if err != nil {
		return nil, err
	}
	q := &question{Session: rand.Text(), As: o.As, Append: first}
	reply, err := p.ask(ctx, o.With, q)
	if err != nil {
		return nil, err
	}
	return &opened{sessionID(q.Session, reply.Nonce), o.With, *reply}, nil
}

// sessionID is made of both sides' nonces. One that could choose it could have the other sign
// two logs under one id, which passes for proof of cheating.
func sessionID(openers, hosts string) string {
	return asUUID(protocol.Derive("negotiation", protocol.HashOf([]byte(openers)).String(), hosts))
}

// asUUID gives a hash the form of a random UUID, as ANP's ids have.
func asUUID(h protocol.Hash) string {
	h[6], h[8] = h[6]&0x0f|0x40, h[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

func (p peers) exchange(ctx context.Context, s *session, q *question) (*answer, error) {
	return p.ask(ctx, s.With, q)
}

func (p peers) ask(ctx context.Context, peer protocol.Key, q *question) (*answer, error) {
	config := &p.desk.config
	if err := p.desk.checkWelcome(peer); err != nil {
		return nil, err
	}
	if err := config.Discovery.Reach(ctx, peer); err != nil {
		return nil, err
	}
	stream, err := config.Network.Host().NewStream(ctx, peer.PeerID(), streamProtocol)
	if err != nil {
		return nil, protocol.Unreachable.Errorf("cannot negotiate with %s: %v", peer.Short(), err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Reset() })()
	reply := new(answer)
	if err = network.WriteJSON(stream, q); err == nil {
		err = network.ReadJSON(stream, maxMessage, reply)
	}
	if err != nil {
		return nil, protocol.Unreachable.Errorf("%s did not answer: %v", peer.Short(), err)
	} else if reply.Problem != nil {
		return nil, reply.Problem.FromPeer()
	}
	return reply, nil
}

func (d *Desk) acceptStream(stream p2p.Stream) {
	defer stream.Close()
	ctx, done, err := d.begin(d.ctx)
	if err != nil {
		return
	}
	defer done()
	defer context.AfterFunc(d.ctx, func() { stream.Reset() })()
	stream.SetDeadline(time.Now().Add(streamTimeout))
	reply, err := d.serve(ctx, stream)
	if d.config.Store.Err() != nil { // the answer may rest on a write that is lost
		err = protocol.Unavailable.Errorf("the node cannot write to its disk")
	}
	if err != nil {
		reply = &answer{Problem: protocol.ProblemOf(err)}
	}
	stream.SetDeadline(time.Now().Add(streamTimeout))
	network.WriteJSON(stream, reply) // if it is lost, the question comes again
}

func (d *Desk) serve(ctx context.Context, stream p2p.Stream) (*answer, error) {
	peer := network.Remote(stream)
	if err := d.checkWelcome(peer); err != nil {
		return nil, err
	}
	leave, err := d.enter(peer)
	if err != nil {
		return nil, err
	}
	defer leave()
	var q question
	if err := network.ReadJSON(stream, maxMessage, &q); err != nil {
		return nil, err
	}
	if q.As != "" {
		return d.answerOpening(ctx, peer, &q)
	}
	s := d.session(q.Session)
	switch {
	case s == nil || s.With != peer || s.HTTP || s.Host == q.News:
		return nil, errNoSession(q.Session)
	case q.News:
		return new(answer), d.sync(ctx, s.ID)
	}
	return d.answer(ctx, &q)
}
