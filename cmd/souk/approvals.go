package main

import (
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

func (c *cli) approvals() *cobra.Command {
	return &cobra.Command{
		Use:   "approvals",
		Short: "List what waits for your yes or no",
		Long: `List what waits for you, each with all of its terms: an agent's offers and acceptances,
deals that the other side has signed, and vendors that registered over HTTP.`,
		Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			waiting, err := control.Do(command.Context(), c.dir, api.Approvals, api.None{})
			if err != nil {
				return err
			}
			return c.show(waiting, func() {
				if len(waiting) == 0 {
					c.note("Nothing waits for you.")
					return
				}
				for i, a := range waiting {
					if i > 0 {
						fmt.Println()
					}
					printApproval(a)
				}
				c.note("Answer with `souk approve ID` or `souk deny ID`.")
			})
		},
	}
}

func printApproval(a access.Approval) {
	asks := ""
	if a.Agent != "" {
		asks = ", asked by the agent " + a.Agent
	}
	fmt.Printf("%s  %s  %s%s\n", a.ID, a.Time.Local().Format(time.DateTime), a.Kind, asks)
	c := conversation{w: os.Stdout}
	c.say("%s", a.Summary)
	var proposal negotiate.Proposal
	if json.Unmarshal(a.Detail, &proposal) == nil { // other kinds have only their summary
		if offer, err := anp.ParseOffer(proposal.Offer); err == nil {
			c.terms(offer)
			c.say("The rest: souk negotiate log %s", shortID(proposal.Session))
		}
	}
}

func (c *cli) approve() *cobra.Command {
	return c.answer("approve", "Say yes to something that waits", "Approved", api.Approve)
}

func (c *cli) deny() *cobra.Command {
	return c.answer("deny", "Say no to something that waits", "Denied", api.Deny)
}

func (c *cli) answer(name, short, done string, op api.Op[api.IDRequest, *api.Answered]) *cobra.Command {
	return &cobra.Command{
		Use:               name + " ID",
		Short:             short,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeApprovals),
		RunE: func(command *cobra.Command, args []string) error {
			a, err := control.Do(command.Context(), c.dir, op, api.IDRequest{ID: args[0]})
			if err != nil {
				return err
			}
			return c.show(a, func() {
				fmt.Printf("%s: %s\n", done, line(a.Summary))
				if a.Session != nil {
					fmt.Println(standingOf(*a.Session))
				}
			})
		},
	}
}

func (c *cli) completeApprovals(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(c, command, api.Approvals, func(waiting []access.Approval) (ids []string) {
		for _, a := range waiting {
			ids = append(ids, cobra.CompletionWithDesc(a.ID, protocol.Printable(a.Summary, 60)))
		}
		return ids
	})
}
