package api

import (
	"context"
	"time"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
)

var taskOps = []Operation{SubmitTask, TaskStatus, Tasks, WaitTask, CancelTask, ForgetTask}

// A Task is a call that is stored first and collected later.
type Task struct {
	task.Task
	Name string `json:"provider_name,omitempty"` // as the operator named it
}

func (s *Session) task(t *task.Task, err error) (*Task, error) {
	if err != nil {
		return nil, err
	}
	return &Task{*t, s.who(t.Provider).Name}, nil
}

// A TaskRequest is a call to store. Its body is the session's input.
type TaskRequest struct {
	CallRequest
	Timeout string `json:"timeout,omitempty"` // a duration, which bounds the run and not the wait
}

// SubmitTask returns when the task is on disk.
var SubmitTask = Op[TaskRequest, *Task]{"task-submit", func(ctx context.Context, s *Session, r TaskRequest) (_ *Task, err error) {
	var timeout time.Duration
	if r.Timeout != "" {
		if timeout, err = config.ParseDuration(r.Timeout); err != nil {
			return nil, err
		}
	}
	request := s.request(r.CallRequest)
	request.Output = nil
	return s.task(s.Node.Submit(ctx, task.Request{Request: request, ExecuteTimeout: timeout}))
}}

// TaskStatus says how far a task has come.
var TaskStatus = Op[IDRequest, *Task]{"task-status", func(_ context.Context, s *Session, r IDRequest) (*Task, error) {
	return s.task(s.Node.Tasks().Status(nil, r.ID))
}}

// Tasks lists those of the operator and of every agent, oldest first.
var Tasks = Op[None, []Task]{"tasks", func(_ context.Context, s *Session, _ None) ([]Task, error) {
	all, err := s.Node.Tasks().List(nil)
	listed, names := make([]Task, len(all)), map[protocol.Key]string{}
	for i, t := range all {
		if _, known := names[t.Provider]; !known {
			names[t.Provider] = s.who(t.Provider).Name
		}
		listed[i] = Task{*t, names[t.Provider]}
	}
	return listed, err
}}

// A TaskReading is where in a task's output to start, as in task.Reader.
type TaskReading struct {
	ID       string `json:"id"`
	From     int64  `json:"from,omitzero"`
	Restarts int    `json:"restarts,omitzero"`
}

// WaitTask writes a task's output to the session's, and ends as Call does.
var WaitTask = Op[TaskReading, *Called]{"task-wait", func(ctx context.Context, s *Session, r TaskReading) (*Called, error) {
	result, err := s.Node.WaitTask(ctx, r.ID, task.Reader{From: r.From, Restarts: r.Restarts, Output: s.Out})
	if result == nil {
		return nil, err
	}
	return calledOf(result), err
}}

// CancelTask stops a task, or has it stopped when its provider is back.
var CancelTask = Op[IDRequest, *Task]{"task-cancel", func(ctx context.Context, s *Session, r IDRequest) (*Task, error) {
	return s.task(s.Node.Tasks().Cancel(ctx, nil, r.ID))
}}

// ForgetTask deletes a task that has ended, with its output, and returns what it was.
var ForgetTask = Op[IDRequest, *Task]{"task-forget", func(_ context.Context, s *Session, r IDRequest) (*Task, error) {
	t, err := s.Node.Tasks().Status(nil, r.ID)
	if err == nil {
		err = s.Node.Tasks().Forget(nil, r.ID)
	}
	return s.task(t, err)
}}
