package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"github.com/souk/souk/protocol"
)

// takes checks that a command has from least to most arguments; most < 0 is any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs more arguments", nameOf(command))
		case most == 0 && len(args) > 0 && command.HasSubCommands():
			return unknownCommand(command, args[0])
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%s does not take the argument %q", nameOf(command), args[most])
		}
		return nil
	}
}

// nameOf returns the words that are typed for a command, after the program's.
func nameOf(command *cobra.Command) string { return strings.TrimPrefix(command.CommandPath(), "souk ") }

func asksForJSON(args []string) bool {
	if dash := slices.Index(args, "--"); dash >= 0 {
		args = args[:dash]
	}
	return slices.Contains(args, "--json")
}

// explainMisuse words a bad command line, with how the command is used.
func explainMisuse(command *cobra.Command, err error) *protocol.Problem {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && len(problem.Suggestions) > 0 {
		return problem
	}
	usage := fmt.Sprintf("`%s --help` lists the commands", command.CommandPath())
	if command.HasParent() && !strings.Contains(command.Use, "COMMAND") || !command.HasSubCommands() {
		usage = fmt.Sprintf("usage: %s %s", command.Parent().CommandPath(), command.Use)
	}
	return protocol.Malformed.Errorf("%v", err).WithHint("%s", cmp.Or(protocol.ProblemOf(err).Hint, usage))
}

// otherWords are what other programs call our commands.
var otherWords = map[string][]string{
	"start": {"up"}, "init": {"up"}, "restart": {"up"}, "stop": {"down"}, "whoami": {"status"}, "peers": {"status", "members"},
	"search": {"find"}, "tools": {"find", "shares"}, "ls": {"find", "shares", "list"}, "list": {"find", "shares"}, "run": {"call"},
	"rm": {"unshare", "remove"}, "delete": {"unshare", "remove", "forget"}, "uninstall": {"remove"}, "get": {"show"}, "balance": {"wallet"},
}

// unknownCommand refuses a word, and suggests the commands that it may mean: those that
// others call so, or else are spelt nearly so, and those of that name one level down.
func unknownCommand(parent *cobra.Command, word string) error {
	problem := protocol.Malformed.Errorf("there is no command %.80q", strings.TrimPrefix(parent.CommandPath()+" "+word, "souk "))
	word = strings.ToLower(protocol.Printable(word, 80))
	var meant, near, below []string
	for _, command := range parent.Commands() {
		name := command.Name()
		if slices.Contains(otherWords[word], name) {
			meant = append(meant, name)
		} else if levenshtein.ComputeDistance(word, name) <= min(2, len(word)/2) || len(word) > 2 && strings.HasPrefix(name, word) {
			near = append(near, name)
		}
		if slices.ContainsFunc(command.Commands(), func(sub *cobra.Command) bool { return sub.Name() == word }) {
			below = append(below, name+" "+word)
		}
	}
	if problem.Suggestions = meant; meant == nil {
		problem.Suggestions = append(near, below...)
	}
	return problem
}

// refuseUnknownWords makes each command that only holds others fail when it is given none
// of them, and help when it is given no command. Cobra would print the help and succeed.
func refuseUnknownWords(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.Args, root.RunE = takes(0, 0), func(*cobra.Command, []string) error { return root.Help() }
	for _, command := range root.Commands() {
		if command.Name() == "help" {
			command.Args = func(_ *cobra.Command, args []string) error {
				if topic, rest, _ := root.Find(args); len(rest) > 0 && topic == root {
					return unknownCommand(root, rest[0])
				}
				return nil
			}
		} else if command.Name() == "completion" {
			command.Use = "completion bash|zsh|fish|powershell"
		}
		if !command.Runnable() {
			command.Args = takes(0, 0)
			command.RunE = func(*cobra.Command, []string) error { return misusef("%s needs a command", command.Name()) }
		}
	}
}
