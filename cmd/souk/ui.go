package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) ui() *cobra.Command {
	return &cobra.Command{
		Use:   "ui",
		Short: "Print a link to the node's page, for your browser",
		Long: "Print a link to a page that shows the network, its tools, the ledger, negotiations and approvals.\n" +
			"The link works once, within five minutes, and only on this machine.",
		Example: `  xdg-open "$(souk ui)"`,
		Args:    takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			link, err := control.Do(command.Context(), c.dir, api.PageLink, api.None{})
			if err != nil {
				return err
			}
			return c.show(link, func() {
				fmt.Println(link.URL)
				c.note("Open it in a browser on this machine. It works once, within five minutes.")
			})
		},
	}
}
