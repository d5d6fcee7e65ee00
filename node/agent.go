package node

import (
	"context"
	"slices"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// An Agent is the node as one agent may use it. It has no way to anything that is the
// operator's. Each method goes by the agent's grants as they are then, and fails with
// Unauthorized once the agent has been removed. It is safe for concurrent use.
type Agent struct {
	node        *Node
	name, token string
}

// Agent returns the handle of an agent that was added to Agents.
func (n *Node) Agent(name string) (*Agent, error) { return n.handle(n.agents.Named(name)) }

// AgentHolding returns the handle of the agent whose token this is.
func (n *Node) AgentHolding(token string) (*Agent, error) { return n.handle(n.agents.Holding(token)) }

func (n *Node) handle(a *access.Agent, err error) (*Agent, error) {
	if err != nil {
		return nil, err
	}
	return &Agent{n, a.Name, a.Token}, nil
}

func (a *Agent) current() (*access.Agent, error) { return a.node.agents.Holding(a.token) }

// Name returns what the ledger calls the agent.
func (a *Agent) Name() string { return a.name }

// Grants returns what the agent may do now. Its lists must not be changed.
func (a *Agent) Grants() (access.Grants, error) {
	agent, err := a.current()
	if err != nil {
		return access.Grants{}, err
	}
	return agent.Grants, nil
}

// Find is the node's, less the tools that the agent may not call.
func (a *Agent) Find(ctx context.Context, words string) ([]discovery.Listing, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	listings, err := a.node.Find(ctx, words)
	path := a.node.stay.Load().path
	return slices.DeleteFunc(listings, func(l discovery.Listing) bool { return !path.Allows(agent, l) }), err
}

// Tools returns, in order of name, what the agent can call by bare name: the tools of
// the node, its members and its trusted keys. Each name comes once, as listed by the
// provider that would get the call.
func (a *Agent) Tools() ([]discovery.Listing, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.stay.Load().path.Reachable(agent)
}

// ToolsChanged returns a channel that is closed when what Tools returns may have
// changed. Take it before calling Tools.
func (a *Agent) ToolsChanged() <-chan struct{} { return a.node.reach.Next() }

// Call is the node's, within the agent's grants. The ledger names the agent, and its
// call ids are its own.
func (a *Agent) Call(ctx context.Context, r Request) (*Result, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.call(ctx, agent, r)
}

// Describe returns the tool that Call would reach by NAME or NAME@KEY, and whose it is.
func (a *Agent) Describe(ctx context.Context, name string) (discovery.Listing, error) {
	r := Request{Tool: name}
	agent, err := a.current()
	if err == nil {
		err = a.node.resolve(&r)
	}
	if err != nil {
		return discovery.Listing{}, err
	}
	return a.node.stay.Load().path.Describe(ctx, agent, r)
}

// Quote is the node's, within the agent's grants.
func (a *Agent) Quote(ctx context.Context, r Request) (*call.Quote, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.quote(ctx, agent, r)
}

// Rate is the node's, for a call that this agent made. Without the grant to publish,
// the rating counts on this node and stays here.
func (a *Agent) Rate(ctx context.Context, id ahp.ReceiptID, score int, tags ...string) (*Rated, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	row, err := a.Row(id)
	if err != nil {
		return nil, err
	}
	row.Private = row.Private || !agent.PublishRatings
	return a.node.rate(ctx, row, score, tags)
}

// Row returns the ledger's record of a call that this agent made. Any other is NotFound.
func (a *Agent) Row(id ahp.ReceiptID) (*store.Row, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	row, err := a.node.Ledger().Get(id)
	if err == nil && agent.Made(row) {
		return row, nil
	} else if err != nil && protocol.ProblemOf(err).Kind() != protocol.NotFound {
		return nil, err
	}
	return nil, protocol.NotFound.Errorf("the agent %q made no call with the receipt %s", a.name, id)
}
