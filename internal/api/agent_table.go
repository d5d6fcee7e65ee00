package api

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// ForAgents is everything that an agent may do.
var ForAgents = slices.Concat([]AgentOperation{findTools, callTool, quoteCall, rateCall, getReceipt}, taskTools, mailTools, negotiationTools)

// An AgentSession is what an agent's operation runs on.
type AgentSession struct {
	Agent    *node.Agent
	Last     *LastCall
	Progress func(tool.Progress) // nil if nobody asked for it
}

// A LastCall is what "last" means to one client of an agent. It is safe for concurrent use.
type LastCall struct{ receipt atomic.Pointer[ahp.ReceiptID] }

// Call makes a call, and keeps it as the last if it was answered.
func (s *AgentSession) Call(ctx context.Context, r node.Request) (*node.Result, error) {
	r.Progress = s.Progress
	result, err := s.Agent.Call(ctx, r)
	if result != nil {
		id := result.Receipt.ID
		s.Last.receipt.Store(&id)
	}
	return result, err
}

func (s *AgentSession) receiptID(text string) (ahp.ReceiptID, error) {
	if !strings.EqualFold(text, "last") {
		return ahp.ReceiptID(text), nil
	}
	if id := s.Last.receipt.Load(); id != nil {
		return *id, nil
	}
	return "", protocol.NotFound.Errorf("no call has been answered in this session").WithHint("give the receipt's id")
}

// An AgentOperation is one thing that an agent may do, described for a model.
type AgentOperation struct {
	Name, About string
	ReadOnly    bool

	// Schema returns the JSON Schema of the request.
	Schema func() *jsonschema.Schema
	// Serve runs the operation on a request in JSON. The response is a *node.Result, which
	// may come with an error, or else a value to be shown as JSON.
	Serve func(ctx context.Context, s *AgentSession, request []byte) (any, error)
}

// agentOp completes an operation from its function. The tags of Request describe its members.
func agentOp[Request, Response any](op AgentOperation, run func(context.Context, *AgentSession, Request) (Response, error)) AgentOperation {
	op.Schema = func() *jsonschema.Schema {
		schema, err := jsonschema.For[Request](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
			reflect.TypeFor[jsontext.Value](): {Type: "object"},
			reflect.TypeFor[[]byte]():         {Type: "string"},
			reflect.TypeFor[*string]():        {Type: "string"},
		}})
		if err != nil {
			panic(err) // a request of a type that JSON cannot carry
		}
		return schema
	}
	op.Serve = func(ctx context.Context, s *AgentSession, raw []byte) (any, error) {
		var request Request
		// A member that was passed over would be an argument lost without a word.
		if err := protocol.Decode(raw, &request, json.RejectUnknownMembers(true)); err != nil {
			return nil, err
		}
		return run(ctx, s, request)
	}
	return op
}
