package network

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

const (
	// joinProtocol is spoken on connections that are not admitted.
	joinProtocol = "/souk/join/1"

	joinPatience = 4 * time.Second // before the inviter counts as out of reach
	joinRetry    = 3 * time.Second
)

// A joinRequest presents an invitation to Network. With no secret it asks for the
// charter of a fork of Network that names the asker.
type joinRequest struct {
	Network member.ID `json:"network"`
	Secret  string    `json:"secret,omitempty"`
}

type joinAnswer struct {
	Charter     jsontext.Value    `json:"charter,omitzero"`
	Certificate jsontext.Value    `json:"certificate,omitzero"`
	Problem     *protocol.Problem `json:"problem,omitzero"`
}

func (n *Network) answerJoin(s p2p.Stream) {
	if !n.tasks.Enter() {
		s.Reset()
		return
	}
	defer n.tasks.Done()
	reply(s, maxHello, func(r joinRequest) any {
		answer, err := n.grant(r, Remote(s))
		if err != nil && protocol.ProblemOf(err).Status >= 500 {
			n.log.Error("an invitation could not be redeemed", "peer", Remote(s), "error", err)
			err = protocol.Unavailable.Errorf("the inviter cannot write its records; its log says why")
		}
		answer.Problem = protocol.ProblemOf(err)
		return answer
	})
}

func (n *Network) grant(r joinRequest, to protocol.Key) (joinAnswer, error) {
	if r.Secret == "" {
		if !n.mayFollow(to) || r.Network != n.place.charter.Parent {
			return joinAnswer{}, protocol.NotFound.Errorf("it is in no fork of this network that this node may follow")
		}
		return joinAnswer{Charter: n.place.charter.Bytes()}, nil
	}
	secret, err := protocol.Base64.DecodeString(r.Secret)
	if err != nil || len(secret) != len(member.Secret{}) {
		return joinAnswer{}, protocol.Malformed.Errorf("this is not an invitation's secret")
	}
	record, err := n.redeem(n.ctx, r.Network, member.Secret(secret), to)
	if err != nil {
		return joinAnswer{}, err
	}
	n.lastJoiner.Store(&to)
	n.log.Info("a node joined by invitation", "peer", to)
	if n.IsOpen() {
		return joinAnswer{}, nil
	}
	return joinAnswer{Charter: n.place.charter.Bytes(), Certificate: record.Bytes()}, nil
}

// joining is a join under way. Its methods take nil for none.
type joining struct {
	token  member.Token
	relays []protocol.Key
	conns  chan p2p.Conn // to the inviter, by whichever side's dial
}

func (j *joining) isInviter(key protocol.Key) bool { return j != nil && key == j.token.Inviter }

func (j *joining) involves(key protocol.Key) bool {
	return j.isInviter(key) || j != nil && slices.Contains(j.relays, key)
}

func (j *joining) passFor(key protocol.Key) (pass protocol.Hash) {
	if j.involves(key) && !j.isInviter(key) {
		pass = j.token.Secret.Pass()
	}
	return pass
}

func (j *joining) notice(conn p2p.Conn) {
	if j != nil && conn.RemotePeer() == j.token.Inviter.PeerID() {
		select {
		case j.conns <- conn:
		default:
		}
	}
}

// Join trades an invitation for a place in its network. The node stays where it is
// until that place is settled, but for gaining a role in the network that it is in.
//
// If the inviter cannot be reached, Join fails, or given waiting calls that once and
// goes on trying. The inviter can then Dial this node instead.
func (n *Network) Join(ctx context.Context, token member.Token, waiting func(why error)) (Place, error) {
	if token.Inviter == n.self {
		return Place{}, protocol.Conflict.Errorf("this invitation is this node's own").WithHint("paste it on the machine that is to join")
	}
	j := &joining{token: token, conns: make(chan p2p.Conn, 4)}
	place := Place{name: token.Name, peers: map[protocol.Key]keptPeer{}}
	if err := (Config{Name: token.Name}).Check(); err != nil {
		return Place{}, err
	}
	var addrs []ma.Multiaddr
	for _, addr := range token.Addrs {
		if addrs = append(addrs, addr); quicTwin(addr) != nil {
			addrs = append(addrs, quicTwin(addr))
		}
	}
	for _, addr := range addrs {
		if relay, ok := relayOf(addr); ok {
			key, _ := protocol.PeerKey(relay.ID)
			j.relays = append(j.relays, key)
			place.peers[key] = keptPeer{Addrs: append(place.peers[key].Addrs, addrTexts(relay.Addrs)...)}
		}
	}
	if !n.joining.CompareAndSwap(nil, j) {
		return Place{}, protocol.Conflict.Errorf("this node is already waiting to join a network")
	}
	defer n.joining.Store(nil)

	answer, err := n.present(ctx, j, addrs, waiting)
	if err != nil {
		return Place{}, err
	}
	if answer.Problem != nil {
		refusal := answer.Problem.FromPeer()
		if refusal.Kind() != protocol.Forbidden {
			refusal.WithHint("ask for a new invitation; this node is as it was")
		}
		return Place{}, refusal
	}
	place.peers[token.Inviter] = keptPeer{Addrs: append(addrTexts(addrs), n.addrsOf(token.Inviter)...), Pinned: true}
	if token.Name == "" {
		if err := place.accept(answer, token, n.self); err != nil {
			return Place{}, fmt.Errorf("the inviter's answer is refused: %w", err)
		}
	}
	if place.ID() == n.place.ID() {
		n.keep(token.Inviter, place.peers[token.Inviter])
		if place.certificate != nil {
			return place, n.publishRecord(ctx, place.certificate)
		}
	}
	return place, nil
}

func (p *Place) accept(answer joinAnswer, token member.Token, self protocol.Key) error {
	granted, err := storedPlace{Charter: answer.Charter, Certificate: answer.Certificate}.open()
	if err != nil {
		return err
	}
	if c := granted.certificate; granted.ID() != token.Network || c == nil || c.Kick != nil || c.Subject() != self {
		return protocol.Mismatch.Errorf("it does not admit this node to the invitation's network")
	}
	p.charter, p.certificate = granted.charter, granted.certificate
	return nil
}

// present shows the secret to the inviter, on whatever connection comes about.
func (n *Network) present(ctx context.Context, j *joining, addrs []ma.Multiaddr, waiting func(error)) (joinAnswer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := make(chan error, 1)
	n.tasks.Go(func() {
		for ok := true; ok; ok = work.Pause(ctx, joinRetry) {
			n.nearby.search()
			n.dropRefused(j.relays) // each visit buys one circuit
			if conn, err := n.dial(ctx, j.token.Inviter, addrs); err == nil {
				j.notice(conn)
			} else if len(failures) == 0 {
				failures <- err
			}
		}
	})

	request := joinRequest{Network: j.token.Network, Secret: protocol.Base64.EncodeToString(j.token.Secret[:])}
	var why error = protocol.Unreachable.Errorf("cannot reach the inviter, %s: it has not answered", j.token.Inviter.Short())
	patience := joinPatience
	if waiting == nil {
		patience = dialTimeout + time.Second
	}
	for impatient := time.After(patience); ; {
		select {
		case conn := <-j.conns:
			var answer joinAnswer
			err := n.ask(ctx, conn, joinProtocol, request, &answer, maxAnswer)
			if err == nil {
				return answer, nil
			}
			conn.Close()
			why = protocol.Unreachable.Errorf("lost the inviter, %s: %v", j.token.Inviter.Short(), err)
		case why = <-failures:
			if impatient != nil && n.nearby.isOff() { // nothing else may yet find it
				impatient = time.After(0)
			}
		case <-impatient:
			if impatient = nil; waiting == nil {
				return joinAnswer{}, why
			}
			waiting(why)
		case <-ctx.Done():
			return joinAnswer{}, fmt.Errorf("%w: %w", why, ctx.Err())
		case <-n.ctx.Done():
			return joinAnswer{}, work.ErrStopping()
		}
	}
}

// dropRefused closes the connections to these peers that were not admitted.
func (n *Network) dropRefused(keys []protocol.Key) {
	for _, v := range n.visitsWhere(func(v *visit) bool { return v.refusal != nil && slices.Contains(keys, v.key) }) {
		v.conn.Close()
	}
}
