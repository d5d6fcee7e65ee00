package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
)

func (c *cli) wallet() *cobra.Command {
	command := &cobra.Command{
		Use:   "wallet [COMMAND]",
		Short: "Show where your money is, or move it",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			h, err := c.holdings(command.Context())
			if err != nil {
				return err
			}
			return c.show(h, h.print)
		},
	}
	command.SetFlagErrorFunc(explainNegative)
	command.AddCommand(append(slices.Concat(c.ecashCommands(), c.lightningCommands()), c.withdraw())...)
	return command
}

// holdings is what `wallet` prints.
type holdings struct {
	*api.Holdings
	Lightning *l402.Info `json:"lightning,omitzero"` // which keeps its own balance
}

func (c *cli) holdings(ctx context.Context) (h holdings, err error) {
	if h.Holdings, err = control.Do(ctx, c.dir, api.Wallet, api.None{}); err == nil {
		h.Lightning, err = control.Do(ctx, c.dir, api.LND, api.None{})
	}
	return h, err
}

// others returns how much of the ecash others can withdraw. It is 0 with an lnd, whose funds the node does not know.
func (h holdings) others() (sum pay.Balance) {
	for _, b := range h.Balances {
		if h.Lightning == nil {
			sum += max(0, -b.AsProvider)
		}
	}
	return sum
}

func (h holdings) shortfall() string {
	return fmt.Sprintf("others can withdraw %v sat, which is %v more than your ecash", h.others(), h.others()-h.Ecash)
}

// warnIfShort follows a payment of the operator's, which may have spent what others have here.
func (c *cli) warnIfShort(ctx context.Context) {
	if h, err := c.holdings(ctx); err == nil && h.others() > h.Ecash {
		c.note("warning: %s", h.shortfall())
	}
}

func (h holdings) print() {
	var sheet sheet
	ecash := []string{h.Ecash.String() + " sat"}
	for _, m := range h.Mints {
		ecash = append(ecash, fmt.Sprintf("%v at %s", m.Amount, m.Mint))
	}
	sheet.add("Ecash", ecash...)
	if others := h.others(); others > h.Ecash {
		sheet.add("Short", h.shortfall())
	} else if others > 0 {
		sheet.add("Yours", fmt.Sprintf("%v sat of that; others can withdraw the rest", h.Ecash-others))
	}
	if h.Lightning != nil {
		sheet.add("Lightning", fmt.Sprintf("lnd at %s, on %s", h.Lightning.URL, h.Lightning.Network))
	}
	var balances []string
	for _, b := range h.Balances {
		name := called(api.Who{Key: b.With, Name: b.Name})
		if b.AsConsumer > 0 {
			balances = append(balances, fmt.Sprintf("you have %v sat at %s", b.AsConsumer, name))
		} else if b.AsConsumer < 0 {
			balances = append(balances, fmt.Sprintf("you owe %s %v sat", name, -b.AsConsumer))
		}
		if b.AsProvider > 0 {
			balances = append(balances, fmt.Sprintf("%s owes you %v sat", name, b.AsProvider))
		} else if b.AsProvider < 0 {
			balances = append(balances, fmt.Sprintf("%s has %v sat here", name, -b.AsProvider))
		}
	}
	sheet.add("Balances", balances...)
	if h.InTransit != 0 {
		sheet.add("In transit", fmt.Sprintf("%v sat; if it stays there, `souk doctor` says why", h.InTransit))
	}
	if h.Pending != 0 {
		sheet.add("Pending", fmt.Sprintf("up to %v sat, for calls whose cost is not known yet", h.Pending))
	}
	var sums []string
	for _, account := range slices.Sorted(maps.Keys(h.Accounts)) {
		if total := h.Accounts[account]; account == pay.Earned { // an account that money comes from
			sums = append(sums, fmt.Sprintf("%s: %v sat", account, -total))
		} else if account != pay.Outside {
			sums = append(sums, fmt.Sprintf("%s: %v sat", account, total))
		}
	}
	sheet.add("So far", sums...)
	sheet.print()
}

func (c *cli) withdraw() *cobra.Command {
	return &cobra.Command{
		Use:               "withdraw KEY",
		Short:             "Take back your balance at a provider",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			c.progress.say("withdrawing")
			got, err := control.Do(command.Context(), c.dir, api.Withdraw, api.MoneyRequest{With: args[0]})
			if err != nil {
				return err
			}
			return c.show(got, func() {
				fmt.Printf("Got back %v sat by %s, after %v sat in fees.\n", got.Amount, line(got.Rail), got.Fees)
				if got.Left >= pay.Balance(protocol.Sat) {
					fmt.Printf("You still have %v sat there, which running calls hold or the provider cannot pay now.\n", got.Left)
				}
			})
		},
	}
}
