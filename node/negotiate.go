package node

import "github.com/souk/souk/node/negotiate"

// Negotiations returns the node's negotiations and mandates. Its As(nil) acts as the operator.
func (n *Node) Negotiations() *negotiate.Desk { return n.stay.Load().desk }

// Negotiator returns the node's negotiations as the agent may use them.
func (a *Agent) Negotiator() (*negotiate.Negotiator, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.Negotiations().As(agent), nil
}
