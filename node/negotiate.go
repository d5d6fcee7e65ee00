package node

import (
	"context"

	"github.com/souk/souk/node/negotiate"
)

// Negotiations returns the node's negotiations and mandates. Its As(nil) acts as the operator.
func (n *Node) Negotiations() *negotiate.Desk { return n.stay.Load().desk }

func (n *Node) deskAfter(ctx context.Context, closed *stay) *negotiate.Desk {
	if !n.awaitNext(ctx, closed) {
		return nil
	}
	return n.Negotiations()
}

// Negotiator returns the node's negotiations as the agent may use them.
func (a *Agent) Negotiator() (*negotiate.Negotiator, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.Negotiations().As(agent), nil
}
