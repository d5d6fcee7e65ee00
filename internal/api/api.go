// Package api defines each thing that can be asked of a running node, once: as a
// typed request, a typed response and a function. Fronts carry these operations,
// and the command line's --json prints their responses.
package api

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/doctor"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
)

// A Session is what one operation runs on.
type Session struct {
	Node   *node.Node
	Daemon Daemon

	// In and Out are the bytes that stream with the request and the response.
	In  io.Reader
	Out io.Writer
}

// Daemon is what the program around a node adds to it. The program imports this
// package, so it is known here by its methods.
type Daemon interface {
	// Share and Unshare change what the node serves, now and after a restart.
	Share(ctx context.Context, name string, t config.Tool) error
	Unshare(name string) error
	// SetState says how the MCP or model server of a share is doing.
	SetState(name string) SetState
	// URLs returns where the node's servers are.
	URLs() URLs
	// Hub says how devices reach the node, or is nil if it is no hub.
	Hub() *doctor.Hub
	// Config returns the settings and tools in force, and why any of those tools
	// could not be shared.
	Config() (c config.Config, unserved map[string]error)
	// Moved brings the settings and tools into line, if the node is now in another network.
	Moved() error
	// Carried returns the tools that this start showed to another network than the last.
	Carried() []string
	// PageLink returns a one-time link to the operator's page.
	PageLink() (string, error)
	// Dir returns the node's folder.
	Dir() string
	// Stop makes the program end: now, or when its calls have, which it gives so long.
	Stop(now bool) (within time.Duration)
}

// An Op is an operation. It may return a response together with an error.
type Op[Request, Response any] struct {
	name string
	run  func(context.Context, *Session, Request) (Response, error)
}

// Name returns what the operation is called on the wire.
func (op Op[_, _]) Name() string { return op.name }

// Serve runs the operation on a request in JSON.
func (op Op[Request, _]) Serve(ctx context.Context, s *Session, raw []byte) (any, error) {
	var request Request
	if err := protocol.Decode(raw, &request); err != nil {
		return nil, err
	}
	return op.run(ctx, s, request)
}

// An Operation is any Op.
type Operation interface {
	Name() string
	Serve(ctx context.Context, s *Session, request []byte) (any, error)
}

// None is the request or response of an operation that needs none.
type None struct{}

// Operator is everything that a node's operator may do.
var Operator = slices.Concat([]Operation{
	Status, Doctor, PageLink, Down, Keys, ResolveKey, RotateKey, RevokeKey,
	Invite, Join, Members, Kick, Connect, Network, Fork, Follow, Leave,
	Share, Unshare, Shares,
	AddAgent, Agents, RemoveAgent,
	Find, Call, Token,
	RemoveCredit,
	Ledger, LedgerPage, Spending, Receipt,
	Rate, Complain, Standing, ExportRatings, ImportRatings,
	Trust, Untrust, Trusted, Block, Unblock, Blocked,
}, moneyOps, ecashOps, lightningOps, negotiationOps, taskOps, mailOps, deviceOps, backupOps)
