package gateway

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A call is one session between a consumer and a provider.
type call struct {
	*Gateway
	consumer *party
	in, out  *link.Session // the consumer's, and once it is open the provider's
	envelope jsontext.Value
	early    []byte        // the first of the handshake, if it came before the payment
	over     atomic.Bool   // the provider has ended
	heard    chan struct{} // closed when the consumer has ended too

	terms  *ahp.Envelope // with the provider
	id     ahp.SettlementID
	tool   listing // as of admission
	before *record // of the same call, if it has been settled

	ceiling protocol.Amount // what is held
	hold    *pay.Hold
	ticket  *pay.Ticket // nil unless money came with the call
}

// call runs a call, and ends it with a settlement or an abort for each party.
func (g *Gateway) call(consumer *party, s *link.Session, envelope jsontext.Value) {
	defer g.config.Drain.Hold()()
	defer g.config.Drain.Answered()
	c := &call{Gateway: g, consumer: consumer, in: s, envelope: envelope}
	settlement, err := c.run()
	last := &link.Control{Type: link.TypeSettlement, Settlement: settlement}
	if err != nil {
		last = link.Abort(err)
		g.config.Log.Debug("a relayed call was aborted", "call", c.id, "reason", last.Problem.Kind())
	}
	if c.out != nil && err != nil && g.config.Store.Err() != nil {
		// An abort promises a refund, and the settlement may have reached the disk.
		c.out.Reset()
		s.Reset()
	} else if c.out != nil {
		end(c.out, last)
	}
	last.Change = c.change()
	end(s, last)
}

// run returns when the call holds nothing any more, and an inquiry has a final answer.
func (c *call) run() (settlement jsontext.Value, err error) {
	if err := c.admit(); err != nil {
		return nil, err
	}
	done, err := c.awaitTurn()
	if err != nil {
		return nil, err
	}
	defer done()
	if err := c.relayed.take(c.tool.provider.claimant, 1); err != nil {
		return nil, err
	}
	defer c.relayed.give(c.tool.provider.claimant, 1)
	defer func() { c.hold.Release() }()
	if repeated, err := c.recall(); err != nil {
		return nil, err
	} else if !repeated {
		if err := c.secure(); err != nil {
			return nil, err
		}
	}
	trailer, err := c.relay()
	if err != nil {
		return nil, err
	}
	return c.settle(trailer)
}

// admit checks the envelope, and finds or selects its provider.
func (c *call) admit() error {
	signed, err := ahp.OpenEnvelope(c.envelope)
	if err != nil {
		return err
	}
	e := &signed.Envelope
	switch {
	case e.Consumer != c.consumer.Peer || e.Gateway != c.self || e.Session != c.in.ID():
		return protocol.Mismatch.Errorf("the envelope was made for another session")
	case e.Deal != "":
		return protocol.Malformed.Errorf("a deal does not apply to a call through a gateway")
	case c.config.Store.Err() != nil:
		return errNoLedger()
	case c.config.Drain.Begun():
		return errStopping()
	}
	if err := c.serves(e.Consumer); err != nil {
		return err
	}
	if e.Provider.IsZero() {
		if c.tool, err = c.choose(e, true); err != nil {
			return err
		}
		c.in.SetWriteDeadline(time.Now().Add(speakWithin))
		err = c.in.Send(&link.Control{Type: link.TypeSelected, Registrations: []jsontext.Value{c.tool.registration.Bytes()}})
	} else if found := c.listings(e.Consumer, e.Provider, e.Tool); len(found) == 0 {
		return errNotListed(e.Provider, e.Tool)
	} else {
		c.tool = found[0]
		err = c.checkKeys(c.tool.registration)
	}
	c.terms = e.ServedBy(c.tool.provider.Peer)
	c.id = c.terms.CallID()
	return err
}

func (c *call) timeout() time.Duration {
	seconds := min(c.tool.Timeout, int64(tool.MaxTimeout/time.Second))
	return cmp.Or(time.Duration(seconds)*time.Second, tool.DefaultTimeout)
}

// patience is how long a provider has: a call may wait for its turn there as long as it may run.
func (c *call) patience() time.Duration { return 2*c.timeout() + c.limits.grace }

// awaitTurn waits for any earlier session of the same call to end.
func (c *call) awaitTurn() (done func(), _ error) {
	if done, free := c.turns.Try(string(c.id)); free {
		return done, nil
	}
	ctx, cancel := context.WithTimeout(c.consumer.ctx, c.patience())
	defer cancel()
	done, err := c.turns.Take(ctx, string(c.id))
	if err != nil {
		return nil, protocol.OutcomeUnknown.Errorf("the same call is still running")
	}
	return done, nil
}

// relay copies cargo both ways until the provider has ended, and returns its trailer.
func (c *call) relay() (trailer jsontext.Value, err error) {
	ctx, cancel := context.WithTimeout(c.consumer.ctx, speakWithin)
	c.out, err = c.tool.provider.Open(ctx)
	if cancel(); errors.Is(err, protocol.Limit) {
		return nil, err
	} else if err != nil {
		return nil, errProviderLost()
	}
	defer c.over.Store(true)
	due, spare := time.Now().Add(c.timeout()), c.limits.late
	c.out.SetDeadline(time.Now().Add(c.patience()))
	c.in.SetReadDeadline(time.Time{})
	c.heard = make(chan struct{})
	c.tasks.Go(c.carryRequest)

	for listening := true; ; {
		cargo, control, err := c.out.Read()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, protocol.Timeout.Errorf("the provider did not end the call within %v", c.patience())
		case err != nil:
			return nil, errProviderLost()
		case control != nil && control.Type == link.TypeUsage:
			return control.Usage, nil
		case control != nil:
			return nil, reasonOf(control)
		case listening:
			// A consumer that stalls past the tool's time has hung up. The trailer is
			// behind the cargo that it did not take, and the provider is still due.
			late := time.Now()
			if late.Before(due) {
				late = due
			}
			c.in.SetWriteDeadline(late.Add(min(spare, lateCargo)))
			err := pass(c.in, cargo)
			spare -= max(0, time.Since(late))
			if listening = err == nil && spare > 0; !listening {
				c.in.Reset()
			}
		}
	}
}

// lateCargo is how long a consumer has for each piece that comes when the tool's time is up.
const lateCargo = 2 * time.Second

// carryRequest passes on the envelope and the consumer's cargo, and at last that it has hung up.
func (c *call) carryRequest() {
	defer close(c.heard)
	err := c.out.Send(&link.Control{Type: link.TypeCall, Envelope: c.envelope})
	if err == nil && c.early != nil {
		err = pass(c.out, c.early)
	}
	for err == nil {
		switch cargo, _, _ := c.in.Read(); {
		case cargo == nil && !c.over.Load():
			c.out.Send(&link.Control{Type: link.TypeCancel}) // relay learns of a provider that is lost
			return
		case cargo == nil:
			return
		case !c.over.Load():
			err = pass(c.out, cargo)
		}
	}
}

// awaitDelivery returns when the consumer has the whole answer, has hung up, or has had time for
// either. Until then the answer may be only in the gateway's memory, and would end with it.
func (c *call) awaitDelivery() error {
	select {
	case <-c.heard:
	case <-time.After(c.limits.delivery):
	}
	if c.ctx.Err() != nil {
		return errStopping()
	}
	return nil
}

func pass(to *link.Session, cargo []byte) error {
	if err := to.WriteCargo(cargo); err != nil {
		return err
	}
	return to.Flush()
}

func errProviderLost() error { return protocol.Unavailable.Errorf("the gateway has lost the provider") }

// reasonOf takes only the kind of a provider's abort. Its words are for the cargo.
func reasonOf(abort *link.Control) error {
	if abort.Type != link.TypeAbort || abort.Problem == nil || !abort.Problem.Kind().IsKnown() {
		return protocol.OutcomeUnknown.Errorf("the provider ended the call with neither its usage nor a reason")
	}
	kind := abort.Problem.Kind()
	return kind.Errorf("the provider ended the call: %s", kind)
}
