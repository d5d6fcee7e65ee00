package task

import (
	"context"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
)

// A Board holds a node's tasks. A nil agent is the operator, who sees all.
type Board struct{}

func errNotYet() error { return protocol.Unavailable.Errorf("tasks are not written yet") }

func (b *Board) Submit(ctx context.Context, agent *access.Agent, r Request) (*Task, error) {
	return nil, errNotYet()
}
func (b *Board) Status(agent *access.Agent, id string) (*Task, error) { return nil, errNotYet() }
func (b *Board) List(agent *access.Agent) ([]*Task, error)            { return nil, errNotYet() }
func (b *Board) Cancel(ctx context.Context, agent *access.Agent, id string) (*Task, error) {
	return nil, errNotYet()
}
func (b *Board) Forget(agent *access.Agent, id string) error { return errNotYet() }
func (b *Board) Wait(ctx context.Context, agent *access.Agent, id string, r Reader) (*call.Result, error) {
	return nil, errNotYet()
}
