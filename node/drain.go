package node

import (
	"context"
	"time"

	"github.com/souk/souk/node/work"
)

// lastAnswers is how long answers that have been sent get to arrive, since closing a
// connection discards what is on its way.
const lastAnswers = 500 * time.Millisecond

// Drain is the first half of a clean stop, and Close the second. It makes the node
// refuse new calls for good, and returns when those that it serves, makes and relays
// have ended, or with an error when ctx does.
//
// Tasks that run here are waited for; those that are queued, or run elsewhere, go on at
// the next start. While a tool still runs, the node may make the calls that it needs.
func (n *Node) Drain(ctx context.Context) error {
	empty := n.traffic.Begin()
	if empty == nil { // but a call may have only just ended
		work.Pause(ctx, time.Until(n.traffic.LastAnswer().Add(lastAnswers)))
		return nil
	}
	select {
	case <-empty:
		work.Pause(ctx, lastAnswers)
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Draining reports whether Drain has been called.
func (n *Node) Draining() bool { return n.traffic.Begun() }

// Running returns how many calls the node is serving, tasks among them, and how many it is making.
func (n *Node) Running() (served, made int) { return n.traffic.Running() }
