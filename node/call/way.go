package call

import (
	"cmp"
	"context"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A way is the steps that differ between a call to a peer, through a gateway, and to a URL.
type way struct {
	// choose decides who gets the call, and so who sees its data.
	choose func(*Path, context.Context, *errand) (target, error)
	// attempt has the call paid for and sent. With no result, it says whether it may be sent again.
	attempt func(*Path, context.Context, *errand, target) (_ *Result, again bool, _ error)
	// verify checks the papers against what was really sent and received. If they hold, it
	// returns the result, and with it the tool's failure if any.
	verify func(*errand, context.Context, target, *arrival) (*Result, error)
}

// An arrival is what came of sending a call, unchecked.
type arrival struct {
	*Outcome
	envelope    *ahp.Envelope
	requestHash protocol.Hash
	got         *download
}

func (e *errand) way() way {
	switch {
	case e.byURL():
		return way{(*Path).chooseSite, (*Path).attemptWeb, (*errand).verifyWeb}
	case e.route != nil:
		return way{(*Path).chooseVia, (*Path).attemptVia, (*errand).verifyVia}
	}
	return way{(*Path).choosePeer, (*Path).attemptPeer, (*errand).verifyPeer}
}

func (p *Path) choose(ctx context.Context, e *errand) (target, error) {
	if err := p.CheckCallee(e.Provider); err != nil {
		return target{}, err
	}
	to, err := e.way().choose(p, ctx, e)
	to.Network = cmp.Or(to.Network, p.Network.ID())
	return to, err
}
