package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol/ahp"
)

func (c *cli) rate() *cobra.Command {
	var request api.RateRequest
	command := &cobra.Command{
		Use:   "rate RECEIPT_ID|last SCORE [--tag T]...",
		Short: "Rate a call from 1 to 5",
		Long: `Rate a call that you made from 1 (bad) to 5 (good). Rating it again replaces the rating.

The rating goes to the whole network. It tells who called which tool and when,
but nothing of the request or the result. That of a private tool stays here.`,
		Example:           "  souk rate last 5 --tag fast",
		Args:              takes(2, 2),
		ValidArgsFunction: first(cobra.FixedCompletions([]string{"last"}, cobra.ShellCompDirectiveNoFileComp)),
	}
	command.Flags().StringArrayVar(&request.Tags, "tag", nil, "add this short `word`, such as accurate")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		request.Receipt = args[0]
		if request.Score, err = strconv.Atoi(args[1]); err != nil || request.Score < 1 || request.Score > 5 {
			return misusef("the score is a whole number from 1 to 5, not %.20q", args[1])
		}
		rated, err := control.Do(command.Context(), c.dir, api.Rate, request)
		if err != nil {
			return err
		}
		return c.show(rated.Rating, func() { printRated(rated, request.Score) })
	}
	return command
}

func printRated(rated *api.Rated, score int) {
	var revised string
	if rated.Replaces != 0 {
		revised = fmt.Sprintf(", in place of your %d/5", rated.Replaces)
	}
	where := "goes to the network"
	if rated.ByReceipt {
		where = "stays on this node, since the call has no settlement and its receipt is private"
	} else if !rated.Published {
		where = "stays on this node, since the tool is private, or was called by URL or across a move"
	} else if rated.Elsewhere {
		where = "counts for you, and goes to the network where you made the call once you are back there"
	}
	fmt.Printf("Rated %s of %s %d/5%s. The rating %s.\n", line(ahp.ToolName(rated.Tool)), called(rated.Subject), score, revised, where)
}

func (c *cli) complain() *cobra.Command {
	var request api.ComplainRequest
	command := &cobra.Command{
		Use:   "complain KEY [--tag T]... [--withdraw]",
		Short: "Complain of a provider that gave you no receipt",
		Long: `Complain of a provider that took a call and signed nothing, so that there is no call to rate.

A complaint is published. It counts as a rating of 1 with you, and with those who give
you a voice. You have one for each provider: complaining again replaces it.`,
		Example:           "  souk complain shop --tag no-receipt\n  souk complain shop --withdraw",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
	}
	command.Flags().StringArrayVar(&request.Tags, "tag", nil, "add this short `word`, such as no-receipt")
	command.Flags().BoolVar(&request.Withdraw, "withdraw", false, "take your complaint back")
	command.RegisterFlagCompletionFunc("tag", cobra.NoFileCompletions)
	command.RunE = func(_ *cobra.Command, args []string) error {
		if request.Key = args[0]; request.Withdraw && len(request.Tags) > 0 {
			return misusef("--withdraw takes no --tag")
		}
		made, err := control.Do(command.Context(), c.dir, api.Complain, request)
		if err != nil {
			return err
		}
		return c.show(made.Complaint, func() {
			if made.Elsewhere {
				fmt.Printf("Withdrew your complaint of %s. The network where you made it is told once you are back there.\n", called(made.Subject))
			} else if request.Withdraw {
				fmt.Printf("Withdrew your complaint of %s. The withdrawal goes to the network.\n", called(made.Subject))
			} else {
				fmt.Printf("Complained of %s. The complaint goes to the network, and counts as a rating of 1/5.\n", called(made.Subject))
			}
		})
	}
	return command
}
