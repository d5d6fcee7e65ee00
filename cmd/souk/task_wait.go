package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
)

func (c *cli) waitTask() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait ID [--from N]",
		Short: "Print a task's output as it comes, until the task ends",
		Long: `Print a task's output as it comes, and end as souk call would. Leaving does not cancel the task,
and a task that has ended can be read again.`,
		Example: `  souk task wait $id > talk.txt
  souk task wait $id --from $(wc -c < talk.txt) >> talk.txt     # after an interruption`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeTasks),
	}
	var reading api.TaskReading
	command.Flags().Int64Var(&reading.From, "from", 0, "leave out the first `N` bytes, which you have")
	command.Flags().IntVar(&reading.Restarts, "restarts", 0, "with --from: those bytes are from after the tool's `N`th restart")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if reading.From < 0 || reading.From > protocol.MaxInteger || reading.Restarts < 0 {
			return misusef("--from and --restarts are from 0 to %d", int64(protocol.MaxInteger))
		}
		ctx, stop := context.WithCancel(command.Context())
		defer stop()
		reading.ID = args[0]
		t, err := control.Do(ctx, c.dir, api.TaskStatus, api.IDRequest{ID: reading.ID})
		if err != nil {
			return err
		}
		if reading.From == 0 {
			reading.Restarts = t.Restarts
		}
		var received atomic.Int64
		if isTerminal(os.Stderr) {
			latest := c.followTask(ctx, reading.ID, t)
			c.progress.show(func() string {
				return fmt.Sprintf("%s; %s received", protocol.Printable(stateOf(latest.Load()), 45), size(received.Load()))
			})
		}

		var whole wholeResult
		output, finish := c.resultWriter(&whole)
		answered, err := control.Stream(ctx, c.dir, api.WaitTask, reading, nil, io.MultiWriter(output, counter{&received}))
		if finish(); answered != nil {
			return c.finishCall(*answered, whole.Bytes(), err)
		}
		if !c.json { // which has printed none of it
			reading.From += received.Load()
		}
		return c.explainWait(ctx, reading, err)
	}
	return command
}

// followTask keeps the latest news of a task, until ctx ends.
func (c *cli) followTask(ctx context.Context, id string, t *api.Task) *atomic.Pointer[api.Task] {
	var latest atomic.Pointer[api.Task]
	latest.Store(t)
	go func() {
		for tick := time.Tick(250 * time.Millisecond); ; <-tick {
			t, err := control.Do(ctx, c.dir, api.TaskStatus, api.IDRequest{ID: id})
			if err != nil {
				return // the wait reports it
			}
			latest.Store(t)
		}
	}()
	return &latest
}

// explainWait tells a wait that was cut off, and can be taken up at rest, from a task that failed.
func (c *cli) explainWait(ctx context.Context, rest api.TaskReading, failure error) error {
	resume := "souk task wait " + line(rest.ID)
	if rest.From > 0 {
		resume += fmt.Sprint(" --from ", rest.From)
		if rest.Restarts > 0 {
			resume += fmt.Sprint(" --restarts ", rest.Restarts)
		}
	}
	if ctx.Err() != nil {
		c.note("The task goes on. For the rest of it: %s", resume)
		return failure
	}
	problem := protocol.ProblemOf(failure)
	t, err := control.Do(ctx, c.dir, api.TaskStatus, api.IDRequest{ID: rest.ID})
	switch {
	case err == nil && t.Restarts != rest.Restarts && problem.Kind() == protocol.Conflict:
		return problem.WithHint("drop what you have, and read it from the start: souk task wait %s", rest.ID)
	case err == nil && t.State.Ended():
		return hintParams(failure)
	case problem.Kind() == protocol.OutcomeUnknown || problem.Kind() == protocol.Cancelled || problem.Kind() == protocol.Unavailable:
		return protocol.Unavailable.Errorf("the node stopped, and has kept the task").WithHint("when it runs again: %s", resume)
	}
	return failure
}
