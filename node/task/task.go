// Package task runs calls that are stored first and collected later, so that they outlast a
// lost connection or a restart of either side.
//
// The sender's half (board.go, errand.go) makes an ordinary call, with an id and a carrier of
// its own. The provider's half (host.go, job.go) queues what that carrier brings, serves it by
// the one call path, and keeps the output. docs/task-protocol.md has what passes between them.
package task

import (
	"io"
	"time"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A Request is a task to submit. Its Body is read to the end first. Output, Progress and Tender
// must not be set: Wait takes the result. With an ID, the same request again returns the same
// task for as long as that is kept.
type Request struct {
	call.Request

	// ExecuteTimeout bounds the run, and not the wait for it. The tool's own timeout holds too.
	ExecuteTimeout time.Duration
}

// A State is how far a task has come.
type State string

// The states.
const (
	Queued    State = "queued"   // on this node's disk
	Accepted  State = "accepted" // on its provider's too
	Running   State = "running"
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Done || s == Failed || s == Cancelled }

// A Task is what its sender knows of one.
type Task struct {
	ID       string       `json:"id"`
	Tool     string       `json:"tool"`
	Provider protocol.Key `json:"provider"`
	Agent    string       `json:"agent,omitempty"` // empty for the operator
	State    State        `json:"state"`

	// Waiting says what keeps a task from going on, such as that its provider is away.
	Waiting string `json:"waiting,omitempty"`
	// Cancelling says that it was cancelled, and its provider has yet to say how it ended.
	Cancelling bool `json:"cancelling,omitzero"`

	Submitted       time.Time      `json:"submitted"`
	EstimatedFinish time.Time      `json:"estimated_finish,omitzero"`
	Finished        time.Time      `json:"finished,omitzero"`
	Progress        *tool.Progress `json:"progress,omitzero"`

	Output      int64  `json:"output"` // bytes that can be read so far
	ContentType string `json:"content_type,omitempty"`
	// Restarts counts the times that output was dropped, because a safe tool ran again after a crash.
	Restarts int `json:"restarts,omitzero"`

	Receipt ahp.ReceiptID     `json:"receipt,omitempty"`
	Problem *protocol.Problem `json:"problem,omitzero"` // set if it failed or was cancelled
}

// A Reader says how Wait passes a task on. The zero value returns the result whole.
type Reader struct {
	// From is the offset of the first byte wanted. Restarts is the task's when the bytes before
	// it were read: if the output has started over since, Wait fails with Conflict.
	From     int64
	Restarts int

	// Output is as a call's: trust it only if Wait returns no error.
	Output io.Writer
	// Changed is told of the task at first, and after changes. Wait waits for it.
	Changed func(*Task)
}
