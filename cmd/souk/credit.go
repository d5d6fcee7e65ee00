package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
)

func (c *cli) credit() *cobra.Command {
	command := &cobra.Command{
		Use:   "credit [KEY|members N|none] | credit settle KEY N",
		Short: "Let others call your paid tools now, and pay later",
		Long: `Let a key, or each member of your network, owe you up to N sat. A key's own
overdraft counts in place of the members', until "none" removes it. With no
arguments, list them.`,
		Example:           "  souk credit members 500\n  souk credit alice 0\n  souk credit alice none\n  souk credit settle alice 120",
		Args:              takes(0, 2),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				credits, err := control.Do(command.Context(), c.dir, api.Credits, api.None{})
				if err != nil {
					return err
				}
				return c.show(credits, func() { c.printCredits(credits) })
			}
			op := api.SetCredit
			if len(args) == 2 && strings.EqualFold(args[1], "none") {
				op, args[1] = api.RemoveCredit, "0"
			}
			request, err := keyAndAmount(args)
			if err != nil {
				return err
			}
			credit, err := control.Do(command.Context(), c.dir, op, request)
			if err != nil {
				return err
			}
			return c.show(credit, func() { fmt.Printf("Credit for %s: %v sat.\n", debtorOf(*credit), credit.Overdraft) })
		},
	}
	command.SetFlagErrorFunc(explainNegative)
	command.AddCommand(c.settleDebt())
	return command
}

func keyAndAmount(args []string) (api.MoneyRequest, error) {
	if len(args) < 2 {
		return api.MoneyRequest{}, misusef("credit needs an amount")
	}
	amount, err := config.ParseSat(args[1])
	if err != nil {
		return api.MoneyRequest{}, misuse{err}
	}
	return api.MoneyRequest{With: args[0], Amount: amount}, nil
}

// explainNegative words the error for an amount such as -5, which looks like a flag.
func explainNegative(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && strings.IndexAny(unknown.GetSpecifiedShortnames(), "0123456789.") == 0 {
		_, err = config.ParseSat("-" + unknown.GetSpecifiedShortnames())
	}
	return err
}

func debtorOf(credit api.Credit) string {
	if key, err := protocol.ParseKey(credit.For); err == nil {
		return cmp.Or(credit.Name, key.Short())
	}
	return "each member"
}

func (c *cli) printCredits(credits []api.Credit) {
	if len(credits) == 0 {
		c.note("Nobody has credit here. `souk help credit` shows how to give some.")
		return
	}
	rows := [][]string{{"FOR", "MAY OWE"}}
	for _, credit := range credits {
		rows = append(rows, []string{debtorOf(credit), credit.Overdraft.String() + " sat"})
	}
	printTable(os.Stdout, rows)
}

func (c *cli) settleDebt() *cobra.Command {
	return &cobra.Command{
		Use:               "settle KEY N",
		Short:             "Record that a key has paid N sat of its debt in some other way",
		Args:              takes(2, 2),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			request, err := keyAndAmount(args)
			if err != nil {
				return err
			}
			c.progress.say("telling the debtor")
			settled, err := control.Do(command.Context(), c.dir, api.SettleDebt, request)
			if err != nil {
				return err
			}
			if !settled.Told {
				c.note("Its node could not be told. It learns of this by the next `souk statement`, on either side.")
			}
			return c.show(settled, func() {
				fmt.Printf("%s has settled %v sat, and owes %v.\n", called(api.Who{Key: settled.With, Name: settled.Name}), settled.Amount, settled.Owes)
			})
		},
	}
}
