package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// ProveWithin is how long the two ends of a new link have to prove their keys.
	ProveWithin = 10 * time.Second

	maxGreeting = 16 << 10
	peerOrigin  = "libp2p" // the origin in a proof on a libp2p stream
)

// A Hello is a gateway's terms, with which it opens a link.
type Hello struct {
	Gateway   protocol.Key `json:"gateway"`
	Challenge string       `json:"challenge,omitempty"` // Accept makes one for each link
	Fee       ahp.Fee      `json:"fee"`
	Rails     []ahp.Offer  `json:"rails,omitempty"`
	Keeps     int64        `json:"keeps"` // seconds for which a settlement can be fetched
	URL       string       `json:"url,omitempty"`
}

// A greeting is one of the three messages that open a link, or a refusal in place of one.
type greeting struct {
	Hello     *Hello            `json:"hello,omitzero"`
	Proof     jsontext.Value    `json:"proof,omitzero"`
	Challenge string            `json:"challenge,omitempty"` // the party's
	Problem   *protocol.Problem `json:"problem,omitzero"`
}

// Dial opens a link to a gateway, by WebSocket if the place has a URL; n may then be nil.
// ctx bounds only the opening.
func Dial(ctx context.Context, n *network.Network, to Place, role Role, signer *protocol.Signer) (*Link, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*ProveWithin)
	defer cancel()
	var conn net.Conn
	var err error
	if to.URL != "" {
		conn, err = dialSocket(ctx, to.URL, role)
	} else {
		conn, err = dialPeer(ctx, n, to.Key, role)
	}
	if err != nil {
		return nil, err
	}
	return Join(ctx, conn, to, role, signer)
}

// Join is Dial on a connection that the caller has made. It closes conn if it fails.
func Join(ctx context.Context, conn net.Conn, to Place, role Role, signer *protocol.Signer) (*Link, error) {
	l := &Link{Role: role}
	err := l.open(ctx, conn, true, func() error {
		first, err := readGreeting(conn)
		switch {
		case err != nil:
			return err
		case first.Hello == nil || first.Hello.Gateway.IsZero() || first.Hello.Challenge == "" || len(first.Hello.Challenge) > 64:
			return protocol.Malformed.Errorf("it did not open with a hello")
		case !to.Key.IsZero() && first.Hello.Gateway != to.Key:
			return protocol.Mismatch.Errorf("it has the key %s", first.Hello.Gateway)
		}
		l.Hello, l.Peer = *first.Hello, first.Hello.Gateway
		claim := ahp.ProofBody{Principal: signer.Key(), Verifier: l.Peer, Origin: to.URL, Challenge: l.Hello.Challenge}
		if to.URL == "" {
			claim.Origin = peerOrigin
		}
		challenge := ahp.NewNonce()
		if err := prove(conn, signer, claim, challenge); err != nil {
			return err
		}
		last, err := readGreeting(conn)
		if err != nil {
			return err
		}
		proof, err := ahp.OpenProof(last.Proof)
		if err == nil && proof.ProofBody != answerTo(claim, challenge) {
			return protocol.Mismatch.Errorf("its proof is not for this link")
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("link to the gateway %s: %w", to, err)
	}
	return l, nil
}

// Accept is the gateway's half of Dial. On a libp2p stream peer is the other end. On a
// WebSocket it is zero, and owns says whether an origin is this gateway's. If Accept
// fails, it has told the party why and closed conn.
func Accept(ctx context.Context, conn net.Conn, role Role, hello Hello, signer *protocol.Signer, peer protocol.Key, owns func(origin string) bool) (*Link, error) {
	hello.Gateway, hello.Challenge = signer.Key(), ahp.NewNonce()
	l := &Link{Hello: hello, Role: role}
	err := l.open(ctx, conn, false, func() error {
		if err := network.WriteJSON(conn, greeting{Hello: &hello}); err != nil {
			return err
		}
		answer, err := readGreeting(conn)
		if err != nil {
			return err
		}
		proof, err := ahp.OpenProof(answer.Proof)
		switch {
		case err != nil:
		case proof.Verifier != hello.Gateway || proof.Challenge != hello.Challenge || answer.Challenge == "":
			err = protocol.Unauthorized.Errorf("the proof is not for this link")
		case !peer.IsZero() && (proof.Principal != peer || proof.Origin != peerOrigin):
			err = protocol.Unauthorized.Errorf("the proof is not that of the peer on this stream")
		case peer.IsZero() && (proof.Origin == peerOrigin || owns == nil || !owns(proof.Origin)):
			err = protocol.Unauthorized.Errorf("this gateway is not at %.80q", proof.Origin)
		case role == RoleRegister && proof.Principal == hello.Gateway:
			err = protocol.Forbidden.Errorf("a gateway cannot register with itself")
		default:
			l.Peer = proof.Principal
			return prove(conn, signer, answerTo(proof.ProofBody, answer.Challenge), "")
		}
		Refuse(conn, err)
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Refuse tells a party why it gets no link, in place of Accept, and closes conn.
// It takes at most a second.
func Refuse(conn net.Conn, reason error) {
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Second))
	if network.WriteJSON(conn, greeting{Problem: protocol.ProblemOf(reason)}) == nil {
		conn.Read(make([]byte, 1)) // closing before the party does could lose the reason
	}
}

// open runs one end's half of the greeting in time, and then starts the link.
func (l *Link) open(ctx context.Context, conn net.Conn, dialled bool, greet func() error) error {
	limited, cancel := context.WithTimeout(ctx, ProveWithin)
	defer cancel()
	stop := context.AfterFunc(limited, func() { conn.Close() })
	err := greet()
	switch inTime := stop(); {
	case !inTime && errors.Is(ctx.Err(), context.Canceled):
		err = ctx.Err()
	case !inTime:
		err = protocol.Unreachable.Errorf("the other end did not prove its key in time")
	case err == nil:
		err = l.start(conn, dialled)
	case !errors.As(err, new(*protocol.Problem)):
		err = protocol.Unreachable.Errorf("the connection broke: %s", protocol.Printable(err.Error(), 200))
	}
	if err != nil {
		conn.Close()
	}
	return err
}

// answerTo returns what the gateway signs in return for a party's proof and challenge.
func answerTo(claim ahp.ProofBody, challenge string) ahp.ProofBody {
	return ahp.ProofBody{Principal: claim.Verifier, Verifier: claim.Principal, Origin: claim.Origin, Challenge: challenge}
}

func prove(conn net.Conn, signer *protocol.Signer, claim ahp.ProofBody, challenge string) error {
	proof, err := ahp.SignProof(signer, claim)
	if err != nil {
		return err
	}
	return network.WriteJSON(conn, greeting{Proof: proof.Bytes(), Challenge: challenge})
}

func readGreeting(conn net.Conn) (g greeting, err error) {
	if err = network.ReadJSON(conn, maxGreeting, &g); err == nil && g.Problem != nil {
		err = g.Problem.FromPeer()
	}
	return g, err
}
