package msg

import (
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// The types of a task's messages. A task goes by the msg_id of its request, which all the others name.
const (
	TypeTaskRequest  = "task_request"
	TypeTaskAccept   = "task_accept"
	TypeTaskReject   = "task_reject" // Refusal
	TypeTaskProgress = "task_progress"
	TypeTaskCancel   = "task_cancel" // Reply
	TypeTaskResult   = "task_result"
)

// A TaskRequest asks for a tool, or a device's capability, to be run.
type TaskRequest struct {
	Capability  string         `json:"capability"`
	Provider    DID            `json:"provider,omitempty"` // to a hub: the device or node that is to run it
	Params      jsontext.Value `json:"params,omitzero"`
	Text        *string        `json:"task_desc,omitzero"`   // the body, if it is text
	Data        []byte         `json:"data_base64,omitzero"` // or else
	ContentType string         `json:"content_type,omitempty"`

	// ExecuteTimeout is the seconds for which the task may run. How long the envelope is
	// worth delivering has no bearing on it.
	ExecuteTimeout float64 `json:"execute_timeout,omitzero"`
}

// Body returns the request's body, or nil if it has none.
func (r *TaskRequest) Body() []byte {
	if r.Text != nil {
		return []byte(*r.Text)
	}
	return r.Data
}

// SetBody gives the request a body.
func (r *TaskRequest) SetBody(body []byte) {
	if r.Text, r.Data = nil, body; utf8.Valid(body) {
		r.Text, r.Data = new(string(body)), nil
	}
}

// A TaskAccept says that a task is stored, and will be run.
type TaskAccept struct {
	ReplyTo         string `json:"reply_to"`
	EstimatedFinish int64  `json:"estimated_finish,omitzero"` // Unix milliseconds
}

// A TaskProgress says how far a task has come.
type TaskProgress struct {
	ReplyTo string `json:"reply_to"`
	tool.Progress
}

// A TaskResult says how a task ended.
type TaskResult struct {
	ReplyTo     string            `json:"reply_to"`
	Result      jsontext.Value    `json:"result,omitzero"`        // text as a string, or any other JSON
	Data        []byte            `json:"result_base64,omitzero"` // or else
	ContentType string            `json:"content_type,omitempty"`
	Problem     *protocol.Problem `json:"problem,omitzero"` // set if it failed

	Receipt    jsontext.Value `json:"receipt,omitzero"`
	Settlement jsontext.Value `json:"settlement,omitzero"`
}

// Output returns the result's bytes, and their type.
func (r *TaskResult) Output() (_ []byte, contentType string) {
	given := r.ContentType
	if len(given) > 255 || strings.ContainsFunc(given, protocol.IsControl) {
		given = ""
	}
	if text, err := jsontext.AppendUnquote(nil, r.Result); err == nil {
		return text, given
	} else if len(r.Result) > 0 {
		return r.Result, "application/json"
	}
	return r.Data, given
}

// SetOutput gives the result its bytes. They stay as they are, so that a receipt's hash still fits them.
func (r *TaskResult) SetOutput(output []byte, contentType string) {
	r.Result, r.Data, r.ContentType = nil, output, contentType
	if text, err := jsontext.AppendQuote(nil, output); err == nil {
		r.Result, r.Data = text, nil
	}
}
