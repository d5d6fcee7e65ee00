package call

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/gateway/via"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// settleWithin is how long a gateway has for its last word, once the provider has had its own.
const settleWithin = 30 * time.Second

// A passage is the carrier that takes one attempt at a call through a gateway.
type passage struct {
	path       *Path
	errand     *errand
	gate       *via.Gate
	key        ahp.EncryptKey // the provider's
	safe       bool           // the tool was listed so when the call was first sent
	forAll     bool           // it is taken to be meant for the whole network
	public     bool           // and for anyone outside it
	remembered bool           // the provider was chosen from an earlier answer of the directory

	purse *pay.Purse    // nil unless the call carries its payment
	paid  bool          // money left with it
	last  *link.Control // the gateway's settlement or abort, if that came
}

// An unsentError is a failure before any of the request had left, whatever its kind.
type unsentError struct{ error }

func (e *unsentError) Unwrap() error { return e.error }

// attemptVia is attempt through a gateway.
func (p *Path) attemptVia(ctx context.Context, e *errand, to target) (_ *Result, again bool, _ error) {
	passed := len(e.passed)
	result, again, err := p.attempt(ctx, e, to, to.passage)
	if result != nil {
		return result, false, err
	}
	w := to.passage
	w.gate.Forget()
	switch {
	case w.paid, w.last != nil && !NeverStarted(err):
		again = false // one payment a call, and a gateway that has given its reason would only repeat it
	case w.remembered && NeverStarted(err): // its key or terms may have changed
		e.passed = e.passed[:passed]
	}
	return nil, again, err
}

// carry implements carrier.
func (w *passage) carry(ctx context.Context, o *order, result Sink) (done *Outcome, err error) {
	if err := w.openPurse(ctx); err != nil {
		return nil, err
	}
	o.envelope.Safe, o.envelope.ForAll, o.envelope.Public = w.safe, w.forAll, w.public
	done, err = w.relay(ctx, o, result)
	if err != nil && w.closePurse(ctx, nil) && w.paid && o.envelope.Once && NeverStarted(err) {
		// A refusal would free the id, to be paid for again.
		return nil, protocol.Conflict.Errorf("the call was refused, and its payment has not come back: %v", err)
	}
	return done, err
}

func (w *passage) relay(ctx context.Context, o *order, result Sink) (*Outcome, error) {
	w.last = nil
	conn, err := w.gate.Call(ctx, o.envelope, w.key)
	if err != nil {
		return nil, &unsentError{err}
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Reset() })()
	if err := w.handshake(ctx, conn, o.envelope); err != nil && w.paid && w.last == nil {
		return nil, protocol.OutcomeUnknown.Errorf("the call was paid for and not sent: %v", err).WithHint("the node asks the gateway for the money")
	} else if err != nil {
		return nil, &unsentError{err}
	}

	sealed := &sealedWire{Conn: conn}
	l := &line{wire: sealed, in: ahp.NewFrameReader(sealed), out: outbox{wire: sealed}}
	done, _, err := l.exchange(ctx, o, result)
	if _, local := errors.AsType[*localError](err); local {
		return nil, err
	} else if sealed.lost != nil {
		return nil, w.lost(o, sealed.lost)
	}
	// The provider has had its last word, and the gateway's follows.
	paid := o.envelope.Rail != ""
	if paid {
		conn.Session().CloseWrite() // the gateway charges only when it hears that the answer is here
	}
	conn.SetReadDeadline(time.Now().Add(settleWithin))
	_, ending := conn.Read(make([]byte, 1))
	if w.note(ending); paid && err == nil && w.last == nil && (ending == io.EOF || errors.Is(ending, protocol.Unreachable)) {
		w.fetchSettlement(ctx, o.envelope)
	}
	switch {
	case err != nil:
		return nil, err
	case ending == nil:
		return nil, protocol.Malformed.Errorf("%s went on after the end of its answer", o.envelope.Provider.Short())
	case w.last == nil || w.last.Type != link.TypeSettlement:
		return nil, w.lost(o, ending)
	}
	done.Settlement = w.last.Settlement
	return done, nil
}

// fetchSettlement waits for a gateway that was lost once the whole answer had come, and may have charged for it.
func (w *passage) fetchSettlement(ctx context.Context, e *ahp.Envelope) {
	ctx, cancel := context.WithTimeout(ctx, settleWithin)
	defer cancel()
	question := &link.Control{Type: link.TypeInquiry, Consumer: e.Consumer, Provider: e.Provider, Nonce: e.Nonce}
	for wait := 10 * time.Millisecond; work.Pause(ctx, wait); wait = min(2*wait, time.Second) {
		answer, err := w.path.askGateway(ctx, w.errand.route, question)
		if err == nil && answer.State == link.StateSettled {
			w.last = &link.Control{Type: link.TypeSettlement, Settlement: answer.Settlement}
		}
		if pay.IsFinal(err) || err == nil && answer.State != link.StateRunning {
			return
		}
	}
}

// handshake waits for the provider to prove its key, and meets the gateway's demand if one comes first.
func (w *passage) handshake(ctx context.Context, conn *cargo.Conn, envelope *ahp.Envelope) error {
	err := conn.Handshake()
	if said, ok := errors.AsType[*cargo.ControlError](err); ok && said.Control.Type == link.TypeDemand {
		payment, failure := w.pay(ctx, said.Control, envelope)
		if failure != nil {
			return failure
		}
		conn.Session().Send(payment) // if this fails, the reason is there to be read
		err = conn.Handshake()
	}
	if w.note(err); err == io.EOF {
		return protocol.Unreachable.Errorf("the gateway %s hung up", w.gate.Peer.Short())
	} else if err != nil {
		return fmt.Errorf("through the gateway %s: %w", w.gate.Peer.Short(), err)
	}
	return nil
}

// note keeps the gateway's last word, if that is what a read met.
func (w *passage) note(err error) {
	if said, ok := errors.AsType[*cargo.ControlError](err); ok && (said.Control.Type == link.TypeSettlement || said.Control.Type == link.TypeAbort) {
		w.last = said.Control
	}
}

// lost words an end that the provider did not give. The gateway's word cannot show that the tool never started.
func (w *passage) lost(o *order, cause error) error {
	what := "was lost before the call ended"
	if w.note(cause); w.last != nil {
		what = fmt.Sprintf("ended the call (%s: %v)", protocol.Printable(string(protocol.ProblemOf(cause).Kind()), 40), cause)
	} else if errors.Is(cause, protocol.Mismatch) {
		return fmt.Errorf("the answer of %s is refused: %w", o.envelope.Provider.Short(), cause)
	}
	return protocol.OutcomeUnknown.Errorf("the gateway %s %s, so the tool may or may not have run", w.gate.Peer.Short(), what).
		WithHint("%s", onceHint(o.envelope.Once))
}

// verifyVia also holds the gateway to the fee that it disclosed, and books any payment that went with the call.
func (e *errand) verifyVia(ctx context.Context, to target, a *arrival) (*Result, error) {
	result, err := e.verifyPeer(ctx, to, a)
	// A call that is sent again gets its first settlement, with the fee of that time.
	if result != nil && !e.wasSentBefore() {
		if fee, due := result.Settlement.GatewayFee(), to.passage.gate.Hello.Fee.Of(result.Settlement.Charge()); fee > due {
			result, err = nil, a.mismatch(fmt.Sprintf("comes with a settlement that takes a fee of %v sat, where the gateway disclosed %v", fee, due))
		}
	}
	to.passage.closePurse(ctx, result)
	return result, err
}

// A sealedWire is a consumer's end of the cargo as a wire. Its Reset only stops what is under
// way, since the gateway's last word is still to be read.
type sealedWire struct {
	*cargo.Conn
	lost error // why a Read failed

	mu      sync.Mutex
	stopped bool
}

func (w *sealedWire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err != nil {
		w.lost, err = err, io.ErrClosedPipe
	}
	return n, err
}

func (w *sealedWire) SetWriteDeadline(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return os.ErrDeadlineExceeded
	}
	return w.Conn.SetWriteDeadline(t)
}

func (w *sealedWire) Reset() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	return w.Conn.SetDeadline(time.Unix(1, 0))
}

func (*sealedWire) isStale() bool     { return true }
func (*sealedWire) reserve(int) error { return nil }
func (*sealedWire) release(int)       {}
