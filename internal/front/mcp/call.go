package mcp

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// An order is one tools/call.
type order struct {
	name      string
	arguments []byte
	client    string // whose last call it becomes
	modern    bool
	progress  func(tool.Progress)
}

// call answers an order. Only an unknown tool is an error of the protocol: any other failure
// is a result, which the model can read and act on.
func (d *desk) call(ctx context.Context, o order) (sdk.Result, error) {
	ctx, cancel := work.Within(ctx, d.ctx)
	defer cancel()
	if len(o.arguments) == 0 || string(o.arguments) == "null" {
		o.arguments = []byte("{}")
	}
	s := &api.AgentSession{Agent: d.agent, Last: d.lastOf(o.client), Progress: o.progress}

	var answer *result
	if op := ownOperation(o.name); op != nil {
		answer = operate(ctx, s, op, o.arguments)
	} else if e, err := d.list.find(o.name); err != nil {
		return nil, rpcError(err)
	} else if e == nil {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("unknown tool %.128q", o.name)}
	} else {
		answer = passOn(ctx, s, e, o.arguments)
	}
	if o.modern {
		answer.Type = "complete"
		answer.setMeta(sdk.MetaKeyServerInfo, identity())
	} else if answer.Structured.Kind() != '{' { // all that the older revisions allow
		answer.Structured = nil
	}
	return answer, nil
}

func (d *desk) lastOf(client string) *api.LastCall {
	last, known := d.lasts.Get(client)
	if !known {
		last = new(api.LastCall)
		if first, raced, _ := d.lasts.PeekOrAdd(client, last); raced {
			return first
		}
	}
	return last
}

// operate runs one of the agent's operations.
func operate(ctx context.Context, s *api.AgentSession, op *api.AgentOperation, arguments []byte) *result {
	response, err := op.Serve(ctx, s, arguments)
	if called, ok := response.(*node.Result); ok && called != nil {
		answer := resultOf(called, err)
		if cost := called.Receipt.Charge(); cost > 0 {
			answer.addText(fmt.Sprintf("Cost: %v sat", cost))
		}
		answer.addText("Receipt: " + protocol.Printable(string(called.Receipt.ID), 200)) // few clients show _meta to the model
		return answer
	} else if err != nil {
		return resultOf(nil, err)
	}
	answer := new(result)
	if answer.Structured, err = json.Marshal(response); err != nil {
		return resultOf(nil, err)
	}
	answer.addText(string(answer.Structured))
	return answer
}

// passOn calls a listed tool, and adds nothing to its content.
func passOn(ctx context.Context, s *api.AgentSession, e *entry, arguments []byte) *result {
	request := node.Request{Tool: e.source.Name, Params: arguments}
	if e.source.InputSchema == nil {
		var split struct {
			Data *string        `json:"data"`
			Rest jsontext.Value `json:",embed"`
		}
		// A "data" that is not text is a parameter like any other.
		if protocol.Decode(arguments, &split) == nil && split.Data != nil {
			request.Data, request.Params = []byte(*split.Data), split.Rest
		}
	}
	called, err := s.Call(ctx, request)
	if problem := protocol.ProblemOf(err); problem != nil && problem.CallID != "" {
		// A listed tool takes no id, and call_tool spells its name and its body otherwise.
		rest := `the same arguments as "arguments"`
		if request.Data != nil {
			rest = `the same "data", and any other arguments as "arguments"`
		}
		err = problem.WithHint(`it may have been charged: to get its result without paying twice, give call_tool {"tool":%q,"id":%q} with %s`,
			request.Tool, problem.CallID, rest)
	}
	answer := resultOf(called, err)
	// Clients demand a structured result of a tool that has a schema for one.
	if e.shown.OutputSchema != nil && err == nil && called.ContentType != tool.MCPResult && jsontext.Value(called.Data).IsValid() {
		answer.Structured = called.Data
	}
	return answer
}
