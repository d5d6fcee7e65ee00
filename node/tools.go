package node

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A Request is a call to make, and a Result is one that was answered.
type (
	Request = call.Request
	Result  = call.Result
)

// Share starts to serve a tool, in place of any that has its name.
func (n *Node) Share(t tool.Tool) error {
	return n.changeShelf(func(shelf *call.Shelf) error { return shelf.Share(t) })
}

// Unshare stops serving a tool that was given to Share. Calls under way run to their end.
func (n *Node) Unshare(name string) error {
	return n.changeShelf(func(shelf *call.Shelf) error {
		if n.hub != nil {
			return n.hub.Unshare(shelf, name)
		}
		return shelf.Unshare(name)
	})
}

// changeShelf does not wait for a move, which may itself be waiting for the handler that asks.
func (n *Node) changeShelf(change func(*call.Shelf) error) error {
	if !n.moving.TryRLock() {
		return protocol.Unavailable.Errorf("the node is moving to another network, or stopping")
	}
	defer n.moving.RUnlock()
	return change(n.Shelf())
}

// Find returns the live tools that match plain words, the best first. With no
// words it lists those of the node and its connected peers. Blocked keys' are left out.
func (n *Node) Find(ctx context.Context, words string) ([]discovery.Listing, error) {
	listings, err := n.Discovery().Find(ctx, words)
	return slices.DeleteFunc(listings, func(l discovery.Listing) bool { return n.Reputation().Blocks(l.Provider) }), err
}

// Call calls a tool, whose name may be NAME@KEY to say whose, or a URL. When it returns
// a Result, the receipt has been checked and is in the ledger, on disk.
//
// A tool that ran and failed gives both a Result and an error, so that the call
// can still be rated.
func (n *Node) Call(ctx context.Context, r Request) (*Result, error) { return n.call(ctx, nil, r) }

// Serve answers a call for one of the node's own tools that came by another way than
// libp2p, such as HTTP. The caller must have proved that it holds its key; the zero key
// is one that gave none. Otherwise it is as Call, but for Provider and Anyone.
func (n *Node) Serve(ctx context.Context, caller protocol.Key, r Request) (*Result, error) {
	return n.stay.Load().path.Serve(ctx, caller, r)
}

// Spendable returns the balance that the node keeps for a key, and the overdraft that it allows it.
func (n *Node) Spendable(key protocol.Key) (_ pay.Balance, credit protocol.Amount, _ error) {
	return n.stay.Load().path.Spendable(key)
}

// Token proves the node's key to the AHP server at a URL, and returns the token that it gives.
func (n *Node) Token(ctx context.Context, url string) (ahp.Token, error) {
	return n.stay.Load().path.Token(ctx, url)
}

// Quote says who would get a call, and the most that it would cost.
func (n *Node) Quote(ctx context.Context, r Request) (*call.Quote, error) {
	return n.quote(ctx, nil, r)
}

func (n *Node) quote(ctx context.Context, agent *access.Agent, r Request) (*call.Quote, error) {
	if err := n.resolve(&r); err != nil {
		return nil, err
	}
	return n.stay.Load().path.Quote(ctx, agent, r)
}

func (n *Node) call(ctx context.Context, agent *access.Agent, r Request) (*Result, error) {
	if err := n.resolve(&r); err != nil {
		return nil, err
	}
	return n.traffic.Make(func() (*Result, error) { return n.stay.Load().path.Call(ctx, agent, r) })
}

// resolve moves the KEY of a NAME@KEY to the request's Provider, and spells out a key in its Via.
func (n *Node) resolve(r *Request) (err error) {
	if r.Via, err = n.resolveGateway(r.Via); err != nil {
		return err
	}
	name, whose, named := strings.Cut(r.Tool, "@")
	if !named || ahp.IsAddress(r.Tool) {
		return nil
	}
	provider, err := n.ResolveKey(whose)
	if err == nil && !r.Provider.IsZero() && r.Provider != provider {
		err = protocol.Malformed.Errorf("the request names two providers")
	}
	r.Tool, r.Provider = name, provider
	return err
}

// Reconcile tries once to finish each payment and paid call whose outcome is not known, and
// says why any is left. The node does so by itself.
func (n *Node) Reconcile(ctx context.Context) error {
	return errors.Join(n.stay.Load().path.Inquire(ctx), n.wallet.Recover(ctx))
}
