package stall

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// greetWithin is how long the envelope and the handshake may take to come.
	greetWithin = 30 * time.Second
	// settleWithin is how long a settlement is waited for. A slow consumer may be in front of it.
	settleWithin = time.Hour
	// partWithin is how long a gateway has to take a refusal.
	partWithin = 5 * time.Second
)

// takeCalls serves the sessions that the gateway opens, until the link ends. The link bounds their number.
func (s *stall) takeCalls(l *link.Link) {
	for {
		session, err := l.Accept()
		if err != nil {
			return
		}
		s.row.tasks.Go(func() { s.serve(session) }) // a paid call runs on when its link has gone
	}
}

func (s *stall) serve(session *link.Session) {
	defer session.Close()
	arrived := time.Now()
	session.SetDeadline(arrived.Add(greetWithin))
	t, err := s.greet(session)
	if err != nil {
		s.Log.Debug("a gateway's call is refused", "gateway", s.place, "error", err)
		session.Send(link.Abort(err)) // it tells of nothing but the envelope and the keys
		return
	}
	session.SetDeadline(time.Time{})
	l := session.Link()
	relayed := &call.Relayed{Envelope: t.envelope, Gateway: l.Peer, Fee: l.Hello.Fee, Tunnel: t, Arrived: arrived}
	signed := s.AnswerRelayed(relayed)
	defer t.limit.Stop()
	if !signed {
		return
	}
	settlement := t.awaitSettlement()
	paid, err := s.Conclude(relayed, settlement)
	if err != nil {
		s.Log.Warn("a settlement is not booked", "call", t.envelope.CallID(), "error", err)
	}
	if err != nil || paid && settlement == nil {
		s.owed.Add(1)
		s.unsettled.Ring()
	} else if paid {
		s.earned.Ring()
	}
}

// greet reads the envelope, and has its consumer prove that it is at the other end.
func (s *stall) greet(session *link.Session) (*tunnel, error) {
	first, err := session.ReadControl()
	if err != nil {
		return nil, err
	} else if first.Type != link.TypeCall {
		return nil, first.Err()
	}
	envelope, err := ahp.OpenEnvelope(first.Envelope)
	if err != nil {
		return nil, err
	}
	terms := envelope.ServedBy(s.Network.Self())
	if terms.Gateway != session.Link().Peer || terms.Provider != s.Network.Self() {
		return nil, protocol.EnvelopeMismatch.Errorf("the envelope is for another gateway or provider")
	}
	own, err := s.row.keys.Static(s.Network)
	if err != nil {
		return nil, protocol.Unavailable.Errorf("the provider cannot read its key")
	}
	conn, binding, err := cargo.Respond(session, envelope, own)
	if err != nil {
		return nil, err
	}
	t := &tunnel{Conn: conn, envelope: terms, signer: s.Store.Signer()}
	t.refusal = cmp.Or(binding.CheckTime(time.Now()), s.Network.CheckBinding(binding), s.checkOwed(terms))
	return t, nil
}

// A tunnel is a call.Tunnel that keeps what the gateway says.
type tunnel struct {
	*cargo.Conn
	envelope *ahp.Envelope
	signer   *protocol.Signer
	refusal  error // it takes the place of the request, so the consumer hears it from the provider

	last  *link.Control // the gateway's last word
	limit *time.Timer   // set by End
}

// errOver is no problem, since nobody is left to be told of one.
var errOver = errors.New("the gateway has ended the call")

func (t *tunnel) Read(p []byte) (int, error) {
	if t.refusal != nil {
		return 0, t.refusal
	}
	n, err := t.Conn.Read(p)
	if said, ok := errors.AsType[*cargo.ControlError](err); ok {
		t.hear(said.Control)
	} else if err != io.EOF && !errors.Is(err, protocol.Unreachable) {
		return n, err
	}
	return n, errOver
}

func (t *tunnel) hear(said *link.Control) {
	if said != nil && said.Type != link.TypeCancel {
		t.last = said
	}
}

// End implements call.Tunnel. Of a failure the gateway learns only the kind.
func (t *tunnel) End(amount protocol.Amount, usage ahp.Usage, failure error) {
	e, session, patience := t.envelope, t.Session(), settleWithin
	end := &link.Control{Type: link.TypeUsage}
	if failure == nil {
		var trailer *ahp.Trailer
		if trailer, failure = ahp.SignTrailer(t.signer, ahp.TrailerBody{
			ID: e.CallID(), Gateway: e.Gateway, Consumer: e.Consumer, Provider: e.Provider, Tool: e.Tool, Model: e.Model,
			Usage: usage, Amount: amount.String(), Unit: "sat",
		}); failure == nil {
			end.Usage = trailer.Bytes()
		}
	}
	if failure != nil {
		end, patience = link.Abort(protocol.ProblemOf(failure).Kind()), partWithin
	}
	t.limit = time.AfterFunc(patience, func() { session.Reset() })
	session.SetWriteDeadline(time.Time{})
	if session.Send(end) != nil {
		t.limit.Reset(partWithin) // what the gateway said before can still be read
	}
}

// awaitSettlement returns the gateway's settlement, or nil if it gives none. It drops any cargo.
func (t *tunnel) awaitSettlement() []byte {
	for t.last == nil {
		_, said, err := t.Session().Read()
		if err != nil {
			return nil
		}
		t.hear(said)
	}
	if t.last.Type != link.TypeSettlement {
		return nil
	}
	return t.last.Settlement
}
