package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/protocol"
)

// takes checks that a command has from least to most arguments; most < 0 is any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs more arguments", command.Name())
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%s does not take the argument %q", command.Name(), args[most])
		}
		return nil
	}
}

func asksForJSON(args []string) bool {
	if dash := slices.Index(args, "--"); dash >= 0 {
		args = args[:dash]
	}
	return slices.Contains(args, "--json")
}

// explainMisuse words a bad command line, with how the command is used.
func explainMisuse(command *cobra.Command, err error) *protocol.Problem {
	// Cobra lists the commands that come close on further lines.
	first, more, _ := strings.Cut(err.Error(), "\n")
	problem := protocol.Malformed.Errorf("%s", first)
	if _, near, ok := strings.Cut(more, "?"); ok {
		problem.Suggestions = strings.Fields(near)
		return problem
	}
	usage := "`souk help` lists the commands"
	if command.HasParent() {
		usage = fmt.Sprintf("usage: %s %s", command.Parent().CommandPath(), command.Use)
	}
	return problem.WithHint("%s", cmp.Or(protocol.ProblemOf(err).Hint, usage))
}

// refuseUnknownTopics makes cobra's own commands fail when they are given a word
// that they do not know. They would print their help and succeed.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			command.Use, command.Args = "completion bash|zsh|fish|powershell", takes(0, 0)
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
}
