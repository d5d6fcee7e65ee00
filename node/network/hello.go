package network

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

const (
	helloProtocol = "/souk/hello/1"
	maxHello      = 8 << 10
	maxAnswer     = maxHello + member.MaxRecord // it may hold a kick or a charter

	// refusedLinger is how long the dialler keeps a refused connection: for whoever
	// dialled to learn why, and for either side to fetch a fork's charter.
	refusedLinger = 2 * time.Second
	probeTimeout  = 5 * time.Second
)

// stillJoining is the refusal of an inviter by the node that is about to join it.
const stillJoining protocol.Kind = "joining"

// A hello is what each side of a new connection says first: the dialler, and then
// the other. One that refuses sends a problem, and only what else the dialler is owed.
type hello struct {
	// Proof shows that the sender knows the open network's name. It is good for
	// this sender and receiver alone.
	Proof protocol.Hash `json:"proof,omitzero"`
	// Network is the sender's private network, and Certificate admits it to that
	// unless the charter does.
	Network     member.ID      `json:"network,omitzero"`
	Certificate jsontext.Value `json:"certificate,omitzero"`
	// Parent is the network that Network is a fork of, if the receiver may follow.
	Parent member.ID `json:"parent,omitzero"`
	// Pass asks a relay for a circuit to the sender's inviter. An answer that
	// repeats it grants that.
	Pass protocol.Hash `json:"pass,omitzero"`

	Boot   string `json:"boot,omitempty"`  // new at each start
	Time   int64  `json:"time,omitzero"`   // in milliseconds; only ever shown
	Public bool   `json:"public,omitzero"` // it has an address that anyone should be able to reach

	Problem *protocol.Problem `json:"problem,omitzero"`
	Kick    jsontext.Value    `json:"kick,omitzero"` // of the receiver, if that is the problem
}

func (n *Network) proof(from, to protocol.Key) protocol.Hash {
	return protocol.Derive("hello", from.String(), to.String(), n.Name())
}

func (n *Network) helloTo(remote protocol.Key) hello {
	h := hello{Boot: n.boot, Time: time.Now().UnixMilli(), Public: n.isPublic()}
	if n.IsOpen() {
		h.Proof = n.proof(n.self, remote)
		return h
	}
	h.Network = n.place.ID()
	if own := withRoster(n, func(r *member.Roster) *member.Record { return r.Certificate(n.self) }); own != nil {
		h.Certificate = own.Bytes()
	}
	if n.mayFollow(remote) {
		h.Parent = n.place.charter.Parent
	}
	return h
}

// A refusal is one reason as each side puts it, of the other.
type refusal struct {
	peer         protocol.Key
	when         time.Time
	ours, theirs string
}

// judge returns why the sender of h is not admitted, or nil.
func (n *Network) judge(h hello, from protocol.Key) *refusal {
	refuse := func(ours, theirs string) *refusal { return &refusal{from, time.Now(), ours, theirs} }
	if want := n.proof(from, n.self); n.IsOpen() && subtle.ConstantTimeCompare(h.Proof[:], want[:]) != 1 || !n.IsOpen() && h.Network != n.place.ID() {
		switch {
		case n.isForkOfOurs(h):
			return refuse(forkedAway, staysBehind)
		case n.mayFollow(from) && h.Network == n.place.charter.Parent:
			return refuse(staysBehind, forkedAway)
		}
		return refuse("it is on another network", "it is on another network")
	}
	n.learn(h.Certificate, from)
	switch {
	case n.keys.isRevoked(from):
		return refuse("it has revoked its key", "this node's key has been revoked")
	case n.isBarredHere(from):
		return refuse("it was kicked from this network", "this node was kicked from the network")
	case !n.belongs(from):
		return refuse("it has no valid certificate", "it does not accept this node's certificate; ask for a new invitation")
	}
	return nil
}

// learn takes in a record about subject, if it holds.
func (n *Network) learn(raw jsontext.Value, subject protocol.Key) {
	if !n.IsOpen() && raw != nil {
		if record, err := n.place.charter.OpenRecord(raw); err == nil && record.Subject() == subject {
			n.addRecord(record)
		}
	}
}

const (
	forkedAway  = "it has moved to a fork of this network, which `souk network follow` joins"
	staysBehind = "it is still on the network that this one was forked from"
)

func verdictOf(h hello, refused *refusal) verdict {
	if refused != nil {
		return verdict{refusal: protocol.Forbidden.Errorf("%s", refused.ours)}
	}
	v := verdict{boot: h.Boot, public: h.Public}
	if h.Time != 0 {
		v.skew = time.Until(time.UnixMilli(h.Time))
	}
	return v
}

func (n *Network) sayHello(conn p2p.Conn) {
	remote, _ := protocol.PeerKey(conn.RemotePeer())
	said := n.helloTo(remote)
	said.Pass = n.joining.Load().passFor(remote)
	var reply hello
	err := n.ask(n.ctx, conn, helloProtocol, said, &reply, maxAnswer)

	var v verdict
	switch {
	case err != nil:
		v.refusal = fmt.Errorf("it did not greet as a Souk node: %w", err)
	case reply.Problem != nil:
		v.refusal = reply.Problem.FromPeer()
		n.learn(reply.Kick, n.self)
	case !reply.Pass.IsZero():
		v.refusal = protocol.Forbidden.Errorf("it is on the network that this node has yet to join")
	default:
		v = verdictOf(reply, n.judge(reply, remote))
	}
	if n.decide(conn, v) {
		return
	}
	n.log.Debug("not admitted", "peer", remote, "reason", v.refusal)
	n.noticeFork(conn, reply)
	// A join needs the connection for longer, and its time runs out by itself.
	if !errors.Is(v.refusal, stillJoining) && !n.joining.Load().involves(remote) && work.Pause(n.ctx, refusedLinger) {
		conn.Close()
	}
}

// probe closes an admitted connection that no longer answers.
func (n *Network) probe(conn p2p.Conn) {
	ctx, cancel := context.WithTimeout(n.ctx, probeTimeout)
	defer cancel()
	remote, _ := protocol.PeerKey(conn.RemotePeer())
	if n.ask(ctx, conn, helloProtocol, n.helloTo(remote), new(hello), maxHello) != nil {
		conn.Close()
	}
}

// ask sends one message on a connection, admitted or not, and reads the answer.
// Opened on the connection itself, its stream overlaps libp2p's identify instead
// of waiting for it, so the greeting adds no round trip.
func (n *Network) ask(ctx context.Context, conn p2p.Conn, id p2pproto.ID, question, answer any, limit int) error {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	s, err := conn.NewStream(p2p.WithAllowLimitedConn(ctx, "hello"))
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Reset() })()
	if err := s.SetProtocol(id); err != nil {
		return err
	}
	talk := multistream.NewMSSelect(s, id)
	if err := WriteJSON(talk, question); err != nil {
		return err
	}
	return ReadJSON(talk, limit, answer)
}

// reply reads a question of up to limit bytes, and writes what answer makes of it.
func reply[Q any](s p2p.Stream, limit int, answer func(Q) any) {
	s.SetDeadline(time.Now().Add(greetingTimeout))
	var question Q
	if ReadJSON(s, limit, &question) != nil || WriteJSON(s, answer(question)) != nil {
		s.Reset()
		return
	}
	s.Close()
}

func (n *Network) answerHello(s p2p.Stream) {
	conn, remote := s.Conn(), Remote(s)
	reply(s, maxHello, func(h hello) any {
		refused := n.judge(h, remote)
		v := verdictOf(h, refused)
		if inviter, ok := n.relays.inviterOf(h.Pass); ok && refused != nil && !n.isBarredHere(remote) {
			n.decide(conn, verdict{refusal: errVisitor, inviter: inviter})
			return hello{Pass: h.Pass}
		}
		// A refused dialler hangs up, or its time runs out.
		if n.decide(conn, v) {
			return n.helloTo(remote)
		}
		if n.joining.Load().isInviter(remote) {
			return hello{Problem: stillJoining.Errorf("it is joining")}
		}
		if refused == nil {
			return hello{Problem: protocol.Forbidden.Errorf("it has already refused this connection")}
		}
		n.turnAway(*refused)
		n.noticeFork(conn, h)
		answer := hello{Problem: protocol.Forbidden.Errorf("%s", refused.theirs)}
		if kick := withRoster(n, func(r *member.Roster) *member.Record { return r.KickOf(remote) }); kick != nil && h.Network == n.place.ID() {
			answer.Kick = kick.Bytes()
		}
		if n.mayFollow(remote) {
			answer.Network, answer.Parent = n.place.ID(), n.place.charter.Parent
		}
		return answer
	})
}
