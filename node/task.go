package node

import (
	"context"
	"errors"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/task"
)

// Tasks returns the tasks that the node and its agents have submitted.
func (n *Node) Tasks() *task.Board { return n.stay.Load().tasks }

// Submit stores a call, whose tool may be NAME@KEY, to be made in the background. The task is
// on disk when Submit returns.
func (n *Node) Submit(ctx context.Context, r task.Request) (*task.Task, error) {
	return n.submit(ctx, nil, r)
}

func (n *Node) submit(ctx context.Context, agent *access.Agent, r task.Request) (*task.Task, error) {
	if err := n.resolve(&r.Request); err != nil {
		return nil, err
	}
	return n.Tasks().Submit(ctx, agent, r)
}

// WaitTask is the board's Wait, which goes on when the node moves.
func (n *Node) WaitTask(ctx context.Context, id string, r task.Reader) (*Result, error) {
	return n.waitTask(ctx, nil, id, r)
}

func (n *Node) waitTask(ctx context.Context, agent *access.Agent, id string, r task.Reader) (*Result, error) {
	for {
		s := n.stay.Load()
		result, err := s.tasks.Wait(ctx, agent, id, r)
		closed, cut := errors.AsType[*task.Closed](err)
		if !cut || !n.awaitNext(ctx, s) {
			return result, err
		}
		r = closed.Rest
	}
}

// Submit is the node's, within the agent's grants.
func (a *Agent) Submit(ctx context.Context, r task.Request) (*task.Task, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.submit(ctx, agent, r)
}

// Task returns one of the agent's tasks. Any other is NotFound.
func (a *Agent) Task(id string) (*task.Task, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.Tasks().Status(agent, id)
}

// Tasks returns the agent's tasks, oldest first.
func (a *Agent) Tasks() ([]*task.Task, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.Tasks().List(agent)
}

// CancelTask is the board's Cancel, for one of the agent's tasks.
func (a *Agent) CancelTask(ctx context.Context, id string) (*task.Task, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.Tasks().Cancel(ctx, agent, id)
}

// ForgetTask is the board's Forget, for one of the agent's tasks.
func (a *Agent) ForgetTask(id string) error {
	agent, err := a.current()
	if err != nil {
		return err
	}
	return a.node.Tasks().Forget(agent, id)
}

// WaitTask is the node's, for one of the agent's tasks.
func (a *Agent) WaitTask(ctx context.Context, id string, r task.Reader) (*Result, error) {
	agent, err := a.current()
	if err != nil {
		return nil, err
	}
	return a.node.waitTask(ctx, agent, id, r)
}
