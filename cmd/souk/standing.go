package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) standing() *cobra.Command {
	var request api.StandingRequest
	command := &cobra.Command{
		Use:   "standing KEY [--policy voice|ahp]",
		Short: "Show how far you can rely on a provider, and why",
		Long: `Show a provider's standing with you, and what makes it up.

Under the policy voice, from -1 to 1, what counts is your own experience and the ratings
of keys that have a voice with you: those you trust, the members of your network, and
those that they vouch for. Under ahp, from 0 to 1, anyone's rating counts by the money
that was settled, which a provider can fake.`,
		Example:           "  souk standing shop\n  souk standing shop --policy ahp",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
	}
	command.Flags().StringVar(&request.Policy, "policy", "", "judge by this `policy`, voice or ahp (default the node's own)")
	command.RegisterFlagCompletionFunc("policy", cobra.FixedCompletions(config.Policies(), cobra.ShellCompDirectiveNoFileComp))
	command.RunE = func(_ *cobra.Command, args []string) error {
		if _, err := new(config.Settings).PolicyNamed(request.Policy); err != nil {
			return misuse{err}
		}
		request.Key = args[0]
		s, err := control.Do(command.Context(), c.dir, api.Standing, request)
		if err != nil {
			return err
		}
		return c.show(s, func() { printStanding(s) })
	}
	return command
}

func printStanding(s *api.StandingOf) {
	fmt.Printf("%s stands at %s with you, on a scale %s (policy: %s).\n", called(s.Who), signed(s.Standing.Standing), s.Scale, s.Policy)
	if s.Blocked {
		fmt.Println("You have blocked it, so it is never called, whatever its standing.")
	}
	var rows [][]string
	for _, part := range s.Parts {
		words := part.Said
		if !part.Rater.Key.IsZero() {
			words = called(part.Rater) + " " + words
		}
		if len(part.Tags) > 0 { // quoted, so that they cannot pass for ours
			words += ", tagged " + quoteAll(part.Tags, ", ")
		}
		if part.Why != "" {
			words += "; " + part.Why
		}
		rows = append(rows, []string{"", signed(part.Weight), words})
	}
	printTable(os.Stdout, rows)
	if s.Ratings == 0 {
		fmt.Println("This node holds no rating of it.")
	}
	for _, ratings := range s.NotCounted {
		fmt.Printf("Not counted: %s.\n", ratings)
	}
}
