package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/reputation"
)

func (c *cli) trust() *cobra.Command {
	var name string
	command := &cobra.Command{
		Use:   "trust [KEY [--as NAME]]",
		Short: "Trust a key, or list those you trust",
		Long: `Trust a key: its ratings then count for you, and a call by bare name may go to it.
Trust is private, and opens none of your tools. With no key, list those you trust.`,
		Example:           "  souk trust ed25519:Fy3k0cQ1xA --as alice",
		Args:              takes(0, 1),
		ValidArgsFunction: first(c.completeKeys),
	}
	command.Flags().StringVar(&name, "as", "", "call it by this `name`")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 && name != "" {
			return misusef("--as needs a key to name")
		} else if len(args) == 0 {
			return c.listTrusted(command)
		}
		who, err := control.Do(command.Context(), c.dir, api.Trust, api.KeyRequest{Key: args[0], Name: name})
		if err != nil {
			return err
		}
		return c.show(who, func() { fmt.Printf("You trust %s.\n", inFull(*who)) })
	}
	return command
}

func inFull(who api.Who) string {
	if who.Name == "" {
		return who.Key.String()
	}
	return fmt.Sprintf("%s (%s)", who.Name, who.Key)
}

func (c *cli) listTrusted(command *cobra.Command) error {
	trusted, err := control.Do(command.Context(), c.dir, api.Trusted, api.None{})
	if err != nil {
		return err
	}
	return c.show(trusted, func() {
		if len(trusted) == 0 {
			c.note("You trust nobody yet.")
			return
		}
		rows := [][]string{{"KEY", "NAME"}}
		for _, who := range trusted {
			rows = append(rows, []string{who.Key.String(), who.Name})
		}
		printTable(os.Stdout, rows)
	})
}

func (c *cli) untrust() *cobra.Command {
	return &cobra.Command{
		Use:               "untrust KEY",
		Short:             "Stop trusting a key",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			who, err := control.Do(command.Context(), c.dir, api.Untrust, api.KeyRequest{Key: args[0]})
			if err != nil {
				return err
			}
			return c.show(who, func() { fmt.Printf("You do not trust %s.\n", inFull(*who)) })
		},
	}
}

func (c *cli) standing() *cobra.Command {
	return &cobra.Command{
		Use:   "standing KEY",
		Short: "Show how far you can rely on a provider, and why",
		Long: `Show a provider's standing with you, from -1 to 1, and what makes it up.
Only your own experience and the ratings of keys that you trust count.`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			s, err := control.Do(command.Context(), c.dir, api.Standing, api.KeyRequest{Key: args[0]})
			if err != nil {
				return err
			}
			return c.show(s, func() { printStanding(s) })
		},
	}
}

// maxReasons is how many of a standing's reasons are put into words.
const maxReasons = 10

func printStanding(s *api.StandingOf) {
	fmt.Printf("%s stands at %s with you, from %s.\n", called(s.Who), signed(s.Standing.Standing), plural(s.Ratings, "rating"))
	for _, reason := range s.Because[:min(len(s.Because), maxReasons)] {
		fmt.Printf("  %7s  %s\n", signed(reason.Weight), line(explainReason(reason, s.Calls)))
	}
	if more := len(s.Because) - maxReasons; more > 0 {
		fmt.Printf("  and %s, of less weight\n", plural(more, "more rater"))
	}
	if s.Voiceless > 0 {
		fmt.Printf("Not counted: %s from outside the keys that you trust.\n", plural(s.Voiceless, "rating"))
	}
	if untimely := s.Uncounted - s.Voiceless; untimely > 0 {
		fmt.Printf("Not counted: %s outdone by newer ones, or dated in the future.\n", plural(untimely, "rating"))
	}
}

func explainReason(r reputation.Reason, calls reputation.Calls) string {
	var parts []string
	if r.Count > 0 {
		rated := fmt.Sprintf("rated it %d/5", r.Score)
		if r.Count > 1 {
			rated = fmt.Sprintf("rated it %d times, last %d/5", r.Count, r.Score)
		}
		if len(r.Tags) > 0 {
			rated += " (" + strings.Join(r.Tags, ", ") + ")"
		}
		parts = append(parts, rated)
	}
	if !r.Own {
		return called(api.Who{Key: r.Rater, Name: r.Name}) + ", whom you trust, " + strings.Join(parts, "")
	}
	if total := calls.OK + calls.Failed; total > 0 {
		parts = append(parts, fmt.Sprintf("made %s, of which %d failed", plural(int(total), "call"), calls.Failed))
	}
	return "you " + strings.Join(parts, ", and ")
}
