package mail

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

const (
	streamProtocol = "/souk/mail/1"
	maxQuestion    = 4 << 10
	maxAnswer      = 512 << 10

	askTimeout    = 10 * time.Second // to find a device's hub
	deviceTimeout = 20 * time.Second // for a device to acknowledge
	streamTimeout = time.Minute
)

// A question opens a stream, and has one of For, Who and Wake.
type question struct {
	For  msg.DID     `json:"for,omitempty"`    // an envelope follows, for the node or one of its devices
	ID   string      `json:"msg_id,omitempty"` // for the log, should the envelope not be read
	Who  msg.Address `json:"who,omitempty"`    // which of your devices does this mean?
	Wake bool        `json:"wake,omitzero"`    // a device of mine may be back
}

// An answer with no problem acknowledges an envelope.
type answer struct {
	Devices      []msg.DID         `json:"devices,omitempty"`
	Registration jsontext.Value    `json:"registration,omitzero"` // of the one device that was asked for
	Problem      *protocol.Problem `json:"problem,omitzero"`
}

// ask puts a question to a peer, which must be known unless strangers will do.
func (o *Office) ask(ctx context.Context, peer protocol.Key, strangers bool, q *question, m *msg.Message) (*answer, error) {
	if o.config.Reputation.Shuns(peer) {
		return nil, protocol.Forbidden.Errorf("%s is blocked, kicked or revoked", peer.Short())
	} else if !strangers && !o.config.Reputation.Knows(peer) {
		return nil, protocol.Forbidden.Errorf("%s is neither a member nor trusted", peer.Short())
	}
	ctx, cancel := context.WithTimeout(ctx, streamTimeout)
	defer cancel()
	if err := o.config.Discovery.Reach(ctx, peer); err != nil {
		return nil, protocol.Unreachable.Errorf("%v", err)
	}
	lanes := o.lanesTo(peer)
	select {
	case lanes <- struct{}{}:
		defer func() { <-lanes }()
	case <-ctx.Done():
		return nil, protocol.ProblemOf(ctx.Err())
	}
	stream, err := o.config.Network.Host().NewStream(ctx, peer.PeerID(), streamProtocol)
	if err != nil {
		return nil, protocol.Unreachable.Errorf("cannot send a message to %s: %v", peer.Short(), err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Reset() })()
	if err = network.WriteJSON(stream, q); err == nil && m != nil {
		err = network.WriteMessage(stream, m.Bytes())
	}
	reply := new(answer)
	// A refusal may have come before all was written.
	if failure := network.ReadJSON(stream, maxAnswer, reply); failure != nil {
		return nil, protocol.Unreachable.Errorf("%s did not answer: %v", peer.Short(), cmp.Or(err, failure))
	} else if reply.Problem != nil {
		return nil, reply.Problem.FromPeer()
	}
	return reply, nil
}

func (o *Office) lanesTo(peer protocol.Key) chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lanes[peer] == nil {
		o.lanes[peer] = make(chan struct{}, maxLanes)
	}
	return o.lanes[peer]
}

func (o *Office) acceptStream(stream p2p.Stream) {
	defer stream.Close()
	if !o.tasks.Enter() {
		return
	}
	defer o.tasks.Done()
	defer context.AfterFunc(o.ctx, func() { stream.Reset() })()
	stream.SetDeadline(time.Now().Add(streamTimeout))
	peer, q := network.Remote(stream), new(question)
	reply, err := o.serve(peer, q, stream)
	if err != nil {
		reply = &answer{Problem: protocol.ProblemOf(err)}
		log := o.config.Log.Warn
		if reply.Problem.Kind() == protocol.Unreachable || q.Who != "" { // a device that is away, or no message at all
			log = o.config.Log.Debug
		}
		log("refused a message", "msg_id", protocol.Printable(q.ID, msg.MaxID), "peer", peer, "err", err)
		if o.config.Store.Err() != nil || reply.Problem.Kind() == protocol.Internal {
			reply.Problem = protocol.Unavailable.Errorf("the recipient cannot store messages now")
		}
	}
	network.WriteJSON(stream, reply) // if it is lost, the question comes again
	if err != nil {
		// A sender that is still writing a large envelope would never get to read why it was refused.
		stream.SetDeadline(time.Now().Add(askTimeout))
		io.CopyN(io.Discard, stream, 4*msg.MaxSize)
	}
}

func (o *Office) serve(peer protocol.Key, q *question, stream p2p.Stream) (*answer, error) {
	if err := network.ReadJSON(stream, maxQuestion, q); err != nil {
		return nil, err
	}
	known := o.config.Reputation.Knows(peer)
	if !known {
		if anyone, err := o.TakesAnyone(); err != nil {
			return nil, err
		} else if !anyone || q.For != o.signer.DID() || o.config.Reputation.Shuns(peer) {
			return nil, protocol.Forbidden.Errorf("%s takes messages only from its members and the keys that it trusts", o.self.Short())
		}
	}
	leave, err := o.enter(peer, known)
	if err != nil {
		return nil, err
	}
	defer leave()
	switch {
	case q.Wake:
		o.wake(peer)
		return new(answer), nil
	case q.Who != "":
		return o.who(peer, q.Who)
	case q.For == "":
		return nil, protocol.Malformed.Errorf("the question has none of for, who and wake")
	}
	raw, err := network.ReadMessage(stream, msg.MaxSize)
	if err != nil {
		return nil, err
	}
	q.ID = cmp.Or(msg.IDOf(raw), q.ID)
	m, err := msg.Open(raw)
	if err != nil {
		return nil, err
	}
	return new(answer), o.take(peer, known, q.For, m)
}

// take checks a message that a peer has handed over, and gives it to the node or device that it is for.
func (o *Office) take(peer protocol.Key, known bool, to msg.DID, m *msg.Message) error {
	if m.Sender != msg.DIDOf(peer) {
		if _, isNode := o.nodeOf(m.Sender); isNode || !known {
			return errNotHandedBySender(m)
		}
	}
	group, isGroup := m.Recipient.Group()
	if !isGroup && m.Recipient != to.Address() {
		return protocol.Mismatch.Errorf("the message is for %s, not for %s", m.Recipient, to)
	} else if err := cmp.Or(checkPlain(m), m.Fresh(time.Now())); err != nil {
		return err
	}
	if to != o.signer.DID() {
		err := o.pass(o.ctx, to, m)
		if err != nil {
			o.wakeLater(peer)
		}
		return err
	} else if isGroup && !o.hasJoined(group) {
		return protocol.NotFound.Errorf("%s is not in %s", o.self.Short(), m.Recipient)
	}
	return o.keep(peer, m)
}

func errNotHandedBySender(m *msg.Message) error {
	return protocol.Forbidden.Errorf("a message of %s is taken only from that node itself, or if it is a device from a known hub", m.Sender.Short())
}

func (o *Office) wakeLater(peer protocol.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting[peer] = true
}

// enter admits one more of a peer's streams.
func (o *Office) enter(peer protocol.Key, known bool) (leave func(), _ error) {
	if !known {
		peer = protocol.Key{}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	all := 0
	for _, visits := range o.visitors {
		all += visits
	}
	if o.visitors[peer] >= maxVisits || all >= maxVisitors {
		return nil, protocol.LimitReached("messages at once", time.Second, "the recipient takes %d messages at once from one sender, and %d in all", maxVisits, maxVisitors)
	}
	o.visitors[peer]++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.visitors[peer]--; o.visitors[peer] == 0 {
			delete(o.visitors, peer)
		}
	}, nil
}
