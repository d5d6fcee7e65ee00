package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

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

// parseDuration is time.ParseDuration, with d for days and w for weeks.
func parseDuration(text string) (time.Duration, error) {
	for suffix, unit := range map[string]time.Duration{"d": 24 * time.Hour, "w": 7 * 24 * time.Hour} {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			if n, err := strconv.ParseUint(digits, 10, 13); err == nil {
				return time.Duration(n) * unit, nil
			}
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, misusef("%.40q is not a duration such as 90s, 10m, 2h or 7d", text)
	}
	return d, nil
}
