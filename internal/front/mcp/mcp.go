// Package mcp shows the network to an agent as one MCP server: the agent's operations, and
// each tool that it may call. Front serves Streamable HTTP, and Bridge joins stdio to that.
package mcp

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/work"
)

// A Front serves MCP to agents. It is safe for concurrent use.
type Front struct {
	log     *slog.Logger
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// An agent's handle includes its token, so one that is removed and added again starts afresh.
	desks map[node.Agent]*desk
}

// New returns a front, which must be closed.
func New(log *slog.Logger) *Front {
	f := &Front{log: log, desks: map[node.Agent]*desk{}}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f
}

// Serve answers one request of an agent that has been authenticated.
func (f *Front) Serve(w http.ResponseWriter, r *http.Request, agent *node.Agent) {
	if d := f.deskOf(agent); d != nil {
		d.ServeHTTP(w, r)
	} else {
		refuse(w, nil, work.ErrStopping())
	}
}

// deskOf returns nil once the front is closed.
func (f *Front) deskOf(agent *node.Agent) *desk {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil
	}
	d := f.desks[*agent]
	if d == nil {
		d = newDesk(f.ctx, agent, f.log)
		f.desks[*agent] = d
		changed := agent.ToolsChanged() // before any request reads the list
		f.running.Go(func() {
			d.run(changed)
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.desks, *agent)
		})
	}
	return d
}

// Close cancels the calls under way, and ends every session.
func (f *Front) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.running.Wait()
}
