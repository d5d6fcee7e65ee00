package network

import (
	"context"
	"crypto/subtle"
	"fmt"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multistream"

	"github.com/souk/souk/protocol"
)

const (
	helloProtocol = "/souk/hello/1"
	maxHello      = 8 << 10
)

// A hello is what each side of a new connection says first: the dialler, and
// then the other if it admits the dialler. If not, it sends only a problem.
type hello struct {
	// Proof shows that the sender knows the open network's name. It is good for
	// this sender and receiver alone.
	Proof   protocol.Hash     `json:"proof,omitzero"`
	Problem *protocol.Problem `json:"problem,omitzero"`
}

func (n *Network) proof(from, to protocol.Key) protocol.Hash {
	return protocol.Derive("hello", from.String(), to.String(), n.config.Name)
}

// judge returns why the sender of h is not admitted, or nil.
func (n *Network) judge(h hello, from protocol.Key) *protocol.Problem {
	want := n.proof(from, n.self)
	if !n.IsOpen() || subtle.ConstantTimeCompare(h.Proof[:], want[:]) != 1 {
		return protocol.Forbidden.Errorf("it is on another network")
	}
	return nil
}

func (n *Network) sayHello(conn p2p.Conn) {
	refusal := n.greet(conn)
	n.decide(conn, refusal)
	if refusal != nil {
		n.log.Debug("not admitted", "peer", conn.RemotePeer(), "reason", refusal)
		// Whoever dialled asks the connection for this reason, so leave it a moment.
		time.AfterFunc(time.Second, func() { conn.Close() })
	}
}

func (n *Network) greet(conn p2p.Conn) error {
	ctx, cancel := context.WithTimeout(n.ctx, greetingTimeout)
	defer cancel()
	// Opened on the connection itself, the greeting overlaps libp2p's identify
	// instead of waiting for it, and so adds no round trip.
	s, err := conn.NewStream(p2p.WithAllowLimitedConn(ctx, "hello"))
	if err != nil {
		return err
	}
	defer s.Close()
	s.SetDeadline(time.Now().Add(greetingTimeout))
	if err := s.SetProtocol(helloProtocol); err != nil {
		return err
	}
	talk, remote := multistream.NewMSSelect(s, helloProtocol), Remote(s)

	var reply hello
	if err = WriteJSON(talk, hello{Proof: n.proof(n.self, remote)}); err == nil {
		err = ReadJSON(talk, maxHello, &reply)
	}
	switch {
	case err != nil:
		return fmt.Errorf("it did not greet as a Souk node: %w", err)
	case reply.Problem != nil:
		return reply.Problem.FromPeer()
	}
	if refusal := n.judge(reply, remote); refusal != nil {
		return refusal
	}
	return nil
}

func (n *Network) answerHello(s p2p.Stream) {
	defer s.Close()
	s.SetDeadline(time.Now().Add(greetingTimeout))
	var h hello
	if err := ReadJSON(s, maxHello, &h); err != nil {
		s.Reset()
		return
	}
	remote := Remote(s)
	if refusal := n.judge(h, remote); refusal != nil {
		n.decide(s.Conn(), refusal) // the dialler hangs up, or its time runs out
		WriteJSON(s, hello{Problem: refusal})
		return
	}
	n.decide(s.Conn(), nil)
	WriteJSON(s, hello{Proof: n.proof(n.self, remote)})
}
