package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/store"
)

func (c *cli) deals() *cobra.Command {
	command := &cobra.Command{
		Use:   "deals [waive ID]",
		Short: "List the agreed prices, and what remains of each",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			deals, err := control.Do(command.Context(), c.dir, api.Deals, api.None{})
			if err != nil {
				return err
			}
			return c.show(deals, func() {
				if len(deals) == 0 {
					c.note("There are no deals. `souk help negotiate` says how to make one.")
					return
				}
				printDeals(deals)
			})
		},
	}
	command.AddCommand(&cobra.Command{
		Use:   "waive ID",
		Short: "Give up what is left of a deal in which you buy",
		Long:  "Give up what is left of a deal in which you buy, for good. Your calls pay the list price again.\nThe start of its id will do.",
		Args:  takes(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			waived, err := control.Do(command.Context(), c.dir, api.WaiveDeal, api.IDRequest{ID: args[0]})
			if err != nil {
				return err
			}
			return c.show(waived, func() { fmt.Printf("Waived %s. Calls pay the list price again.\n", line(waived.ID)) })
		},
	})
	return command
}

func printDeals(deals []api.Deal) {
	rows := [][]string{{"YOU", "TOOL", "PRICE", "REMAINING", "UNTIL", "DEAL"}}
	for _, d := range deals {
		you := map[store.Role]string{store.Consumer: "buy from ", store.Provider: "sell to "}[d.Role] + called(api.Who{Key: d.With, Name: d.Name})
		if len(d.Lines) == 0 {
			rows = append(rows, []string{you, "no tool", "", "", "", d.ID})
		}
		for _, l := range d.Lines {
			remaining := fmt.Sprintf("%d of %d %s", l.Remaining, l.Quantity, l.Unit)
			if l.State != "live" {
				remaining += ", " + l.State
			}
			rows = append(rows, []string{you, l.Tool, l.Words(), remaining, l.Ends.Local().Format(time.DateOnly), d.ID})
		}
	}
	printTable(os.Stdout, rows)
}
