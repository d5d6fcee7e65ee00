package call

import (
	"context"
	"io"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// The provider's half of a call that comes through a gateway, which holds the money.

// A gateway refunds a call whose trailer has not come within twice the tool's timeout and a
// minute, whatever the consumer has had by then. These share out that minute.
const (
	gatewayWaits = 30 * time.Second // for a slow consumer, once the tool's time is up
	lateStart    = 15 * time.Second
)

// A Relayed is a call that a gateway has passed on. Its envelope's signature has been
// checked, and its consumer is at the other end of the Tunnel.
type Relayed struct {
	Envelope *ahp.Envelope // as it was signed
	Gateway  protocol.Key
	Fee      ahp.Fee // that the node has accepted there
	Tunnel   Tunnel
	Arrived  time.Time // when its session opened

	metered bool             // the gateway needs the usage to check the amount
	receipt *ahp.ReceiptBody // once it is signed
	free    *sale            // of a call that cost nothing, which is only in memory
}

// A Tunnel is an encrypted stream to a consumer.
type Tunnel interface {
	// Read fails once the gateway has had anything to say.
	io.ReadWriter
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	Reset() error
	// End tells the gateway what the call cost, or if failure is set, that nothing was signed.
	// It must see to it that Read returns in time.
	End(amount protocol.Amount, usage ahp.Usage, failure error)
}

type tunnelWire struct {
	Tunnel
	memory *memory
}

func (w tunnelWire) Close() error            { return w.Reset() }
func (tunnelWire) isStale() bool             { return true }
func (w tunnelWire) reserve(bytes int) error { return w.memory.reserve(bytes) }
func (w tunnelWire) release(bytes int)       { w.memory.release(bytes) }

// AnswerRelayed serves the call and ends its tunnel, which it reads no more when it returns.
// If it reports that a receipt was signed, the gateway's answer must be given to Conclude.
func (p *Path) AnswerRelayed(r *Relayed) (signed bool) {
	if !p.tasks.Enter() {
		r.Tunnel.End(0, ahp.Usage{}, work.ErrStopping())
		return false
	}
	defer p.tasks.Done()
	share := &memory{pool: &p.relayedBytes}
	defer share.releaseAll() // of frames that were read and not served
	w := tunnelWire{r.Tunnel, share}
	ctx, hangUp := context.WithCancel(p.ctx)
	in, out := &inbox{wire: w, frames: make(chan inbound, readAhead)}, &outbox{wire: w}
	defer context.AfterFunc(p.ctx, func() { w.Reset() })()
	go in.fill(ctx, hangUp)

	var err error
	silent := time.NewTimer(wholeTimeout)
	defer silent.Stop()
	select {
	case <-silent.C:
		err = protocol.Timeout.Errorf("no request came in %v", wholeTimeout)
	case first, ok := <-in.frames:
		if ok {
			err = p.answerOne(ctx, first, in, out, r.Envelope.Consumer, r)
		} else if err = protocol.Cancelled.Errorf("no request came"); isProblem(in.err) {
			err = in.err
		}
	}
	if signed = r.receipt != nil; !signed {
		if out.add(&ahp.Frame{Type: ahp.Abort, Problem: protocol.ProblemOf(err)}, nil) == nil {
			out.flush(time.Now().Add(lastWords))
		}
		r.Tunnel.End(0, ahp.Usage{}, err)
	} else if r.metered { // a caller that took no receipt is charged all the same
		r.Tunnel.End(r.receipt.Charge(), r.receipt.Usage, nil)
	} else {
		r.Tunnel.End(r.receipt.Charge(), ahp.Usage{}, nil)
	}
	hangUp()
	for range in.frames {
	}
	return signed
}

// match checks the terms in a req frame against those that the gateway was shown, and
// returns them with the provider named.
func (r *Relayed) match(framed ahp.Envelope, self protocol.Key) (*ahp.Envelope, error) {
	signed := r.Envelope.ServedBy(self)
	framed.Gateway, framed.Session = signed.Gateway, signed.Session // the handshake has bound those
	switch {
	case framed != *signed:
		return nil, protocol.EnvelopeMismatch.Errorf("the request's terms are not those of the signed envelope")
	case signed.Deal != "":
		return nil, protocol.EnvelopeMismatch.Errorf("no deal applies to a call through a gateway")
	}
	return signed, nil
}

// priceRelayed sees that the gateway holds enough for the call.
func (j *job) priceRelayed(ceiling protocol.Amount) error {
	pricing, e := j.pricing, j.envelope
	switch {
	case e.Price != 0 && (e.Price < pricing.Price || e.Per != pricing.Per): // the draft's envelope has no price
		return protocol.PriceChanged.Errorf("%q now costs %s, and this call up to %v sat", j.tool.Name, pricing.Words(), ceiling)
	case e.MaxCharge() < ceiling:
		return protocol.EnvelopeMismatch.Errorf("the call may cost %v sat, and its envelope allows %v", ceiling, e.MaxCharge())
	}
	j.ceiling, j.rail = ceiling, e.Rail
	return nil
}

// checkStart refuses a paid call that might not end before its gateway gives it up.
func (j *job) checkStart() error {
	within := j.tool.Timeout + min(j.tool.Timeout, lateStart)
	if j.relayed != nil && j.ceiling > 0 && time.Since(j.relayed.Arrived) > within {
		return protocol.Unavailable.Errorf("a paid call of %q through a gateway must start within %v", j.tool.Name, within)
	}
	return nil
}

// checkReplay refuses to give again a result that is not paid for yet, on terms that hold too little for it.
func (p *Path) checkReplay(j *job) error {
	if j.relayed == nil {
		return nil
	}
	open, _, err := store.Load[*sale](p.Store, saleKey(j.gateway(), j.id))
	if open == nil {
		return err
	}
	receipt, err := ahp.OpenReceipt(open.Row.Receipt)
	if e := j.envelope; err == nil && (e.Rail == "" || e.Rail == ahp.RailFree || e.MaxCharge() < receipt.Charge()) {
		return protocol.OutcomeUnknown.Errorf("the call has run for %v sat, which is not settled yet, and its envelope allows less", receipt.Charge())
	}
	return err
}

// gateway returns the one that the order came through, or the zero key.
func (o *order) gateway() protocol.Key {
	if o.relayed == nil {
		return protocol.Key{}
	}
	return o.relayed.Gateway
}
