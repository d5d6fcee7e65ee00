package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/pay"
)

func (c *cli) statement() *cobra.Command {
	return &cobra.Command{
		Use:               "statement KEY",
		Short:             "Compare your books with another node's",
		Long:              "Show both nodes' records of their accounts side by side, and exit 1 if they disagree.",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			c.progress.say("asking for its books")
			s, err := control.Do(command.Context(), c.dir, api.Statement, api.MoneyRequest{With: args[0]})
			if err != nil {
				return err
			}
			if err := c.show(s, func() { printStatement(s) }); err != nil || s.Agree {
				return err
			}
			c.note("hint: they differ for a moment during a call or a payment. If it lasts, `souk ledger --entries --with %s` lists your side", s.With.Short())
			return errReported
		},
	}
}

func printStatement(s *api.StatementWith) {
	name := called(api.Who{Key: s.With, Name: s.Name})
	var rows [][]string
	account := func(title string, ours, theirs pay.Book) {
		if ours == (pay.Book{}) && ours == theirs {
			return
		}
		rows = append(rows, []string{title, "YOUR BOOKS", "THEIRS", ""})
		add := func(label string, ours, theirs pay.Balance) {
			row := []string{"  " + label, ours.String(), theirs.String()}
			if ours != theirs {
				row = append(row, "differs")
			}
			rows = append(rows, row)
		}
		add("topped up", ours.ToppedUp, theirs.ToppedUp)
		add("settled", ours.Settled, theirs.Settled)
		if ours.Earned != 0 || theirs.Earned != 0 {
			add("earned", ours.Earned, theirs.Earned)
		}
		add("withdrawn", ours.Withdrawn, theirs.Withdrawn)
		add("charged", ours.Charged, theirs.Charged)
		add("balance", ours.Balance, theirs.Balance)
	}
	account("Your account at "+name, s.Ours.AsConsumer, s.Theirs.AsProvider)
	account("The account of "+name+" here", s.Ours.AsProvider, s.Theirs.AsConsumer)
	if len(rows) > 0 {
		printTable(os.Stdout, rows)
	} else {
		fmt.Printf("No money has moved between you and %s.\n", name)
	}
	if s.Credit > 0 {
		fmt.Printf("It lets you owe up to %v sat.\n", s.Credit)
	}
	if s.Agree {
		fmt.Println("The books agree.")
	} else {
		fmt.Println("The books disagree.")
	}
}
