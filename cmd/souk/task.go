package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
)

func (c *cli) task() *cobra.Command {
	command := &cobra.Command{
		Use:   "task COMMAND",
		Short: "Call a tool in the background, and collect the result later",
		Long: `A task is a call that is stored first and collected later. It waits for a provider that is away,
and outlasts a lost connection and a restart of either node. An ID is a task's id, or the start of one.`,
		Example: `  id=$(souk task submit transcribe --data @talk.wav)
  souk task status $id
  souk task wait $id > talk.txt`,
	}
	command.AddCommand(
		c.submitTask(),
		c.onTask("status", "Say how far a task has come", api.TaskStatus, printTask),
		c.waitTask(),
		c.onTask("cancel", "Cancel a task that waits or runs", api.CancelTask, printCancelled),
		c.listTasks(),
		c.onTask("forget", "Delete a task that has ended or is being cancelled, and its output", api.ForgetTask, func(t *api.Task) {
			fmt.Printf("Forgot %s.\n", line(t.ID))
		}),
	)
	return command
}

func (c *cli) submitTask() *cobra.Command {
	command := &cobra.Command{
		Use:   "submit TOOL [name=text]... [name:=json]... [--data TEXT|@FILE|-]",
		Short: "Store a call, and print the task's id",
		Long: `Store a call, and print the task's id once it is on this node's disk. The arguments are those of
souk call. The provider may be away, if TOOL@KEY names it or it is the one last known for the name.`,
		Args:              takes(1, -1),
		ValidArgsFunction: first(c.completeTools),
	}
	read := callFlags(command)
	command.Flags().Lookup("id").Usage = "submit only once: while the task is kept, the same `id` and request give it again"
	for _, name := range []string{"via", "rail", "unlinked"} {
		command.Flags().MarkHidden(name) // the node says why a task cannot have them
	}
	var timeout string
	command.Flags().StringVar(&timeout, "timeout", "", "end the run after this `duration`; waiting to start does not count")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if command.Flags().Changed("timeout") {
			if most, err := config.ParseDuration(timeout); err != nil {
				return misuse{err}
			} else if most == 0 {
				return misusef("--timeout must be above 0")
			}
		}
		request, body, err := read(args)
		if err != nil {
			return err
		}
		if body != os.Stdin || !isTerminal(os.Stdin) {
			c.progress.say("storing the task")
		}
		if request.BodySize > 0 {
			body = io.LimitReader(body, request.BodySize) // the file may be growing
		}
		t, err := control.Stream(command.Context(), c.dir, api.SubmitTask, api.TaskRequest{CallRequest: request, Timeout: timeout}, body, io.Discard)
		if err != nil {
			return hintParams(err)
		}
		return c.show(t, func() {
			fmt.Println(line(t.ID))
			if isTerminal(os.Stderr) {
				c.note("The task for %s is %s. `souk task wait ID` prints its result.", line(providerOf(t)), t.State)
			}
		})
	}
	return command
}

// onTask makes a command that does one thing to one task.
func (c *cli) onTask(name, about string, op api.Op[api.IDRequest, *api.Task], words func(*api.Task)) *cobra.Command {
	return &cobra.Command{
		Use:               name + " ID",
		Short:             about,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeTasks),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := control.Do(command.Context(), c.dir, op, api.IDRequest{ID: args[0]})
			if err != nil {
				return err
			}
			return c.show(t, func() { words(t) })
		},
	}
}

func (c *cli) listTasks() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List your tasks and your agents', oldest first",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			tasks, err := control.Do(command.Context(), c.dir, api.Tasks, api.None{})
			if err != nil {
				return err
			}
			return c.show(tasks, func() {
				if len(tasks) == 0 {
					c.note("There are no tasks. `souk task submit TOOL` makes one.")
					return
				}
				rows := [][]string{{"TASK", "TOOL", "PROVIDER", "BY", "SUBMITTED", "OUTPUT", "STATE"}}
				for _, t := range tasks {
					rows = append(rows, []string{
						t.ID, t.Tool, providerOf(&t), cmp.Or(t.Agent, "you"), t.Submitted.Local().Format(time.DateTime), size(t.Output), protocol.Printable(stateOf(&t), 60),
					})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}

func (c *cli) completeTasks(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(c, command, api.Tasks, func(tasks []api.Task) (ids []string) {
		for _, t := range tasks {
			ids = append(ids, cobra.CompletionWithDesc(line(t.ID), line(t.Tool)+", "+string(t.State)))
		}
		return ids
	})
}

func providerOf(t *api.Task) string { return called(api.Who{Key: t.Provider, Name: t.Name}) }

// stateOf words how far a task has come. Some of the words are its provider's.
func stateOf(t *api.Task) string {
	if t.State.Ended() {
		return string(t.State)
	}
	words := []string{string(t.State)}
	if t.Cancelling {
		words = append(words, "being cancelled")
	}
	if p := t.Progress; p != nil {
		if p.Total > 0 {
			words = append(words, fmt.Sprintf("%.10g of %.10g", p.Done, p.Total))
		} else if p.Done > 0 {
			words = append(words, fmt.Sprintf("%.10g so far", p.Done))
		}
		if p.Message != "" {
			words = append(words, p.Message)
		}
	}
	if t.Waiting != "" {
		words = append(words, t.Waiting)
	}
	return strings.Join(words, ", ")
}

func printTask(t *api.Task) {
	var s sheet
	when := func(label string, at time.Time) {
		if !at.IsZero() {
			s.add(label, at.Local().Format(time.DateTime))
		}
	}
	s.add("Task", t.ID)
	s.add("Tool", t.Tool)
	s.add("Provider", providerOf(t))
	if t.Agent != "" {
		s.add("Agent", t.Agent)
	}
	s.add("State", stateOf(t))
	when("Submitted", t.Submitted)
	if when("Ended", t.Finished); !t.State.Ended() {
		when("Expected", t.EstimatedFinish)
	}
	s.add("Output", size(t.Output))
	if t.Restarts > 0 {
		s.add("Restarts", fmt.Sprint(t.Restarts))
	}
	if t.Receipt != "" {
		s.add("Receipt", string(t.Receipt))
	}
	if t.Problem != nil {
		s.add("Problem", t.Problem.Error())
	}
	s.print()
}

func printCancelled(t *api.Task) {
	switch id := line(t.ID); {
	case t.State == task.Cancelled:
		fmt.Printf("Cancelled %s.\n", id)
	case t.State.Ended():
		fmt.Printf("%s had already ended: %s.\n", id, t.State)
	default:
		fmt.Printf("Cancelling %s. It ends when %s has answered.\n", id, line(providerOf(t)))
	}
}
