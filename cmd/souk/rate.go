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
		return c.show(rated.Rating, func() {
			where := "goes to the network"
			if !rated.Published {
				where = "stays on this node, since the tool is private"
			}
			fmt.Printf("Rated %s of %s %d/5. The rating %s.\n", line(ahp.ToolName(rated.Tool)), called(rated.Subject), request.Score, where)
		})
	}
	return command
}
